#!/usr/bin/env bash
# Inside nfs.sh's machine: serves /srv, mounts it twice in each version, and runs the arguments.
set -euo pipefail
[[ -e /out/start ]] || exit 1 # on any other machine this would change the host

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for directory in /run /srv /var; do mount -t tmpfs tmpfs $directory; done
busybox ip link set lo up
hostname guest
mkdir -p /var/lib/nfs/{sm,sm.bak,v4recovery} /var/tmp /run/rpcbind
ln -s /run /var/run
touch /etc/exports /var/lib/nfs/{etab,rmtab}

# Two mounts here are one client to the server, which would never recall that client's delegation.
echo 0 >/proc/sys/fs/leases-enable
mount -t nfsd nfsd /proc/fs/nfsd
rpcbind
exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:/srv
rpc.mountd
rpc.nfsd --grace-time 10 --lease-time 10 4
for host in a b; do
    mkdir -p /mnt/{4.2,3}/$host
    mount -t nfs -o nosharecache,vers=4.2 127.0.0.1:/ /mnt/4.2/$host
    mount -t nfs -o nosharecache,vers=3,nolock 127.0.0.1:/srv /mnt/3/$host
done

cd /var/tmp
TMPDIR=/var/tmp "$@"
touch /out/passed
