#!/usr/bin/env bash
# Starts a one-node Kubernetes. Only isolate.sh may run it: a kubelet changes the host it finds.
set -euo pipefail
[[ $PPID == 1 && -z $(ip -o address) ]] || exit 1 # not in new namespaces

here=$(dirname "$0")
address=198.51.100.1
started=()

# There is no default route, so nothing here can reach the outside.
make_network() {
    hostname node
    ip link set lo up
    ip link add cni0 type bridge
    ip address add $address/24 dev cni0
    ip link set cni0 up
}

# The kubelet, containerd and the network plugins have these paths built in.
hide_host_paths() {
    local path
    for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
    echo nameserver 127.0.0.1 >/run/resolv.conf
    mount --bind /run/resolv.conf /etc/resolv.conf
}

# Mounted anew in the cgroup namespace, each hierarchy shows only the node's own part.
hide_host_cgroups() {
    local controllers hierarchy
    umount --recursive /sys
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        hierarchy=${controllers#name=}
        hierarchy=/sys/fs/cgroup/${hierarchy:-unified}
        mkdir "$hierarchy"
        case $controllers in
        "") mount -t cgroup2 none "$hierarchy" ;;
        name=*) mount -t cgroup -o "none,$controllers" none "$hierarchy" ;;
        *) mount -t cgroup -o "$controllers" none "$hierarchy" ;;
        esac
    done </proc/self/cgroup
}

# These settings are host-wide. The kubelet can write none, and reads the values that it demands.
protect_sysctls() {
    local path setting copy
    for path in /proc/sys/{fs,kernel,vm}; do mount --bind -o ro "$path" "$path"; done
    for setting in kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxbytes=25000000 \
        kernel/keys/root_maxkeys=1000000 vm/overcommit_memory=1 vm/panic_on_oom=0; do
        copy=$(mktemp -p /run)
        echo "${setting#*=}" >"$copy"
        mount --bind "$copy" "/proc/sys/${setting%=*}"
    done
}

start() {
    "$@" &>"$1.log" &
    started+=($!)
}

# A process that has ended will never be ready.
wait_until() {
    local pid
    until "$@" &>/dev/null; do
        for pid in "${started[@]}"; do kill -0 "$pid"; done
        sleep 0.5
    done
}

make_network
hide_host_paths
hide_host_cgroups
protect_sysctls
# unshare has cut the ties to the host's mounts, so this shares only with the pods.
mount --make-rshared /

for file in "$here"/config/*; do sed "s|@HOME@|$PWD|" "$file" >"${file##*/}"; done
mkdir cni
mv pods.conflist cni/
openssl genrsa -out accounts.key 2048
echo admin,admin,1,system:masters >tokens.csv
export KUBECONFIG=$PWD/kubeconfig.yaml

start containerd --config containerd.toml
start etcd --data-dir=/run/etcd --listen-peer-urls=http://127.0.0.1:2380 \
    --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs \
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
    --token-auth-file=tokens.csv --service-account-issuer=test \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --service-cluster-ip-range=192.0.2.0/24 --disable-admission-plugins=ServiceAccount \
    --kubelet-preferred-address-types=InternalIP --feature-gates=MutatingAdmissionPolicy=true \
    --runtime-config=admissionregistration.k8s.io/v1beta1=true

# No image can be pulled later.
wait_until ctr version
for archive in "$@"; do ctr --namespace k8s.io images import "$archive"; done

wait_until kubectl get --raw=/readyz
start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --controllers=deployment,garbagecollector,job,namespace,replicaset
start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
start kubelet --kubeconfig="$KUBECONFIG" --config=kubelet.yaml --node-ip=$address \
    --root-dir="$PWD/kubelet" --cert-dir="$PWD/certs"
wait_until kubectl wait --for=condition=Ready node/node
# The controller that would do this is not running.
kubectl taint node node node.kubernetes.io/not-ready-

touch ready
wait -n
