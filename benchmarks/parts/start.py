"""How soon a new process is of use."""

import statistics
import time
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.process import LOGSIDECAR, Process, logsidecar
from benchmarks.receiver import Receiver
from benchmarks.table import Table


def _first_line_s(bench: Bench) -> float:
    with bench.scratch() as directory:
        logs = corpus.text(directory / "logs", 10 * corpus.FILES)
        with (
            Receiver(logs.records) as receiver,
            logsidecar(logs.directory, directory, sink=receiver.url) as sidecar,
        ):
            receiver.wait_for_all(sidecar)
            return receiver.first_at - sidecar.started_at


def _help_s(bench: Bench) -> float:
    with bench.scratch() as directory, Process([*LOGSIDECAR, "--help"], directory) as process:
        process.wait()
        return time.monotonic() - process.started_at


def measure(bench: Bench) -> Iterator[Table]:
    table = Table("start", {"From the start of the process": "{}", "s": "{:.3f}"})
    for name, once in (
        ("to the first line at an HTTP sink", _first_line_s),
        ("to the end of `logsidecar --help`", _help_s),
    ):
        took_s = statistics.median(once(bench) for _ in range(bench.count(11)))
        table.add(name, took_s)
    yield table
