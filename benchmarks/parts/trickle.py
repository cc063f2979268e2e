"""A few lines a second in many files, which is what most pods log."""

import contextlib
import random
import statistics
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from benchmarks import corpus, peers
from benchmarks.bench import Bench
from benchmarks.corpus import Corpus
from benchmarks.lines import Text
from benchmarks.peers import Job, Start
from benchmarks.process import Process
from benchmarks.receiver import Receiver
from benchmarks.table import Table
from logsidecar.units import KIB, MIB

_FILES, _LINES_PER_S = 200, 100
_FIRST_LINES = 50  # in each file, so that none is new
_WARM_UP_S, _WINDOW_S = 3, 15


class _Reading(NamedTuple):
    at: float
    cpu_s: float
    written_bytes: int
    requests: int


def _setups() -> dict[str, Start]:
    setups: dict[str, Start] = {
        "logsidecar": peers.start_logsidecar,
        "logsidecar, `BATCH_WAIT=0`": partial(peers.start_logsidecar, sink__batch_wait="0"),
    }
    for flush_s in (1, 0.2) if peers.FLUENT_BIT else ():
        start = partial(peers.start_fluent_bit, limit="32m", flush_s=flush_s)
        setups[f"Fluent Bit, `Flush {flush_s}`"] = start
    return setups


class _Trickle:
    """Writes each line to the same file of each copy of the logs. Workers keep theirs open."""

    def __init__(self, copies: list[Corpus], stack: contextlib.ExitStack) -> None:
        paths = (
            [corpus.worker_file(each.directory, at) for each in copies] for at in range(_FILES)
        )
        self._files = [[stack.enter_context(path.open("ab", 0)) for path in own] for own in paths]
        self._text, self._chance, self._first = Text(0), random.Random(0), copies[0].records
        self.written_at: dict[int, float] = {}  # by serial number

    def write(self, lines: int) -> None:
        started = time.monotonic()
        for count in range(1, lines + 1):
            serial = self._first + len(self.written_at)
            line, self.written_at[serial] = self._text.python(serial, "INFO"), time.monotonic()
            for file in self._chance.choice(self._files):
                file.write(line.encode())
            time.sleep(max(started + count / _LINES_PER_S - time.monotonic(), 0))


def _read(tool: Process, receiver: Receiver) -> _Reading:
    return _Reading(time.monotonic(), tool.cpu_s(), tool.written_bytes(), receiver.requests)


def _median_rates(readings: list[_Reading]) -> list[float]:
    rates = (
        [(new - old) / (after.at - before.at) for old, new in zip(before, after, strict=True)][1:]
        for before, after in pairwise(readings)
    )
    return list(map(statistics.median, zip(*rates, strict=True)))


def measure(bench: Bench) -> Iterator[Table]:
    table = Table(
        "trickle",
        {f"{_LINES_PER_S} lines a second in {_FILES} files": "{}", "Millicores": "{:.0f}"}
        | {"Disk writes, KiB/s": "{:,.0f}", "Requests a second": "{:.1f}"}
        | {"Median delay, ms": "{:,.0f}", "p99 delay, ms": "{:,.0f}", "Peak memory, MiB": "{:.0f}"},
    )
    warm_up, window = (round(bench.seconds(s) * _LINES_PER_S) for s in (_WARM_UP_S, _WINDOW_S))
    with contextlib.ExitStack() as stack:
        copies: list[Corpus] = []
        running: dict[str, tuple[Process, Receiver]] = {}
        for name, start in _setups().items():
            # Only one sidecar may rotate a directory, so each tool follows files of its own.
            directory = stack.enter_context(bench.scratch())
            copies.append(logs := corpus.text(directory / "logs", _FIRST_LINES * _FILES, _FILES))
            expected = logs.records + warm_up + bench.runs * window
            receiver = stack.enter_context(Receiver(expected, timed=True))
            tool = stack.enter_context(
                start(Job(logs, parsed=True, gzip=True), receiver, directory)
            )
            tool.wait_until(lambda to=receiver: to.tally.total >= copies[0].records, "caught up")
            running[name] = tool, receiver
        trickle, readings = _Trickle(copies, stack), []
        for lines in [warm_up, *[window] * bench.runs]:
            trickle.write(lines)
            readings.append([_read(*each) for each in running.values()])
        timed = list(trickle.written_at.items())[warm_up:]
        for (name, (tool, receiver)), *own in zip(running.items(), *readings, strict=True):
            receiver.wait_for_all(tool)
            cores, written, requests = _median_rates(own)
            delays = sorted(1000 * (receiver.arrived_at[serial] - at) for serial, at in timed)
            median, p99 = delays[len(delays) // 2], delays[len(delays) * 99 // 100]
            peak = tool.peak_bytes() / MIB
            table.add(name, 1000 * cores, written / KIB, requests, median, p99, peak)
    yield table
