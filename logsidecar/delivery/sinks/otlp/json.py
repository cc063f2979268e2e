"""OTLP's JSON encoding."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from logsidecar.delivery.sinks.common.http_client import json_array
from logsidecar.delivery.sinks.loki.columns import Column
from logsidecar.delivery.sinks.otlp.attributes import (
    INT64,
    MAX_DEPTH,
    SCOPE,
    SEVERITIES,
    Encoding,
    rejected_in_json,
    unix_times_ns,
)
from logsidecar.records.encoding import dumps, record_ids
from logsidecar.records.model import Records


class Json(Encoding):
    content_type = "application/json"

    def request(self, runs: Sequence[Records], observed_ns: int) -> Iterator[bytes]:
        resource = {"attributes": _json_pairs(self._resource, MAX_DEPTH)}
        before = b'{"resourceLogs":[{"resource":%b,"scopeLogs":[{"scope":%b,"logRecords":'
        records = (self._log_records(run, observed_ns) for run in runs if run)
        return json_array(before % (dumps(resource), dumps(SCOPE)), records, b"}]}]}")

    def rejected(self, answer: bytes) -> tuple[int, str]:
        return rejected_in_json(answer)

    def _attribute(self, name: str, value: Any) -> bytes:
        # The copy frees the large buffer that orjson leaves behind each result.
        return b",%b" % dumps({"key": name, "value": _json_value(value, MAX_DEPTH)})

    def _attributes(self, name: str, column: Column) -> list[bytes]:
        before = b',{"key":%b,"value":' % dumps(name)
        if column.kind is str:
            return [b'%b{"stringValue":%b}}' % (before, each) for each in _quoted(column.values)]
        return [b"%b%b}" % (before, dumps(_json_value(v, MAX_DEPTH))) for v in column.values]

    def _ending(self, level: str | None, trace_id: str, span_id: str) -> bytes:
        ending = "]"
        if level:
            ending += f',"severityNumber":{SEVERITIES[level]},"severityText":"{level}"'
        if trace_id or span_id:
            ending += f',"traceId":"{trace_id}","spanId":"{span_id}"'
        return ending.encode() + b"}"

    def _log_records(self, run: Records, observed_ns: int) -> bytes:
        template = (
            b'{"timeUnixNano":"%%d","observedTimeUnixNano":"%d","body":{"stringValue":%%b},'
            b'"attributes":[{"key":"offset","value":{"intValue":"%%d"}},'
            b'{"key":"log.record.uid","value":{"stringValue":"%%b"}}%%b' % observed_ns
        )
        bodies, uids = _quoted(run.messages), map(str.encode, record_ids(run))
        columns = zip(unix_times_ns(run), bodies, run.offsets, uids, self._tails(run), strict=True)
        return b",".join(map(template.__mod__, columns))


def _quoted(texts: Sequence[str]) -> list[bytes]:
    """Indented, an array has one string a line: a way to encode them all in one call."""
    return orjson.dumps(texts, option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")


def _json_pairs(values: Mapping[str, Any], depth: int) -> list[dict[str, Any]]:
    return [{"key": key, "value": _json_value(value, depth)} for key, value in values.items()]


def _json_value(value: Any, depth: int) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and value in INT64:
        return {"intValue": str(value)}
    if isinstance(value, float) and value - value == 0:  # finite
        return {"doubleValue": value}
    if isinstance(value, list) and depth:
        return {"arrayValue": {"values": [_json_value(item, depth - 1) for item in value]}}
    if isinstance(value, dict) and depth:
        return {"kvlistValue": {"values": _json_pairs(value, depth - 1)}}
    return {"stringValue": dumps(value).decode()}
