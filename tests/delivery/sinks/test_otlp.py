import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2

from logsidecar.delivery.sink import Batch, Outage, Receipt
from logsidecar.delivery.sinks.common.stamps import with_own_times
from logsidecar.delivery.sinks.otlp.json import Json
from logsidecar.delivery.sinks.otlp.protobuf import Protobuf
from logsidecar.settings import SettingsError
from tests.delivery.sinks.support import servers
from tests.delivery.sinks.support.direct import MIXED_EXTRAS, records
from tests.delivery.sinks.support.servers import otlp_attributes, otlp_records
from tests.support.sidecar import wait_for

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
def test_a_real_collector_reads_names_severity_and_trace(stack, drive, encoding):
    url, behind = stack.enter_context(servers.collector())
    fields = {"trace_id": TRACE, "span_id": SPAN, "pid": "mine", "n": {"a": [1, 2.5, True, "é"]}}
    run = records(
        ["plain", 'rich "€"\n  more'],
        start=2**40,
        at=1_800_000_000.25,
        extras={1: {"job_id": "02", "fields": fields}},
        **{"file": "a/w.err", "iostream": "stderr", "pid": 7, "job_id": "01", "pod": "p-1"},
    )
    run.levels[1] = "warning"
    driver = drive(f"otlp+{url}", labels="pod=p-1,cluster=c", format=encoding)
    driver.check()
    assert driver.send(run) == Receipt()

    (resource, plain), (_, rich) = wait_for(lambda: otlp_records(behind))
    expected = {"service.name": "logsidecar", "k8s.pod.name": "p-1", "cluster": "c"}
    assert otlp_attributes(resource.attributes).items() >= expected.items()
    assert [plain.body.string_value, rich.body.string_value] == run.messages
    assert plain.time_unix_nano // 10**6 == 1_800_000_000_250
    assert (plain.severity_number, rich.severity_number, rich.severity_text) == (0, 13, "warning")
    assert (plain.trace_id, rich.trace_id.hex(), rich.span_id.hex()) == (b"", TRACE, SPAN)
    first, second = otlp_attributes(plain.attributes), otlp_attributes(rich.attributes)
    assert first.pop("log.record.uid") != second.pop("log.record.uid")
    assert first.pop("log.file.path").endswith("/ray/a/w.err")
    assert first == {
        **{"log.file.name": "w.err", "log.iostream": "stderr", "process.pid": 7},
        **{"job_id": "01", "stream": "s1", "offset": 2**40},
    }
    assert (second["job_id"], second["n"], second["fields.pid"]) == ("02", fields["n"], "mine")


_VALUES = st.recursive(
    st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    messages=st.lists(st.text() | st.integers(0, 20_000).map("x".__mul__), min_size=1, max_size=4),
    start=st.integers(0, 2**48),
    values=st.lists(_VALUES, min_size=4, max_size=4),
)
def test_requests_decode_to_what_went_in(messages, start, values):
    values = values[: len(messages)]
    extras = {index: {"fields": {"v": value}} for index, value in enumerate(values)}
    run = records(messages, start=start, extras=extras)
    batch = with_own_times(Batch([run] * 2, 1))
    protobuf, text = (b"".join(kind({}, {}, "").request(batch)) for kind in (Protobuf, Json))
    request = logs_service_pb2.ExportLogsServiceRequest.FromString(protobuf)
    decoded = [
        record for each in request.resource_logs for record in each.scope_logs[0].log_records
    ]
    assert [record.body.string_value for record in decoded] == messages * 2
    attributes = [otlp_attributes(record.attributes) for record in decoded]
    assert [each["offset"] for each in attributes] == run.offsets * 2
    assert json.dumps([each["v"] for each in attributes]) == json.dumps(values * 2)
    in_json = json.loads(text)["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    assert [record["body"]["stringValue"] for record in in_json] == messages * 2


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
def test_each_record_keeps_its_own_fields(stack, drive, encoding):
    url, behind = stack.enter_context(servers.collector())
    run = records(
        "abcd", extras=MIXED_EXTRAS | {3: {"trace_id": TRACE}}, job_id="01", task_name="t"
    )
    drive(f"otlp+{url}", format=encoding).send(run)
    found = [record for _, record in wait_for(lambda: otlp_records(behind))]
    names = "task_name", "job_id", "n", "flag", "s", "fields.job_id"
    assert [repr([otlp_attributes(r.attributes).get(name) for name in names]) for r in found] == [
        "['u', '01', 1, 1, 'x', None]",
        "['t', '01', None, None, None, '02']",
        "['v', '01', 2, True, 'y', None]",
        "['t', '01', None, None, None, None]",
    ]
    assert [record.trace_id.hex() for record in found] == ["", "", "", TRACE]


def test_what_otlp_cannot_hold_still_arrives(receiver, drive):
    deep = json.loads("[" * 100 + "]" * 100)
    fields = {"deep": deep, "huge": 2**64 - 1, "none": None, "": 1, "trace_id": "not one"}
    drive(f"otlp+{receiver.url}").send(records(["hi"], at=-5, extras={0: {"fields": fields}}))
    ((_, record),) = otlp_records(receiver)
    attributes = otlp_attributes(record.attributes)
    assert (record.time_unix_nano, record.trace_id) == (0, b"")
    assert (attributes["huge"], attributes["none"]) == (str(2**64 - 1), "null")
    assert str(attributes["deep"]).count("[") == 100


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
def test_partial_success_is_counted(receiver, drive, encoding):
    partial = {"rejected_log_records": 2, "error_message": "too old"}
    answers = {
        "protobuf": logs_service_pb2.ExportLogsServiceResponse(
            partial_success=partial
        ).SerializeToString(),
        "json": '{"partialSuccess":{"rejectedLogRecords":"2","errorMessage":"too old"}}',
    }
    receiver.respond = lambda request: (200, {}, answers[encoding])
    receipt = drive(f"otlp+{receiver.url}", format=encoding).send(records("abc"))
    assert receipt == Receipt(unnamed_refusals=2, unnamed_reason="too old")


def test_standard_variables(receiver, drive, monkeypatch):
    for name, value in {
        "EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/base/",
        "EXPORTER_OTLP_HEADERS": "x-key=general",
        "EXPORTER_OTLP_LOGS_HEADERS": "x-key=a%20b%2Cc,x-other=1",
        "EXPORTER_OTLP_COMPRESSION": "none",
        "RESOURCE_ATTRIBUTES": "service.name=loses,team=a%3Db",
        "SERVICE_NAME": "trainer",
    }.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    drive("otlp").send(records(["hi"]))
    (request,) = receiver.requests
    assert (request.path, request.headers["x-key"]) == ("/base/v1/logs", "a b,c")
    assert request.headers["Content-Encoding"] is None
    resource = otlp_attributes(otlp_records(receiver)[0][0].attributes)
    assert (resource["service.name"], resource["team"]) == ("trainer", "a=b")

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", f"{receiver.url}/as/it/is")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    drive("otlp", compress="gzip").send(records(["hi"]))
    request = receiver.requests[-1]
    assert (request.path, request.headers["Content-Type"]) == ("/as/it/is", "application/json")
    assert request.headers["Content-Encoding"] == "gzip"


def test_timeout_variable_is_in_milliseconds(receiver, drive, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "50")
    receiver.respond = lambda request: "hang"
    with pytest.raises(Outage, match=r"in 0\.05s"):
        drive(f"otlp+{receiver.url}").send(records(["hi"]))


def test_grpc_is_refused_only_where_it_describes_the_endpoint(receiver, drive, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(SettingsError, match="OTLP_PROTOCOL is 'grpc'; expected http/protobuf"):
        drive("otlp")
    assert drive(f"otlp+{receiver.url}").send(records(["hi"])) == Receipt()


def test_an_endpoint_is_used_as_it_is(receiver, drive):
    drive("otlp", endpoint=f"{receiver.url}/ingest/logs").send(records("a"))
    assert [each.path for each in receiver.requests] == ["/ingest/logs"]
