# shellcheck shell=bash
# What tests/kubernetes needs: a base image, container tools, promtool and a node.

apt_install buildah podman runc debootstrap prometheus
apt_install busybox-static catatonit containerd containernetworking-plugins iptables openssl

# Stands in for python:slim, so that the tests need no image registry.
make_base_rootfs() (
    set -euo pipefail
    # shellcheck disable=SC2016  # apt expands it
    mirror() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p; }
    [[ $(mirror) ]] || apt-get update -qq
    scratch=$(mktemp -d "$TOOLS/rootfs.XXXXXX")
    trap 'rm -rf --one-file-system "$scratch"' EXIT
    unshare --mount debootstrap --variant=minbase \
        --include=python3,python3-venv,ca-certificates,tzdata \
        bookworm "$scratch/root" "$(mirror)" >"$scratch/log" 2>&1 ||
        { tail -n 20 "$scratch/log" >&2; exit 1; }
    tar -C "$scratch/root" --exclude './var/cache/apt/archives/*.deb' --exclude './dev/*' \
        -cf "$scratch/root.tar" .
    mv "$scratch/root.tar" "$TEST_BASE_ROOTFS"
)

export TEST_BASE_ROOTFS=$TOOLS/bookworm-python.tar
[[ -f $TEST_BASE_ROOTFS ]] || make_base_rootfs

conda_install kubernetes kubernetes-{server,node,client}=1.34 etcd docker-compose
export TEST_KUBERNETES_BIN=$TOOLS/kubernetes/bin
