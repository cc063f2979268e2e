"""Each sink's cost, with its default settings."""

from collections.abc import Iterator

from benchmarks import back_ends, corpus
from benchmarks.bench import Bench
from benchmarks.process import Usage
from benchmarks.table import Table
from logsidecar.units import MIB


def measure(bench: Bench) -> Iterator[Table]:
    logs = corpus.text(bench.root / "sinks", bench.count(1_000_000, 1000))
    columns = {"Sink": "{}", "Lines per CPU-second": "{:,.0f}"}
    table = Table("sinks", columns | {"Peak memory, MiB": "{:.0f}"})

    def add(name: str, usage: Usage) -> None:
        rate = logs.lines / usage.cpu_s
        table.add(name, round(rate, -3), usage.peak_bytes / MIB)

    for name, url, form in (
        ("stdout, text", "stdout", "text"),
        ("stdout, JSON", "stdout", "json"),
        ("file", "file://{}/stdout", "json"),
    ):
        with bench.scratch() as directory:
            add(name, back_ends.to_local(logs, directory, url.format(directory), form))
    for remote in back_ends.remotes():
        with bench.scratch() as directory:
            add(remote.name, back_ends.to_remote(logs, directory, remote).usage)
    if back_ends.is_installed("aiokafka", "confluent_kafka"):
        with bench.scratch() as directory:
            add("Kafka", back_ends.to_kafka(logs, directory).usage)
    yield table
