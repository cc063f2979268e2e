"""A one-node Ray cluster in namespaces of its own, as it would be in a container.

Ray probes outside addresses when it starts, so it gets a network with loopback alone. Its processes
all end with the first one of their PID namespace, which ends when pytest closes its stdin.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.sidecar import environment

PYTHON = os.path.abspath(os.environ.get("TEST_RAY_PYTHON") or sys.executable)
DRIVERS = Path(__file__).parent / "drivers"
GCS = "127.0.0.1:6379"
DASHBOARD = "http://127.0.0.1:8265"
_IS_ROOT = os.geteuid() == 0


@contextmanager
def short_temporary_directory():
    """Not under tmp_path: Ray's sockets live here, and such a path has at most 107 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Path(directory)


class RayNode:
    def __init__(self, home):
        self.directory = home / "ray"
        self._home = home
        self._env = {k: v for k, v in environment().items() if not k.startswith("RAY_")} | {
            "HOME": str(home),
            "PATH": os.pathsep.join([os.path.dirname(PYTHON), *os.get_exec_path(), "/usr/sbin"]),
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_memory_monitor_refresh_ms": "0",  # other tests' memory must not kill a worker
        }
        if not os.path.exists(Path(PYTHON).with_name("ray")):
            pytest.skip(f"Ray is not installed for {PYTHON}: run `python3 dev.py setup ci`")
        if not shutil.which("unshare"):
            pytest.skip("needs util-linux's unshare")
        self._init = subprocess.Popen(
            [
                *("unshare", *(() if _IS_ROOT else ("--map-root-user",))),
                *("--net", "--pid", "--mount-proc", "--kill-child"),
                *("sh", "-c", "ip link set lo up && echo ready && cat; exit"),
            ],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (said := self._init.stdout.readline()) != "ready\n":
            self.close()
            pytest.skip(f"cannot make a network namespace: {said}")

    @property
    def logs(self):
        return (self.directory / "session_latest").resolve() / "logs"

    def start(self, *, rotation_max_bytes, dashboard=False, memory_threshold=None):
        if memory_threshold:
            self._env["RAY_memory_monitor_refresh_ms"] = "250"
            self._env["RAY_memory_usage_threshold"] = str(memory_threshold)
        self._env["RAY_ROTATION_MAX_BYTES"] = str(rotation_max_bytes)
        # Ray gives up on a start that the other tests slow down, after times that are partly fixed.
        self._env["RAY_DASHBOARD_STARTUP_TIMEOUT_S"] = "180"
        self._env["RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT"] = "180"
        self.run(
            *(("nice", "-n", "-5") if _IS_ROOT else ()),
            *("ray", "start", "--head", "--node-ip-address=127.0.0.1", "--num-cpus=1"),
            *("--object-store-memory=100000000", f"--include-dashboard={dashboard}"),
        )

    def run(self, *command):
        """Returns its stdout. That is a file: Ray's daemons would hold a pipe open."""
        namespaces = f"/proc/{self._init.pid}/ns"
        enter = [
            *("nsenter", f"--net={namespaces}/net", f"--mount={namespaces}/mnt"),
            f"--pid={namespaces}/pid_for_children",
            *(() if _IS_ROOT else (f"--user={namespaces}/user", "--preserve-credentials")),
        ]
        output = self._home / secrets.token_hex(4)
        errors = output.with_suffix(".stderr")
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            status = subprocess.call(
                [*enter, "--", "env", f"--chdir={self._home}", *map(str, command)],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                timeout=240,
            )
        assert status == 0, output.read_text()[-3000:] + errors.read_text()[-3000:]
        return output.read_text()

    def job(self, name, driver, *arguments):
        """Returns its log, as `ray job logs` gives it, once the job has succeeded."""
        self.run(
            *("ray", "job", "submit", "--address", DASHBOARD, "--submission-id", name),
            *("--", PYTHON, DRIVERS / driver, *arguments),
        )
        return self.run("ray", "job", "logs", "--address", DASHBOARD, name)

    def drive(self, driver, *arguments):
        return self.run(PYTHON, DRIVERS / driver, *arguments)

    def is_alive(self, pid):
        """`pid` is one of the node's own PID namespace."""
        return os.path.exists(f"/proc/{self._init.pid}/root/proc/{pid}")

    def close(self):
        self._init.communicate(timeout=60)
