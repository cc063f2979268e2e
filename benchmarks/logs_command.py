"""Times `logsidecar logs` on one long stream that a real sidecar has archived.

    python benchmarks/logs_command.py [--size 10GB] [--keep DIR]

It needs `zstdcat` and `grep`, and disk for a fifth of the size.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from logsidecar.settings import values
from logsidecar.units import MIB, format_size

LOGSIDECAR = (sys.executable, "-m", "logsidecar")
ENVIRONMENT = {name: value for name, value in os.environ.items() if "LOGSIDECAR_" not in name}
FILE = f"session_2026-01-02_03-04-05_000006_7/logs/worker-{'a' * 56}-01000000-7.out"
SECONDS = 86_400
RARE_WORD = "deadlock"
RARE_LINES = 10
_STAMP = b"YYYY-MM-DD hh:mm:ss"
_MAX_UNCUT_BYTES = 300 * MIB


def one_second(chance: random.Random, size: int) -> bytes:
    count = max(1, size // 130)
    return b"".join(
        b"%b,%03d+00:00\tINFO train.py:%d -- step=%d loss=%.4f shard=%06x fetched the next "
        b"batch in %.1f ms from the queue\n"
        % (
            _STAMP,
            1000 * line // count,
            chance.randrange(100, 400),
            chance.randrange(10**6),
            chance.random(),
            chance.getrandbits(24),
            100 * chance.random(),
        )
        for line in range(count)
    )


def write_a_day(directory: Path, size: int) -> None:
    """The stamps end at the moment when the writing starts."""
    path, chance = directory / FILE, random.Random(1)
    path.parent.mkdir(parents=True)
    templates = [one_second(chance, size // SECONDS) for _ in range(64)]
    first = int(time.time()) - SECONDS
    # The sink takes nothing, as only the archive matters here.
    run = [*LOGSIDECAR, "run", directory, "--disk-bytes", "0", "--sink--exclude", "*"]
    with subprocess.Popen(run, env=ENVIRONMENT) as sidecar, path.open("ab", buffering=0) as file:
        try:
            file.write(b":job_id:01000000\n:actor_name:Trainer\n")
            for second in range(SECONDS):
                stamp = f"{datetime.fromtimestamp(first + second, UTC):%F %T}".encode()
                file.write(chance.choice(templates).replace(_STAMP, stamp))
                if second % (SECONDS // RARE_LINES) == 1:
                    file.write(b"%b,999+00:00\tERROR a %b\n" % (stamp, RARE_WORD.encode()))
                while os.fstat(file.fileno()).st_blocks * 512 > _MAX_UNCUT_BYTES:
                    if sidecar.poll() is not None:
                        sys.exit("the sidecar has stopped")
                    time.sleep(0.01)
        finally:
            sidecar.terminate()
    subprocess.run([*run, "--once"], env=ENVIRONMENT, check=True)


def measure(name: str, command: Sequence[str | Path], runs: int) -> float:
    """Prints the medians, and returns that of the time. Memory is never below this script's."""
    results = []
    for _ in range(runs):
        started = time.perf_counter()
        process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE)
        assert process.stdout
        with process.stdout as output:
            lines = sum(block.count(b"\n") for block in iter(output.read1, b""))
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            sys.exit(f"{name} failed")
        cpu_s = usage.ru_utime + usage.ru_stime
        results.append((time.perf_counter() - started, cpu_s, usage.ru_maxrss / 1024, lines))
    wall_s, cpu_s, memory, lines = map(statistics.median, zip(*results, strict=True))
    print(f"| `{name}` | {lines:,.0f} | {wall_s:.2f} s | {cpu_s:.2f} s | {memory:.0f} MiB |")
    return wall_s


def compare(directory: Path, runs: int) -> None:
    logs = [*LOGSIDECAR, "logs", directory]
    last = subprocess.check_output([*logs, "--tail", "1", "--raw"], env=ENVIRONMENT, text=True)
    # Time has passed since the last line, so its minute is named by its start.
    minute = datetime.fromisoformat(last.partition("\t")[0]).timestamp() - 60
    archive = directory / ".logsidecar/archive"
    stored = sum(path.stat().st_size for path in archive.iterdir())
    print(f"archive: {format_size(stored)}; median of {runs} runs\n")
    print("| Command | Lines | Time | CPU | Peak memory |\n|---|--:|--:|--:|--:|")
    measure("logs --tail 100", [*logs, "--tail", "100"], runs)
    measure("logs --since 1m", [*logs, "--since", f"@{minute}"], runs)
    ours = measure(f"logs --grep {RARE_WORD}", [*logs, "--grep", RARE_WORD], runs)
    pipeline = f'cd "$0" && zstdcat * | grep {RARE_WORD}'
    theirs = measure(f"zstdcat \\| grep {RARE_WORD}", ["sh", "-c", pipeline, archive], runs)
    print(f"\n--grep takes {ours / theirs:.2f} times as long as zstdcat | grep")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times `logsidecar logs` on one long stream.")
    parser.add_argument("--size", type=values.size, default="10GB")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the stream for next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (arguments.keep or Path(scratch, "logs")).absolute()
        if not directory.exists():
            write_a_day(directory, arguments.size)
        compare(directory, arguments.runs)


if __name__ == "__main__":
    main()
