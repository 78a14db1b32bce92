#!/bin/sh
# Builds a guest in the current folder: root.img, vmlinuz and initrd.
# Usage: image.sh SUITE MIRROR PACKAGE,...
set -eu

# Old suites have expired release files. The stock initramfs is slow to make and to boot.
mmdebstrap --variant=apt --include="$3" \
    --aptopt='Acquire::Check-Valid-Until "false"' \
    --aptopt='Acquire::Check-Date "false"' \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --essential-hook='chroot "$1" dpkg-divert --add --no-rename /usr/sbin/update-initramfs' \
    --essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
    "$1" root "deb $2 $1 main"

release=$(ls root/lib/modules)
chroot root depmod "$release"
chroot root sh -c 'cat /boot/vmlinuz-* 2>/dev/null || cat /lib/modules/*/vmlinuz' >vmlinuz

mkdir -p early/bin early/dev early/modules early/root
chroot root cat /bin/busybox >early/bin/busybox
number=10
for module in $(chroot root modprobe -S "$release" -a --show-depends virtio_pci virtio_blk ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    number=$((number + 1))
    xz --decompress --stdout --force "root$module" >"early/modules/$number.ko"
done

# The second disk is a tar archive of what is new for this boot.
cat >early/init <<'INIT'
#!/bin/busybox sh
busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do busybox insmod "$module"; done
until [ -b /dev/vdb ]; do busybox sleep 0.1; done
busybox mount -t ext4 /dev/vda /root
busybox tar -xf /dev/vdb -C /root
busybox mount --move /dev /root/dev
exec busybox switch_root /root "$first"
INIT
chmod +x early/init early/bin/busybox
(cd early && find . | cpio --quiet --create --format=newc) >initrd

# Linux 5.10 cannot write to a file system with an orphan file, which newer e2fsprogs would make.
mke2fs -q -t ext4 -O none,extent,filetype,dir_index,ext_attr,sparse_super,large_file,uninit_bg \
    -d root root.img 6G
rm -rf --one-file-system root early
