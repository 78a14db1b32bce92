#!/bin/sh
# Makes `initrd` in the current folder. It mounts the guest's disk, and runs the program that the
# kernel's command line names as `first`.
# Usage: initrd.sh BUSYBOX [/lib/modules/RELEASE]
set -eu
PATH=$PATH:/usr/sbin:/sbin

mkdir -p early/bin early/dev early/modules early/root
cp "$1" early/bin/busybox
if [ $# = 2 ]; then
    release=$(basename "$2")
    mkdir -p base/lib/modules
    ln -s "$(realpath "$2")" "base/lib/modules/$release"
    needed=$(modprobe -d "$PWD/base" -S "$release" -a --show-depends virtio_pci virtio_blk ext4)
    number=10
    for module in $(echo "$needed" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
        number=$((number + 1))
        case $module in
        *.zst) zstd --decompress --stdout "$module" ;;
        *) xz --decompress --stdout --force "$module" ;;
        esac >"early/modules/$number.ko"
    done
fi

# The second disk is a tar archive of what is new for this boot.
cat >early/init <<'INIT'
#!/bin/busybox sh
busybox mount -t devtmpfs dev /dev
for module in $(busybox ls /modules); do busybox insmod "/modules/$module"; done
for try in $(busybox seq 100); do [ -b /dev/vdb ] || busybox sleep 0.1; done
busybox mount -t ext4 /dev/vda /root || {
    echo "This kernel needs virtio_pci, virtio_blk and ext4: built in, or in --modules."
    busybox reboot -nf
}
busybox tar -xf /dev/vdb -C /root
busybox mount --move /dev /root/dev
exec busybox switch_root /root "$first"
INIT
chmod +x early/init early/bin/busybox
(cd early && find . | cpio --quiet --create --format=newc) >initrd
rm -rf early base
