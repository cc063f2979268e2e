"""What the sidecar costs a flat-out writer."""

import contextlib
import statistics
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.process import logsidecar, wait_until_watching
from benchmarks.receiver import Receiver
from benchmarks.table import Table, verdict
from benchmarks.writers import Written

_ALONE, _COLLAPSE, _PUNCH = "alone", "with the sidecar, cut by collapse", "the same, by punch"


def _write(bench: Bench, case: str) -> Written:
    with bench.scratch() as directory, contextlib.ExitStack() as stack:
        logs = directory / "logs"
        logs.mkdir()
        path = corpus.worker_file(logs) if case == _PUNCH else logs / "app.log"
        path.touch()
        if case != _ALONE:
            url = stack.enter_context(Receiver(None)).url
            sidecar = logsidecar(logs, directory, sink=url, rotate_bytes=bench.rotate_bytes)
            wait_until_watching(stack.enter_context(sidecar))
        (written,) = bench.write([path], bench.seconds(4))
        if case != _ALONE and written.size > bench.rotate_bytes:
            sidecar.wait_until(lambda: bench.segments(directory), "cut the file")
        return written


def measure(bench: Bench) -> Iterator[Table]:
    runs: dict[str, list[Written]] = {case: [] for case in (_ALONE, _COLLAPSE, _PUNCH)}
    for _ in range(bench.count(3)):
        for case, results in runs.items():
            results.append(_write(bench, case))
    rates = {case: statistics.median(w.lines / w.seconds for w in runs[case]) for case in runs}
    table = Table(
        "writer",
        {"A flat-out writer": "{}", "Lines a second": "{:,.0f}", "Of its rate alone": "{:.0%}"}
        | {"Target": "{}", "Longest write, ms": "{:.1f}"},
    )
    for case, rate in rates.items():
        kept = rate / rates[_ALONE]
        judged = None if case == _ALONE else verdict("90%", kept >= 0.9)
        longest_ms = 1000 * max(each.longest_write_s for each in runs[case])
        table.add(case, round(rate, -3), kept, judged, longest_ms)
    yield table
