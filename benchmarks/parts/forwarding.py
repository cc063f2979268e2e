"""Lines per CPU-second and peak memory, beside Fluent Bit and rsyslog."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.peers import Job, Start
from benchmarks.process import Failed
from benchmarks.receiver import Receiver
from benchmarks.table import Table
from logsidecar.units import MIB

TOOLS = ("logsidecar", "Fluent Bit", "rsyslog")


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
    counts = receiver.json_lines, receiver.with_level
    # A group that a timeout splits now and then is no fault; a pattern that never matches is.
    as_expected = all(math.isclose(count, corpus.records, rel_tol=0.001) for count in counts)
    if job.parsed and corpus.name == "text" and not as_expected:
        raise Failed(
            f"{start.__name__}: {counts[0]} records, {counts[1]} of them with a level, where "
            f"grouping and parsing give {corpus.records}"
        )
    return Cost(*usage, receiver.size)


def measure(bench: Bench) -> Iterator[Table]:
    rates = Table(
        "forwarding",
        {"Lines per CPU-second": "{}", **dict.fromkeys(TOOLS, "{:,.0f}")}
        | {"logsidecar ÷ Fluent Bit": "{:.2f}x"},
    )
    memory = Table("memory", {"Peak memory, MiB": "{}", **dict.fromkeys(TOOLS, "{:.0f}")})
    traffic = Table("traffic", {"Bytes sent per line": "{}", **dict.fromkeys(TOOLS, "{:.0f}")})
    for name, job in (
        ("plain lines", Job(bench.text, parsed=False, gzip=False)),
        ("plain, gzip", Job(bench.text, parsed=False, gzip=True)),
        ("grouped and parsed", Job(bench.text, parsed=True, gzip=False)),
        ("grouped, parsed, gzip (the default)", Job(bench.text, parsed=True, gzip=True)),
        ("JSON lines, by default", Job(bench.json_lines, parsed=True, gzip=True)),
        ("a Ray directory, by default", Job(bench.ray_directory, parsed=True, gzip=True)),
    ):
        used = {tool: forward(bench, job, start) for tool, start in peers.able_to_do(job).items()}
        rate = {tool: round(job.corpus.lines / each.cpu_s, -3) for tool, each in used.items()}
        peak = {tool: each.peak_bytes / MIB for tool, each in used.items()}
        ratio = None
        if "Fluent Bit" in used:
            ratio = used["Fluent Bit"].cpu_s / used["logsidecar"].cpu_s
        rates.add(name, *map(rate.get, TOOLS), ratio)
        memory.add(name, *map(peak.get, TOOLS))
        sent = {tool: each.sent_bytes / job.corpus.lines for tool, each in used.items()}
        traffic.add(name, *map(sent.get, TOOLS))
    yield from (rates, memory, traffic)
