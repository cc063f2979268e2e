"""One busy file, and a back end that takes 100 ms to answer."""

from collections.abc import Iterator

from benchmarks import back_ends, corpus
from benchmarks.back_ends import Delivery
from benchmarks.bench import Bench
from benchmarks.table import Table

_DELAY_S = 0.1


def measure(bench: Bench) -> Iterator[Table]:
    logs = corpus.text(bench.root / "distant", bench.count(200_000, 1000), files=1)
    table = Table("distant", {"Sink": "{}", "Lines a second": "{:,.0f}"})

    def add(name: str, delivery: Delivery) -> None:
        rate = logs.lines / delivery.elapsed_s
        table.add(name, round(rate, -3))

    for remote in back_ends.remotes():
        with bench.scratch() as directory:
            add(remote.name, back_ends.to_remote(logs, directory, remote, _DELAY_S))
    if back_ends.is_installed("aiokafka", "confluent_kafka"):
        with bench.scratch() as directory:
            add("Kafka", back_ends.to_kafka(logs, directory, _DELAY_S))
    yield table
