"""What the sidecar costs a flat-out writer."""

import contextlib
import os
import statistics
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.process import Process, logsidecar, wait_until_watching
from benchmarks.receiver import Receiver
from benchmarks.table import Table
from benchmarks.writers import Written


class Case(NamedTuple):
    name: str
    cut: Literal["collapse", "punch"] | None = None  # None: no sidecar
    own_core: bool = True
    busy_loop: bool = False


_CASES = (
    Case("alone"),
    Case("beside a busy loop, for comparison", busy_loop=True),
    Case("with the sidecar, cut by collapse", "collapse"),
    Case("with the sidecar, cut by punch", "punch"),
    Case("the same, with no core of its own", "punch", own_core=False),
)


@contextlib.contextmanager
def _starting_on(cores: list[int]) -> Iterator[None]:
    """For the threads and processes that are started meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _write(bench: Bench, case: Case) -> Written:
    cores = sorted(os.sched_getaffinity(0)) if case.own_core else []
    with bench.scratch() as directory, contextlib.ExitStack() as stack:
        logs = directory / "logs"
        logs.mkdir()
        path = corpus.worker_file(logs) if case.cut == "punch" else logs / "app.log"
        path.touch()
        with _starting_on(cores[:-1]):
            if case.busy_loop:
                stack.enter_context(Process([sys.executable, "-c", "while 1: pass"], directory))
            if case.cut:
                url = stack.enter_context(Receiver(None)).url
                sidecar = logsidecar(logs, directory, sink=url, rotate_bytes=bench.rotate_bytes)
                wait_until_watching(stack.enter_context(sidecar))
        with _starting_on(cores[-1:]):
            (written,) = bench.write([path], bench.seconds(3))
        if case.cut and written.size > bench.rotate_bytes:
            sidecar.wait_until(lambda: bench.segments(directory), "cut the file")
        return written


def measure(bench: Bench) -> Iterator[Table]:
    runs: dict[Case, list[Written]] = {case: [] for case in _CASES}
    for _ in range(bench.count(5)):
        for case, results in runs.items():
            results.append(_write(bench, case))
    rates = {case: statistics.median(w.lines / w.seconds for w in runs[case]) for case in runs}
    table = Table(
        "writer",
        {"A flat-out writer": "{}", "Lines a second": "{:,.0f}", "Of its rate alone": "{:.0%}"}
        | {"Longest write, ms": "{:.1f}"},
    )
    for case, rate in rates.items():
        kept = rate / rates[_CASES[0]]
        longest_ms = 1000 * max(each.longest_write_s for each in runs[case])
        table.add(case.name, round(rate, -3), kept, longest_ms)
    yield table
