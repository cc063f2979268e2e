"""Ten times the files, the backlog or the line length."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.corpus import Corpus
from benchmarks.parts.forwarding import Cost, forward
from benchmarks.peers import Job
from benchmarks.table import Table
from logsidecar.units import MIB

_LINES_PER_FILE = 20


def _cost(bench: Bench, make: Callable[[Path, int], Corpus], factor: int) -> Cost:
    with bench.scratch() as directory:
        return forward(bench, Job(make(directory, factor), parsed=True, gzip=True))


def measure(bench: Bench) -> Iterator[Table]:
    files, lines = bench.count(2000, 5), bench.count(200_000, 160)
    cases: dict[str, Callable[[Path, int], Corpus]] = {
        f"files, from {files:,} of {_LINES_PER_FILE} lines": lambda path, factor: corpus.text(
            path, factor * files * _LINES_PER_FILE, factor * files
        ),
        f"backlog, from {lines:,} lines": lambda path, factor: corpus.text(path, factor * lines),
        "line length, from 1 KB": lambda path, factor: corpus.long_lines(
            path, lines // 10, factor * 1000
        ),
    }
    table = Table(
        "scaling",
        {"Ten times the": "{}", "CPU-seconds": "{0[0]:.2f} → {0[1]:.2f}", "Growth": "{:.1f}x"}
        | {"Peak memory, MiB": "{0[0]:.0f} → {0[1]:.0f}"},
    )
    for name, make in cases.items():
        small, large = (_cost(bench, make, factor) for factor in (1, 10))
        growth = large.cpu_s / small.cpu_s
        memory = small.peak_bytes / MIB, large.peak_bytes / MIB
        table.add(name, (small.cpu_s, large.cpu_s), growth, memory)
    yield table
