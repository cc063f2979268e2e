"""OTLP's JSON encoding."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sinks.common.bodies import json_array
from logsidecar.delivery.sinks.otlp import model
from logsidecar.records import Records, dumps


class Json(model.Encoding):
    content_type = "application/json"

    def request(self, batch: Batch) -> Iterator[bytes]:
        resource = {"attributes": _json_pairs(self._resource)}
        before = b'{"resourceLogs":[{"resource":%b,"scopeLogs":[{"scope":%b,"logRecords":'
        runs = (self._records(*each, batch.created_ns) for each in batch.stamped_runs())
        records = (dumps(list(run))[1:-1] for run in runs)
        return json_array(before % (dumps(resource), dumps(model.SCOPE)), records, b"}]}]}")

    def _records(
        self, run: Records, stamps: Sequence[int], observed_ns: int
    ) -> Iterator[dict[str, Any]]:
        common = self._common_attributes(run)
        shared, own_count = _json_pairs(common), model.own_count(run)
        for time_ns, message, offset, uid, level, extra in model.rows(run, stamps):
            times = {"timeUnixNano": str(time_ns), "observedTimeUnixNano": str(observed_ns)}
            record: dict[str, Any] = {**times, "body": {"stringValue": message}}
            attributes = shared
            if level:
                record["severityNumber"], record["severityText"] = model.SEVERITIES[level], level
            if extra:
                attributes = _json_pairs(common | model.own_attributes(common, extra))
                if any(ids := model.trace_and_span(extra)):
                    record["traceId"], record["spanId"] = ids
            own = [
                {"key": "offset", "value": {"intValue": str(offset)}},
                {"key": "log.record.uid", "value": {"stringValue": uid}},
            ]
            record["attributes"] = own[:own_count] + attributes
            yield record


def _json_pairs(values: Mapping[str, Any], depth: int = model.MAX_DEPTH) -> list[dict[str, Any]]:
    return [{"key": key, "value": _json_value(value, depth)} for key, value in values.items()]


def _json_value(value: Any, depth: int) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and value in model.INT64:
        return {"intValue": str(value)}
    if isinstance(value, float) and value - value == 0:  # finite
        return {"doubleValue": value}
    if isinstance(value, list) and depth:
        return {"arrayValue": {"values": [_json_value(item, depth - 1) for item in value]}}
    if isinstance(value, dict) and depth:
        return {"kvlistValue": {"values": _json_pairs(value, depth - 1)}}
    return {"stringValue": dumps(value).decode()}
