"""OTLP's protobuf encoding."""

from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as service
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, SeverityNumber

from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sinks.otlp import model
from logsidecar.records import Records, dumps


class Protobuf(model.Encoding):
    content_type = "application/x-protobuf"

    def request(self, batch: Batch) -> Iterator[bytes]:
        """Encoded requests, one after another, are one request."""
        for run, stamps in batch.stamped_runs():
            request = service.ExportLogsServiceRequest()
            resource_logs = request.resource_logs.add()
            _add_attributes(resource_logs.resource, dict(self._resource))
            scope_logs = resource_logs.scope_logs.add(scope=model.SCOPE)
            self._add_records(scope_logs, run, stamps, batch.created_ns)
            yield request.SerializeToString()

    def rejected(self, answer: bytes) -> tuple[int, str]:
        try:
            partial = service.ExportLogsServiceResponse.FromString(answer).partial_success
        except DecodeError:
            return super().rejected(answer)  # some receivers answer in JSON, whatever was sent
        return partial.rejected_log_records, partial.error_message

    def _add_records(
        self, scope_logs: Any, run: Records, stamps: Sequence[int], observed_ns: int
    ) -> None:
        common, add = self._common_attributes(run), scope_logs.log_records.add
        templates = {level: _template(common, level, observed_ns) for level in set(run.levels)}
        own_count = model.own_count(run)
        for time_ns, message, offset, uid, level, extra in model.rows(run, stamps):
            record, template, own = add(), templates[level], {}
            if extra:
                own = model.own_attributes(common, extra)
                if not own.keys().isdisjoint(common):
                    template, own = _template(common | own, level, observed_ns), {}
            record.MergeFromString(template)
            record.time_unix_nano, record.body.string_value = time_ns, message
            attributes = record.attributes
            attributes[0].value.int_value, attributes[1].value.string_value = offset, uid
            if own_count < 2:
                del attributes[own_count:2]
            if extra:
                _add_attributes(record, own)
                record.trace_id, record.span_id = map(bytes.fromhex, model.trace_and_span(extra))


def _template(attributes: model.Attributes, level: str | None, observed_ns: int) -> bytes:
    """Copying a record is several times as fast as building one."""
    record = LogRecord(observed_time_unix_nano=observed_ns)
    _add_attributes(record, {"offset": 0, "log.record.uid": "", **attributes})
    if level:
        record.severity_number = SeverityNumber.ValueType(model.SEVERITIES[level])
        record.severity_text = level
    return record.SerializeToString()


def _add_attributes(target: Any, attributes: model.Attributes) -> None:
    for name, value in attributes.items():
        _set_value(target.attributes.add(key=name).value, value, model.MAX_DEPTH)


def _set_value(target: Any, value: Any, depth: int) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and value in model.INT64:
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, list) and depth:
        target.array_value.SetInParent()
        for item in value:
            _set_value(target.array_value.values.add(), item, depth - 1)
    elif isinstance(value, dict) and depth:
        target.kvlist_value.SetInParent()
        for key, item in value.items():
            _set_value(target.kvlist_value.values.add(key=key).value, item, depth - 1)
    else:
        target.string_value = dumps(value).decode()
