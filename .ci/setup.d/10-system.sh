# Filesystems to cut files on, namespaces to run Ray in, and the tools that users read logs with.
apt_install bindfs btrfs-progs e2fsprogs fuse3 git iproute2 logrotate procps rsync \
    util-linux xfsprogs zstd
