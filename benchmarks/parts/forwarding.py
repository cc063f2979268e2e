"""Lines per CPU-second and peak memory, beside Fluent Bit and rsyslog."""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.peers import Job, Start
from benchmarks.process import Failed
from benchmarks.receiver import Incomplete, Receiver
from benchmarks.table import Table
from logsidecar.units import MIB

TOOLS = ("logsidecar", "Fluent Bit", "rsyslog")
_SETUPS = ("logsidecar", "Fluent Bit", "Fluent Bit, 32m", "rsyslog")


class Cost(NamedTuple):
    cpu_s: float
    peak_bytes: int
    sent_bytes: int


def forward(bench: Bench, job: Job, start: Start = peers.start_logsidecar) -> Cost:
    corpus = job.corpus
    with (
        bench.scratch() as directory,
        Receiver(corpus.records) as receiver,
        start(job, receiver, directory) as tool,
    ):
        receiver.wait_for_all(tool)
        usage = tool.stop()
    counts, expected = (
        (receiver.json_lines, receiver.with_level),
        (corpus.records, corpus.with_level),
    )
    # A group that a timeout splits now and then is no fault; a pattern that never matches is.
    slack = corpus.markers + corpus.records / 1000
    as_expected = all(
        math.isclose(*each, abs_tol=slack) for each in zip(counts, expected, strict=True)
    )
    if job.parsed and corpus.name in ("text", "ml") and not as_expected:
        raise Failed(
            f"{start}: {counts[0]} records, {counts[1]} of them with a level, where grouping and "
            f"parsing give {expected[0]} and {expected[1]}"
        )
    return Cost(*usage, receiver.size)


def median_cost(costs: list[Cost]) -> Cost:
    return Cost._make(map(statistics.median, zip(*costs, strict=True)))


def _take_turns(bench: Bench, job: Job) -> dict[str, Cost | None]:
    """The median of each setup's runs. None for a peer that lost records, and then ran no more."""
    setups = peers.able_to_do(job)
    costs: dict[str, list[Cost]] = {name: [] for name in setups}
    for _ in range(bench.runs):
        for name in list(costs):
            try:
                costs[name].append(forward(bench, job, setups[name]))
            except Incomplete:
                if name == "logsidecar":
                    raise
                del costs[name]
    return {name: median_cost(costs[name]) if name in costs else None for name in setups}


def best_of_each(costs: Mapping[str, Cost | None]) -> dict[str, Cost]:
    """By tool, which is a setup's name up to any comma."""
    dearest_first = sorted(((cost, name) for name, cost in costs.items() if cost), reverse=True)
    return {name.partition(",")[0]: cost for cost, name in dearest_first}


def measure(bench: Bench) -> Iterator[Table]:
    rates = Table(
        "forwarding",
        {"Lines per CPU-second": "{}", **dict.fromkeys(TOOLS, "{:,.0f}")}
        | {"logsidecar ÷ Fluent Bit": "{:.2f}x"},
    )
    memory = Table("memory", {"Peak memory, MiB": "{}", **dict.fromkeys(_SETUPS, "{!s}")})
    traffic = Table("traffic", {"Bytes sent per line": "{}", **dict.fromkeys(TOOLS, "{:.0f}")})
    for name, job in (
        ("plain lines, uncompressed", Job(bench.text, parsed=False, gzip=False)),
        ("Ray's format", Job(bench.text, parsed=True, gzip=True)),
        ("ML content", Job(bench.ml, parsed=True, gzip=True)),
        ("JSON lines", Job(bench.json_lines, parsed=True, gzip=True)),
        ("a Ray directory", Job(bench.ray_directory, parsed=True, gzip=True)),
    ):
        costs = _take_turns(bench, job)
        used = best_of_each(costs)
        rate = {tool: round(job.corpus.lines / each.cpu_s, -3) for tool, each in used.items()}
        ratio = None
        if "Fluent Bit" in used:
            ratio = used["Fluent Bit"].cpu_s / used["logsidecar"].cpu_s
        rates.add(name, *map(rate.get, TOOLS), ratio)
        peak = {
            setup: round(each.peak_bytes / MIB) if each else "lost records"
            for setup, each in costs.items()
        }
        memory.add(name, *map(peak.get, _SETUPS))
        sent = {tool: each.sent_bytes / job.corpus.lines for tool, each in used.items()}
        traffic.add(name, *map(sent.get, TOOLS))
    yield from (rates, memory, traffic)
