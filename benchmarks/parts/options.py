"""What redaction, the collapsing of repeats and further sinks cost, on ML content."""

import contextlib
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.parts.forwarding import Cost, median_cost
from benchmarks.process import logsidecar
from benchmarks.receiver import Receiver
from benchmarks.table import Table
from logsidecar.units import MIB

_SINKS = "sink", "sink_second", "sink_third"
_DEFAULTS = "one HTTP sink"
# How many sinks, and the other settings.
_CASES: dict[str, tuple[int, dict[str, str]]] = {
    _DEFAULTS: (1, {}),
    "with `REDACT=true`": (1, {"sink__redact": "true"}),
    "with `REPEATS=1m`": (1, {"sink__repeats": "1m"}),
    "three HTTP sinks": (3, {}),
}


def _cost(bench: Bench, sinks: int, settings: dict[str, str]) -> Cost:
    with bench.scratch() as directory, contextlib.ExitStack() as stack:
        receivers = [stack.enter_context(Receiver(bench.ml.records)) for _ in range(sinks)]
        urls = {name: each.url for name, each in zip(_SINKS, receivers, strict=False)}
        with logsidecar(bench.ml.directory, directory, None, **urls, **settings) as sidecar:
            for receiver in receivers:
                receiver.wait_for_all(sidecar)
            return Cost(*sidecar.stop(), sum(each.size for each in receivers))


def measure(bench: Bench) -> Iterator[Table]:
    turns = [[_cost(bench, *case) for case in _CASES.values()] for _ in range(bench.runs)]
    costs = {name: median_cost(runs) for name, *runs in zip(_CASES, *turns, strict=True)}
    table = Table(
        "options",
        {"ML content": "{}", "Lines per CPU-second": "{:,.0f}", "Share of the first": "{:.2f}"}
        | {"Peak memory, MiB": "{:.0f}"},
    )
    for name, (cpu_s, peak_bytes, _) in costs.items():
        rate = round(bench.ml.lines / cpu_s, -3)
        table.add(name, rate, costs[_DEFAULTS].cpu_s / cpu_s, peak_bytes / MIB)
    yield table
