#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
# usage: sbatch examples/slurm.sbatch COMMAND...
# Each task writes to its node's own disk. One sidecar a node rotates those files and forwards
# them, by default to logs-<job>/<node>.ndjson here. The job's exit status is COMMAND's.
set -u

shared=$PWD/logs-$SLURM_JOB_ID
mkdir -p "$shared" || exit
export LOGSIDECAR_DIR=${TMPDIR:-/tmp}/logsidecar-$SLURM_JOB_ID
export LOGSIDECAR_DONE_FILE=$shared/.done-${SLURM_RESTART_COUNT:-0}
# scancel and the time limit send SIGTERM to tasks and sidecars alike, and SIGKILL 30 s later.
export LOGSIDECAR_LINGER=15s LOGSIDECAR_DRAIN_TIMEOUT=10s
trap : TERM

# shellcheck disable=SC2016  # each node expands its own name
srun --overlap --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --kill-on-bad-exit=0 --wait=0 \
    sh -c 'exec logsidecar run --labels "job=$SLURM_JOB_ID,node=$SLURMD_NODENAME" \
        --sink "${LOGSIDECAR_SINK:-file://$1/$SLURMD_NODENAME.ndjson}"' sh "$shared" &
sidecars=$!

srun --overlap logsidecar exec "$LOGSIDECAR_DIR" task -- "$@"
status=$?

touch "$LOGSIDECAR_DONE_FILE"
trap '' TERM # a signal would end the wait early
wait "$sidecars" || echo "Some logs may be only in $LOGSIDECAR_DIR on the nodes." >&2
exit "$status"
