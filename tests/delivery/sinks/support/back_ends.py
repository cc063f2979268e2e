"""Each kind of sink with a server behind it, in the shape that the contract suite needs."""

import contextlib
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.delivery.sinks.support import aws, fluent, kafka_cluster, servers, vendors
from tests.delivery.sinks.support.loki import loki as loki_server
from tests.delivery.sinks.support.relay import Relay
from tests.support.receiver import Receiver
from tests.support.sidecar import read_ndjson


@dataclass
class BackEnd:
    settings: dict
    read: Callable[[], list[tuple[str, str]]]  # (file, message), in the back end's own order
    relay: Relay | None = None
    drops_repeats: bool = False
    refused_line: str = ""  # it takes numbers, and answers this line with `refusal`
    refusal: str = ""

    def lines(self):
        by_file = {}
        for file, message in self.read():
            by_file.setdefault(file, []).append(message)
        return by_file


def _pairs(rows):
    return [(row["file"], row["message"]) for row in rows]


def _relay(stack, url):
    return stack.enter_context(contextlib.closing(Relay(url)))


def stdout(stack, directory):
    def read():
        outputs = sorted(directory.glob("sidecar-*.stdout"))
        return _pairs(row for output in outputs for row in read_ndjson(output))

    return BackEnd({"sink": "stdout", "sink__format": "json"}, read)


def file(stack, directory):
    path = directory / "out.ndjson"
    return BackEnd({"sink": path.as_uri()}, lambda: _pairs(read_ndjson(path)), drops_repeats=True)


def _refusing_poison(request):
    return (400, {}, "no poison, please") if b"poison" in request.body else 200


def http(stack, directory):
    receiver = stack.enter_context(Receiver(_refusing_poison))
    relay = _relay(stack, receiver.url)
    back_end = BackEnd({"sink": relay.url}, lambda: _pairs(receiver.records), relay)
    return replace(back_end, refused_line="poison", refusal="no poison, please")


def loki(stack, directory):
    server = stack.enter_context(loki_server(directory))
    relay = _relay(stack, server.url)

    def read():
        return [(entry.metadata["file"], entry.line) for entry in server.entries()]

    return BackEnd({"sink": f"loki+{relay.url}"}, read, relay, drops_repeats=True)


def otlp_into_loki(stack, directory):
    server = stack.enter_context(loki_server(directory))
    relay = _relay(stack, server.url)

    def read():
        return [(entry.metadata["log_file_name"], entry.line) for entry in server.entries()]

    return BackEnd({"sink": f"otlp+{relay.url}/otlp"}, read, relay, drops_repeats=True)


def otlp(stack, directory, encoding="protobuf"):
    url, behind = stack.enter_context(servers.collector())
    relay = _relay(stack, url)

    settings = {"sink": f"otlp+{relay.url}", "sink__format": encoding}
    return BackEnd(settings, lambda: _otlp_pairs(behind), relay)


def _otlp_pairs(receiver):
    """A collector passes requests on in parallel, so the order is not that of their arrival.

    The observed time is when a batch was made, and is the same in all of its requests.
    """
    rows, turns = [], {}
    for _, record in servers.otlp_records(receiver):
        known, batch = servers.otlp_attributes(record.attributes), record.observed_time_unix_nano
        file = known["log.file.name"]
        turn = turns.setdefault((batch, file, known.get("stream")), len(turns))
        rows.append(((batch, turn, int(known.get("offset", 0))), (file, record.body.string_value)))
    return [pair for _, pair in sorted(rows, key=lambda row: row[0])]


def otlp_json(stack, directory):
    return otlp(stack, directory, "json")


def opensearch(stack, directory):
    index = servers.Index()
    relay = _relay(stack, index.server)
    settings = {"sink": f"opensearch+{relay.url}/{index.name}"}
    return BackEnd(settings, lambda: _pairs(index.documents()), relay, drops_repeats=True)


def splunk(stack, directory, acks=False):
    if fluent.FLUENT_BIT and not acks:
        options = {"splunk_token": vendors.TOKEN}
        address, events = stack.enter_context(fluent.fluent_bit(directory, "splunk", options))
        url = f"http://{address}"
    else:
        receiver = stack.enter_context(Receiver(double := vendors.SplunkDouble(acks)))
        url, events = receiver.url, double.events.copy
    relay = _relay(stack, url)
    settings = {"sink": f"splunk+{relay.url}", "sink__token": vendors.TOKEN}
    return BackEnd(settings, lambda: _pairs(each["event"] for each in events()), relay)


def splunk_with_acks(stack, directory):
    return splunk(stack, directory, acks=True)


def datadog(stack, directory):
    receiver = stack.enter_context(Receiver(double := vendors.DatadogDouble()))
    relay = _relay(stack, receiver.url)
    settings = {"sink": f"datadog+{relay.url}", "sink__token": vendors.TOKEN}
    return BackEnd(settings, lambda: _pairs(double.entries.copy()), relay)


def cloudwatch(stack, directory):
    group = aws.LogGroup()
    relay = _relay(stack, stack.enter_context(Receiver(group)).url)
    options = {"sink__endpoint": relay.url, "sink__region": aws.REGION}

    def read():
        events = sorted(group.events(), key=lambda each: (each["timestamp"], int(each["eventId"])))
        return _pairs(json.loads(each["message"]) for each in events)

    return BackEnd({"sink": f"cloudwatch://{group.name}", **options}, read, relay)


def forward(stack, directory):
    address, rows = stack.enter_context(fluent.forward_server(directory, key="test-key"))
    relay = _relay(stack, f"forward://{address}")
    settings = {"sink": f"forward://127.0.0.1:{relay.port}", "sink__shared_key": "test-key"}
    return BackEnd(settings, lambda: _pairs(rows()), relay)


def kafka(stack, directory):
    cluster = stack.enter_context(contextlib.closing(kafka_cluster.Cluster()))
    relay = _relay(stack, f"kafka://{cluster.brokers}")

    def read():
        return _pairs(json.loads(message.value()) for message in cluster.messages())

    cluster.advertise(relay.port)
    return BackEnd({"sink": f"kafka://127.0.0.1:{relay.port}/{kafka_cluster.TOPIC}"}, read, relay)


def s3(stack, directory, scheme="s3"):
    bucket = servers.Bucket(scheme)
    relay = _relay(stack, bucket.server)

    def read():
        pieces = bucket.pieces()
        return [(p.file, line) for _, p, data in pieces for line in data.decode().splitlines()]

    options = {"sink__endpoint": relay.url + bucket.path, "sink__batch_wait": "0.2s"}
    return BackEnd({"sink": bucket.url, **options}, read, relay, drops_repeats=True)


def azure(stack, directory):
    return s3(stack, directory, "az")


def choosy_loki(stack, directory):
    back_end = loki(stack, directory)
    back_end.settings["sink__restamp_after"] = "0"
    old = '{"time": "2020-01-02T03:04:05Z", "message": "old"}'
    return replace(back_end, refused_line=old, refusal="too old")


def choosy_otlp(stack, directory):
    receiver = stack.enter_context(Receiver(_refusing_poison))

    def read():
        records = (record for _, record in servers.otlp_records(receiver))
        return [
            (servers.otlp_attributes(each.attributes)["log.file.name"], each.body.string_value)
            for each in records
        ]

    back_end = BackEnd({"sink": f"otlp+{receiver.url}"}, read)
    return replace(back_end, refused_line="poison", refusal="no poison, please")


def choosy_opensearch(stack, directory):
    index = servers.Index()
    index.call("PUT", "", {"mappings": {"properties": {"message": {"type": "long"}}}})
    settings = {"sink": f"opensearch+{index.server}/{index.name}"}
    back_end = BackEnd(settings, lambda: _pairs(index.documents()))
    return replace(back_end, refused_line="no number", refusal="mapper_parsing_exception")


def choosy_pipeline(stack, directory):
    index = servers.Index()
    convert = {"convert": {"field": "message", "type": "long", "target_field": "number"}}
    index.call("PUT", f"/_ingest/pipeline/{index.name}", {"processors": [convert]})
    settings = {"sink": f"opensearch+{index.server}/{index.name}?pipeline={index.name}"}
    back_end = BackEnd(settings, lambda: _pairs(index.documents()))
    return replace(back_end, refused_line="no number", refusal="unable to convert")


def choosy_splunk(stack, directory):
    """Splunk keeps the events before a bad one, which are then sent again."""
    receiver = stack.enter_context(Receiver(double := vendors.SplunkDouble()))
    settings = {"sink": f"splunk+{receiver.url}", "sink__token": vendors.TOKEN}
    back_end = BackEnd(
        settings, lambda: [*dict.fromkeys(_pairs(e["event"] for e in double.events))]
    )
    return replace(back_end, refused_line="poison", refusal="Invalid data format")


def choosy_kafka(stack, directory):
    cluster = stack.enter_context(contextlib.closing(kafka_cluster.Cluster()))
    gate = kafka_cluster.Gate(cluster, max_request_bytes=10_000)
    stack.callback(gate.close)
    settings = {"sink": f"kafka://127.0.0.1:{gate.port}/{kafka_cluster.TOPIC}"}
    back_end = BackEnd(settings, lambda: _pairs(json.loads(m.value()) for m in gate.messages()))
    large = random.Random(0).randbytes(20_000).hex()
    return replace(back_end, refused_line=large, refusal="MESSAGE_SIZE_TOO_LARGE")


CHOOSY = (http, choosy_loki, choosy_otlp, choosy_opensearch, choosy_pipeline)
CHOOSY += (choosy_splunk, choosy_kafka)
# These take records, and the others the files' bytes.
OF_RECORDS = (http, loki, otlp, otlp_json, otlp_into_loki, opensearch, kafka)
OF_RECORDS += (splunk, splunk_with_acks, datadog, cloudwatch, forward)
REMOTE = (*OF_RECORDS, s3, azure)
EVERY = (stdout, file, *REMOTE)
