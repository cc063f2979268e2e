# Filesystems to cut files on, namespaces to run Ray in, and the tools that users read logs with.
apt_install btrfs-progs e2fsprogs git iproute2 logrotate procps util-linux xfsprogs zstd
