"""Many files and nothing to do: the cost of waiting, and how soon a new line is noticed."""

import random
import resource
import time
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.lines import Text
from benchmarks.process import Process, logsidecar
from benchmarks.receiver import Receiver
from benchmarks.table import Table
from logsidecar.units import MIB

_DESCRIPTORS = 1024
_SETTLE_S = 8
_GAP_S = 1.1, 1.2  # between two probes, so that each follows a second of silence


def _cpu_share(sidecar: Process, seconds: float) -> float:
    before = sidecar.cpu_s()
    time.sleep(seconds)
    return (sidecar.cpu_s() - before) / seconds


def measure(bench: Bench) -> Iterator[Table]:
    files, probes = bench.count(10_000, 20), bench.count(21, 2)
    chance, text = random.Random(0), Text(0)
    with bench.scratch() as directory:
        logs = corpus.Corpus("ray", corpus.worker_file(directory / "ray").parent)
        for index in range(files):
            logs.add(f"worker-{text.hex(56)}-01000000-{index}.out", 3, Text.python)
        paths = sorted(logs.directory.iterdir())
        with (
            Receiver(logs.records + probes, timed=True) as receiver,
            logsidecar(directory / "ray", directory, sink=receiver.url) as sidecar,
        ):
            resource.prlimit(sidecar.pid, resource.RLIMIT_NOFILE, (_DESCRIPTORS, _DESCRIPTORS))
            sidecar.wait_until(lambda: receiver.tally.total >= logs.records, "caught up")
            time.sleep(bench.seconds(_SETTLE_S))
            share = _cpu_share(sidecar, bench.seconds(20))
            written_at = {}
            for serial in range(logs.records, logs.records + probes):
                with chance.choice(paths).open("a") as file:
                    written_at[serial] = time.monotonic()
                    file.write(text.python(serial, "INFO"))
                time.sleep(chance.uniform(*_GAP_S))
            receiver.wait_for_all(sidecar)
            peak = sidecar.stop().peak_bytes / MIB
    delays = sorted(1000 * (receiver.arrived_at[serial] - at) for serial, at in written_at.items())
    table = Table("idle", {f"{files:,} idle files": "{}", "": "{:.3g}"})
    table.add("CPU, % of a core", round(100 * share, 2))
    table.add("Peak memory, MiB", round(peak))
    table.add("From a write to the sink, median, ms", round(delays[probes // 2]))
    table.add("From a write to the sink, longest, ms", round(delays[-1]))
    yield table
