"""Records name the host that wrote them."""

import json
import os
import shutil

import pytest

from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sinks import create_sink
from logsidecar.names import StreamName
from logsidecar.records import Pipeline, Timing
from logsidecar.settings import load_settings
from tests.support.hosts import run_as_host
from tests.support.sidecar import cli, read_ndjson

HOST = os.uname().nodename


def decoded(file, host, line=b"a\n", **flags):
    settings = load_settings({}, {"SINK": "stdout"} | flags)
    stream, timing = StreamName("s1", file, "/logs", host), Timing(10**18, 0, 0, True)
    return settings, Pipeline(settings).decode(stream, (0, line, []), {}, timing).records


@pytest.mark.parametrize(
    ("file", "labels", "expected"),
    [
        ("app.log", "", "node-a"),
        ("app.log", "host=mine", "mine"),
        ("train-gpu7-12.out", "host=mine", "gpu7"),
        ("train-node-a-12.out", "", "node-a"),
        ("train-node-b-12.out", "", None),
    ],
)
def test_which_host_wins(file, labels, expected):
    _, [run] = decoded(file, "node-a", LABELS=labels)
    assert run.common.get("host") == expected


@pytest.mark.parametrize("labels", ["", "pod=p"])
@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("loki+http://127.0.0.1", {}),
        ("otlp+http://127.0.0.1", {"SINK__FORMAT": "json"}),
        ("splunk+http://127.0.0.1", {}),
        ("datadog+http://127.0.0.1", {}),
        ("opensearch+http://127.0.0.1/logs", {"SINK__FORMAT": "ecs"}),
    ],
)
def test_a_back_end_with_its_own_place_for_the_host_gets_no_more(url, options, labels):
    def body(host):
        flags = {"SINK": url, "SINK__COMPRESS": "none", "LABELS": labels, **options}
        settings, records = decoded("app.log", host, b'{"msg":"a","host":"db"}\n', **flags)
        sink = create_sink(settings.sinks[0], settings)
        return sink.encode(sink.prepare(Batch(records, 10**18))).body

    assert body(HOST) == body("") != body("another")


def test_a_copied_directory_names_the_host_that_wrote_it(logs, tmp_path, sink):
    (logs / "old.log").write_text("old\n")
    run_as_host("node-a", "run", "--once", dir=logs)
    copy = shutil.copytree(logs, tmp_path / "copy")
    assert json.loads(cli("logs", "--json", "--from", copy).stdout)["host"] == "node-a"

    cli("run", "--once", dir=copy)
    (copy / "new.log").write_text("new\n")
    cli("run", "--once", dir=copy, sink_late=f"file://{sink}")
    assert {r["message"]: r["host"] for r in read_ndjson(sink)} == {"old": "node-a", "new": HOST}
