#!/usr/bin/env bash
# Runs on_slurm.py on a two-node SLURM, in namespaces of its own with no route out.
# shellcheck source=tests/environments/common.sh
source "$(dirname "$0")/common.sh"
needs 'slurmctld slurmd slurm-client munge iproute2' slurmctld slurmd sbatch munged ip
isolated --mount --net --pid --uts --fork --kill-child --mount-proc

hostname localhost
mount -t tmpfs tmpfs /run
ip link set lo up
# The daemons cannot resolve any name while loopback is the only address.
ip link add unused type bridge
ip address add 198.51.100.1/32 dev unused
ip link set unused up

mkdir /run/munge state
(umask 077 && head -c 64 /dev/urandom >munge.key)
munged --force --key-file="$PWD/munge.key" --log-file="$PWD/munge.log" --seed-file="$PWD/seed"

export SLURM_CONF=$PWD/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmUser=root
SlurmctldHost=localhost(127.0.0.1)
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n/spool
SlurmdPidFile=$PWD/%n/pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
NodeName=n1 Port=17001 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2
NodeName=n2 Port=17002 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=n1,n2 Default=YES
CONF
slurmctld -D &>slurmctld.log &
for node in n1 n2; do
    mkdir -p $node/{spool,disk}
    # Each node has a disk of its own at /mnt.
    unshare --mount sh -c "mount --bind $node/disk /mnt && exec slurmd -D -N $node" &>$node.log &
done
both_are_idle() { [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; }
patiently "the nodes" both_are_idle

PATH=$VENV/bin:$PATH "${pytest[@]}" --basetemp="$PWD/tests" "$here/on_slurm.py"
