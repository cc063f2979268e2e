"""Each sink with a stand-in behind it that costs the machine little and counts what arrives."""

import importlib.util
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import Corpus
from benchmarks.process import Failed, Usage, logsidecar
from benchmarks.receiver import Receiver
from benchmarks.tally import Tally

_DUMMY_CLOUD = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_TOPIC, _PARTITIONS = "logs", 4  # as the mock cluster makes a topic


class Remote(NamedTuple):
    name: str
    settings: dict[str, str]  # with a place for the receiver's URL, or for its port
    needs: str = "logsidecar"


class Delivery(NamedTuple):
    usage: Usage
    elapsed_s: float  # from the first request to the last answer


_OTLP = {"sink": "otlp+{}"}
_S3 = {"sink": "s3://bucket", "sink__endpoint": "{}", "sink__batch_wait": "1s"}
_AMAZON = {
    "sink": "opensearch+{}/logs",
    "sink__format": "ecs",
    "sink__sigv4": "true",
    "sink__region": "eu-west-1",
}
_REMOTES = (
    Remote("HTTP", {"sink": "{}"}),
    Remote("Loki", {"sink": "loki+{}"}),
    Remote("OTLP, protobuf", _OTLP, "opentelemetry"),
    Remote("OTLP, JSON", _OTLP | {"sink__format": "json"}, "opentelemetry"),
    Remote("OpenSearch", {"sink": "opensearch+{}/logs"}),
    Remote("OpenSearch, ECS and SigV4", _AMAZON, "awscrt"),
    Remote("Splunk", {"sink": "splunk+{}"}),
    Remote("Datadog", {"sink": "datadog+{}"}),
    Remote("CloudWatch", {"sink": "cloudwatch://logs", "sink__endpoint": "{}"}, "awscrt"),
    Remote("Forward", {"sink": "forward://127.0.0.1:{1}"}, "msgpack"),
    Remote("S3", _S3, "obstore"),
)


def is_installed(*packages: str) -> bool:
    return all(map(importlib.util.find_spec, packages))


def remotes() -> Iterator[Remote]:
    return (each for each in _REMOTES if is_installed(each.needs))


def to_remote(corpus: Corpus, directory: Path, remote: Remote, delay_s: float = 0) -> Delivery:
    handler = None
    if remote.settings["sink"].startswith("forward:"):
        from benchmarks.forward_receiver import ForwardHandler as handler
    with Receiver(corpus.records, delay_s=delay_s, handler=handler) as receiver:
        place = receiver.url, receiver.port
        settings = {name: value.format(*place) for name, value in remote.settings.items()}
        with logsidecar(corpus.directory, directory, _DUMMY_CLOUD, **settings) as sidecar:
            receiver.wait_for_all(sidecar)
            return Delivery(sidecar.stop(), receiver.last_at + delay_s - receiver.first_at)


def to_local(corpus: Corpus, directory: Path, url: str, form: str) -> Usage:
    """`url` is stdout or that of the file `stdout` in the directory."""
    tally = Tally(corpus.records)
    with (
        logsidecar(corpus.directory, directory, sink=url, sink__format=form) as sidecar,
        sidecar.stdout.open("rb") as output,
    ):
        sidecar.wait_until(lambda: tally.add_file(output).complete, "wrote every record")
        return sidecar.stop()


def to_kafka(corpus: Corpus, directory: Path, delay_s: float = 0) -> Delivery:
    """librdkafka's mock cluster keeps little of what it gets, so its offsets are the count."""
    from confluent_kafka import OFFSET_END, Consumer, TopicPartition

    mock = {"test.mock.num.brokers": 1, "test.mock.broker.rtt": round(delay_s * 1000)}
    client = Consumer(
        {**mock, "group.id": "benchmark", "log_level": 3, "allow.auto.create.topics": True}
    )
    progress = {0: time.monotonic()}  # when each count was last seen

    def has_all() -> bool:
        ends = [TopicPartition(_TOPIC, number, OFFSET_END) for number in range(_PARTITIONS)]
        asked_at = time.monotonic()
        count = sum(each.offset for each in client.offsets_for_times(ends, 30))
        progress[count] = time.monotonic() if count else asked_at
        return count >= corpus.records

    try:
        (broker,) = client.list_topics(_TOPIC, 30).brokers.values()
        url = f"kafka://{broker.host}:{broker.port}/{_TOPIC}"
        with logsidecar(corpus.directory, directory, sink=url) as sidecar:
            sidecar.wait_until(has_all, "delivered every record", 0.05)
            usage = sidecar.stop()
    finally:
        client.close()
    if max(progress) != corpus.records:
        raise Failed(f"Kafka got {max(progress)} messages for {corpus.records} records")
    return Delivery(usage, max(progress.values()) - progress[0])
