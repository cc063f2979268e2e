"""Times `logsidecar why` on a node's logs that a real sidecar has rotated.

    python -m benchmarks.why_command [--size 10GB] [--files 10000] [--keep DIR]

It needs disk for a third of the size.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.logs_command import ENVIRONMENT, LOGSIDECAR, measure, one_second
from logsidecar.settings import values
from logsidecar.units import KIB, MIB

SESSION = "session_2026-01-02_03-04-05_000006_7"
DEATHS = 20
_LOUD_WORKERS = 40  # which write nine tenths of it all
_RAYLETS_SHARE = 0.01
_WARNING = b"/app/data.py:12: UserWarning: the sampler is not seeded\n  warnings.warn(text)\n"
_CRASH = b"""\
*** SIGSEGV received at time=%d on cpu 0 ***
PC: @     0x7f196d385ad8  (unknown)  (unknown)
Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/app/train.py", line 15 in step
"""


def write_a_node(directory: Path, size: int, files: int) -> None:
    """Each worker has a `.out`, a `.err` with some warnings, and a log of Ray's core."""
    (logs := directory / SESSION / "logs").mkdir(parents=True)
    (logs / "events").mkdir()
    stamp = time.strftime("%F %T").encode()
    text = one_second(random.Random(1), 4 * MIB).replace(b"YYYY-MM-DD hh:mm:ss", stamp)
    # The sink takes nothing, as only the files and the archive matter here.
    once = [*LOGSIDECAR, "run", directory, "--once", "--disk-bytes", "0", "--sink--exclude", "*"]
    once += ["--max-files", "0", "--no-deaths"]

    def write(name: str, start: bytes, size: int) -> None:
        with (logs / name).open("ab") as file:
            file.write(start)
            for left in range(size, 0, -len(text)):
                file.write(text[: text.rfind(b"\n", 0, left) + 1])

    workers = files // 3
    for pid in range(1, workers + 1):
        name, markers = f"worker-{pid:056x}-01000000-{pid}", b":job_id:01000000\n:actor_name:A\n"
        is_loud = pid <= _LOUD_WORKERS
        write(
            f"{name}.out", markers, int(size * (0.9 / _LOUD_WORKERS if is_loud else 0.09 / workers))
        )
        write(f"{name}.err", markers + _WARNING * 5, 0)
        write(f"python-core-worker-{pid:056x}_{pid}.log", b"", 4 * KIB)
        if is_loud and pid % 8 == 0:
            subprocess.run(once, env=ENVIRONMENT, check=True, stderr=subprocess.DEVNULL)
    write("raylet.out", b"", int(size * _RAYLETS_SHARE))
    for pid in range(1, 3 * DEATHS, 3):
        if pid % 2:
            write(f"worker-{pid:056x}-01000000-{pid}.err", _CRASH % time.time(), 0)
        event = {
            "custom_fields": {"worker_id": f"{pid:056x}", "job_id": "01000000"},
            "label": "RAY_WORKER_FAILURE",
            "message": f"A worker died. Worker PID: {pid} Worker exit type: SYSTEM_ERROR",
            "timestamp": int(time.time()),
        }
        write("events/event_RAYLET.log", json.dumps(event).encode() + b"\n", 0)
    subprocess.run(once, env=ENVIRONMENT, check=True, stderr=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times `logsidecar why` on a node's logs.")
    parser.add_argument("--size", type=values.size, default="10GB")
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the node for next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (arguments.keep or Path(scratch, "logs")).absolute()
        if not directory.exists():
            write_a_node(directory, arguments.size, arguments.files)
        why = [*LOGSIDECAR, "why", directory, "--json"]
        if (found := subprocess.check_output(why, env=ENVIRONMENT).count(b"\n")) != DEATHS:
            sys.exit(f"why found {found} of {DEATHS} deaths")
        print("| Command | Lines | Time | CPU | Peak memory |\n|---|--:|--:|--:|--:|")
        measure("why --json", why, arguments.runs)


if __name__ == "__main__":
    main()
