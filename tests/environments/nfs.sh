#!/usr/bin/env bash
# Runs on_nfs.py in an emulated machine with Debian's kernel, which mounts its own NFS export.
# It has no network card, and sees /usr, Python and the repository read-only.
# shellcheck source=tests/environments/common.sh
source "$(dirname "$0")/common.sh"
virtiofsd=/usr/lib/qemu/virtiofsd
needs 'qemu-system-x86 nfs-kernel-server busybox-static cpio kmod' \
    qemu-system-x86_64 $virtiofsd exportfs busybox cpio depmod

export KERNEL=${TOOLS:-/var/tmp/logsidecar-tools}/guest-kernel
[[ -d $KERNEL/boot ]] || (
    mkdir -p "$KERNEL" && cd "$KERNEL"
    image=$(apt-cache depends linux-image-cloud-amd64 | grep -om1 'linux-image-[0-9].*')
    apt-get download -qq "$image"
    dpkg-deb --extract "$image"_*.deb .
    depmod --basedir . "${image#linux-image-}"
)
isolated --mount --net

make_initrd() {
    local release module
    release=$(ls "$KERNEL/lib/modules")
    mkdir -p initrd/{bin,guest,modules}
    cp "$(command -v busybox)" initrd/bin
    # Numbered, since each has to be loaded after those that it depends on.
    modprobe --dirname "$KERNEL" --set-version "$release" --show-depends --all \
        virtio_pci virtiofs nfsd nfsv3 nfsv4 | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        nl -n rz | while read -r number module; do cp "$module" "initrd/modules/$number.ko"; done
    install /dev/stdin initrd/init <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t virtiofs guest /guest
PATH=/usr/bin:/usr/sbin /bin/chroot /guest /bin/bash /out/start
/bin/poweroff -f
INIT
    (cd initrd && find . | cpio --create --format=newc --quiet) >initrd.img
}

make_root() {
    local directory python
    python=$("$VENV/bin/python" -c 'import sys; print(sys.base_prefix)')
    mkdir root out
    mount -t tmpfs tmpfs root
    mkdir root/{dev,etc,mnt,out,proc,run,srv,sys,var}
    mount --bind out root/out
    ln -s usr/{bin,lib,lib64,sbin} root
    cp /etc/{group,ld.so.cache,netconfig,passwd,protocols,rpc,services} root/etc
    echo 127.0.0.1 localhost guest >root/etc/hosts
    for directory in /usr "$python" "$repository" "$VENV"; do
        mkdir -p "root$directory"
        mount --bind -o ro "$directory" "root$directory"
    done
    printf '%q ' bash "$here/nfs_guest.sh" "${pytest[@]}" "$here/on_nfs.py" >out/start
}

make_initrd
make_root
mount -t tmpfs tmpfs /run # virtiofsd keeps its pid there
$virtiofsd --socket-path=root.sock --rlimit-nofile=0 \
    -o source="$PWD/root",sandbox=chroot,cache=auto,timeout=5 &>virtiofsd.log &
patiently virtiofsd test -S root.sock
timeout 2400 qemu-system-x86_64 -accel tcg -cpu max -nic none -nographic -no-reboot -m 1500 \
    -object memory-backend-memfd,id=memory,size=1500M,share=on -numa node,memdev=memory \
    -chardev socket,id=root,path=root.sock -device vhost-user-fs-pci,chardev=root,tag=guest \
    -kernel "$KERNEL"/boot/vmlinuz-* -initrd initrd.img \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off' </dev/null
[[ -e out/passed ]]
