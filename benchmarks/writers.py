"""Programs that append to a log for a set time, and print what they wrote as JSON.

python -m benchmarks.writers POOL FILE SECONDS lines|blocks PER_SECOND
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

_BLOCK_LINES = 500
_PACE_EVERY = 100


class Written(NamedTuple):
    lines: int
    size: int
    seconds: float
    longest_write_s: float


def write_lines(pool: list[bytes], fd: int, seconds: float, per_second: float) -> Written:
    """One system call a numbered line, as from a worker's `print`. A rate of 0 is flat out."""
    forms = [line.rpartition(b"_")[0] + b"_%08d\n" for line in pool]
    clock, write = time.perf_counter, os.write
    started, longest_s, size = clock(), 0.0, 0
    for serial, form in enumerate(itertools.cycle(forms)):
        before = clock()
        if before - started >= seconds:
            break
        size += write(fd, form % serial)
        if (took_s := clock() - before) > longest_s:
            longest_s = took_s
        if per_second and not serial % _PACE_EVERY:
            time.sleep(max(started + serial / per_second - clock(), 0))
    return Written(serial, size, clock() - started, longest_s)


def write_blocks(pool: list[bytes], fd: int, seconds: float, bytes_per_second: float) -> Written:
    """Many lines a call, for rates that no writer of single lines reaches."""
    starts = range(0, len(pool) - _BLOCK_LINES + 1, _BLOCK_LINES)
    blocks = itertools.cycle([b"".join(pool[at : at + _BLOCK_LINES]) for at in starts])
    started, longest_s, size, lines = time.monotonic(), 0.0, 0, 0
    while (before := time.monotonic()) - started < seconds:
        size += os.write(fd, next(blocks))
        lines += _BLOCK_LINES
        longest_s = max(longest_s, time.monotonic() - before)
        time.sleep(max(started + size / bytes_per_second - time.monotonic(), 0))
    return Written(lines, size, time.monotonic() - started, longest_s)


def command(pool: Path, path: Path, seconds: float, kind: str, rate: float = 0) -> list[object]:
    return [sys.executable, "-m", "benchmarks.writers", pool, path, seconds, kind, rate]


def _main(pool: str, path: str, seconds: str, kind: str, rate: str) -> None:
    lines = Path(pool).read_bytes().splitlines(keepends=True)
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    write = write_lines if kind == "lines" else write_blocks
    print(json.dumps(write(lines, fd, float(seconds), float(rate))))


if __name__ == "__main__":
    _main(*sys.argv[1:])
