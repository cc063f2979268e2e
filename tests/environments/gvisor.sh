#!/usr/bin/env bash
# Runs on_gvisor.py in a gVisor sandbox with no network, which sees the host read-only.
# shellcheck source=tests/environments/common.sh
source "$(dirname "$0")/common.sh"
needs runsc runsc
isolated --mount --net

mkdir volume
"$VENV/bin/python" - "${pytest[@]}" "$here/on_gvisor.py" >config.json <<'PYTHON'
import json, os, sys

env = ["PATH=/usr/bin", "TMPDIR=/run"]
process = {"args": sys.argv[1:], "cwd": "/run", "env": env, "user": {"uid": 0, "gid": 0}}
volume = {"type": "bind", "source": os.path.abspath("volume"), "options": ["rbind", "rw"]}
mounts = {"/proc": {"type": "proc"}, "/run": {"type": "tmpfs"}, "/mnt": volume}
namespaces = ("ipc", "mount", "network", "pid", "uts")
bundle = {
    "ociVersion": "1.0.0",
    "root": {"path": "/", "readonly": True},
    "process": process,
    "mounts": [{"destination": path, **mount} for path, mount in mounts.items()],
    "linux": {"namespaces": [{"type": name} for name in namespaces]},
}
print(json.dumps(bundle))
PYTHON
runsc --root="$PWD/state" --network=none --ignore-cgroups run --bundle="$PWD" tests </dev/null
