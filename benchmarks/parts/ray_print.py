"""A Ray task's print rate: through Ray's pipe, and straight to a file that the sidecar cuts."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.back_ends import is_installed
from benchmarks.bench import Bench, Skipped, find_program
from benchmarks.process import Process, logsidecar, wait_until_watching
from benchmarks.receiver import Receiver
from benchmarks.table import Table

# Ray probes outside addresses as it starts, so it gets loopback alone. Its processes end with
# their PID namespace.
_ISOLATED = (
    *("unshare", *(["--map-root-user"] if os.geteuid() else [])),
    *("--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", '"$0" link set lo up && "$@"; exit', find_program("ip") or "ip"),
)


def _rate(bench: Bench, ray_rotates: bool, with_sidecar: bool) -> float:
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(bench.scratch())
        # Beside the run's directory, because the path of Ray's sockets must be short.
        home = stack.enter_context(tempfile.TemporaryDirectory(dir=bench.root.parent))
        if with_sidecar:
            url = stack.enter_context(Receiver(None)).url
            sidecar = logsidecar(
                Path(home, "ray"), directory, sink=url, rotate_bytes=bench.rotate_bytes
            )
            wait_until_watching(stack.enter_context(sidecar))
        variables = {
            "RAY_TMPDIR": home,
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ROTATION_MAX_BYTES": str(bench.rotate_bytes if ray_rotates else 0),
        }
        job = [sys.executable, "-m", "benchmarks.ray_job", bench.pool, bench.seconds(8)]
        driver = stack.enter_context(Process([*_ISOLATED, *job], Path(home), variables))
        driver.wait()
        return float(driver.stdout.read_text().split()[-1])


def measure(bench: Bench) -> Iterator[Table]:
    if not is_installed("ray"):
        raise Skipped("Ray is not installed")
    if not find_program("unshare") or subprocess.call([*_ISOLATED, "true"]):
        raise Skipped("it cannot make a network namespace")
    table = Table("ray_print", {"A Ray task that prints": "{}", "Lines a second": "{:,.0f}"})
    for name, ray_rotates, with_sidecar in (
        ("through Ray's pipe, rotated by Ray, not forwarded", True, False),
        ("to a file, not rotated, not forwarded", False, False),
        ("to a file, rotated and forwarded by logsidecar", False, True),
    ):
        table.add(name, round(_rate(bench, ray_rotates, with_sidecar), -3))
    yield table
