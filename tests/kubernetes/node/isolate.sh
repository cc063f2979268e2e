#!/usr/bin/env bash
# Runs boot.sh in namespaces and cgroups of its own, until stdin closes or a signal comes.
# The caller holds stdin's other end, so the node goes however the caller ends.
# The current directory is the node's home, and the arguments are image archives.
set -euo pipefail

cgroups=()

clean_up() {
    trap '' HUP INT TERM
    # When the first process of a PID namespace dies, the kernel kills all the others.
    [[ -z ${node-} ]] || kill -KILL "$node" 2>/dev/null || true
    ((${#cgroups[@]})) || return 0
    for _ in {1..600}; do
        # A container that runc had frozen for a moment could not die.
        find "${cgroups[@]}" -name freezer.state -exec sh -c 'echo THAWED >"$0"' {} \; || true
        find "${cgroups[@]}" -depth -type d -delete || true
        [[ $(ls -d "${cgroups[@]}") ]] || return 0
        sleep 0.1
    done 2>/dev/null
    echo "could not remove all of ${cgroups[*]}" >&2
    exit 1
}
trap clean_up EXIT
trap exit HUP INT TERM

# Each is a child of the cgroup that this script is in, whose limits therefore still hold.
while IFS=: read -r _ controllers path; do
    hierarchy=${controllers#name=}
    parent=/sys/fs/cgroup/${hierarchy:-unified}$path
    cgroup=$parent/logsidecar-node-$$
    mkdir "$cgroup"
    cgroups+=("$cgroup")
    case ,$controllers, in
    *,cpuset,*) for file in cpuset.{cpus,mems}; do cat "$parent/$file" >"$cgroup/$file"; done ;;
    # By default the whole node would get the CPU of one of the other tests' processes.
    *,cpu,*) echo 4096 >"$cgroup/cpu.shares" ;;
    esac
done </proc/self/cgroup

(
    for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
    exec env -i PATH="$PATH" HOME="$PWD" setpriv --pdeathsig KILL \
        unshare --cgroup --ipc --mount --net --pid --uts --fork --kill-child --mount-proc \
        catatonit -- bash "$(dirname "$0")/boot.sh" "$@"
) </dev/null &
node=$!
echo "$node" >pid

while kill -0 "$node" 2>/dev/null; do
    # A status above 128 is a timeout.
    read -r -t 0.5 _ || (($? > 128)) || exit 0
done
exit 1
