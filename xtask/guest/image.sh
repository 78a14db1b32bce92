#!/bin/sh
# Builds a guest in the current folder: root.img, vmlinuz and busybox, and `root` with its modules.
# Usage: image.sh SUITE MIRROR PACKAGE,... [FOREIGN_ARCHITECTURE]
set -eu

# Old suites have expired release files.
bootstrap() {
    mmdebstrap --aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Check-Date "false"' \
        --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        "$@" "$suite" root "deb $mirror $suite main"
}
suite=$1 mirror=$2

if [ $# = 3 ]; then
    # The stock initramfs is slow to make and to boot.
    bootstrap --variant=apt --include="$3" \
        --essential-hook='chroot "$1" dpkg-divert --add --no-rename /usr/sbin/update-initramfs' \
        --essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"'
    chroot root sh -c 'cat /boot/vmlinuz-* 2>/dev/null || cat /lib/modules/*/vmlinuz' >vmlinuz
    chroot root cat /bin/busybox >busybox
else
    # Running its programs here would take a binfmt handler, which is a change to the machine. So
    # the packages are only unpacked, and wait in /debs for the guest to configure them.
    bootstrap --variant=extract --architecture="$4" --skip=check/qemu \
        --include="?essential" --include="$3" \
        --extract-hook='mkdir "$1/debs" && cp "$1"/var/cache/apt/archives/*.deb "$1/debs"'
    rm -f root/debs/linux-* root/debs/initramfs-* root/debs/dracut*
    cp root/boot/vmlinuz-* vmlinuz
    cp root/usr/bin/busybox busybox
fi
depmod --basedir root "$(ls root/lib/modules)"

# Linux 5.10 cannot write to a file system with an orphan file, which newer e2fsprogs would make.
mke2fs -q -t ext4 -O none,extent,filetype,dir_index,ext_attr,sparse_super,large_file,uninit_bg \
    -d root root.img 6G
chown --reference=. root.img
