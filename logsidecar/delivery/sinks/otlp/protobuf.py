"""OTLP's protobuf encoding."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs, ScopeLogs, SeverityNumber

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

_TIME_TAG = b"\x09"  # field 1, of eight bytes
_RESOURCE_LOGS_TAG = b"\x0a"  # field 1, with a length
_CHILD_TAG = b"\x12"  # field 2, with a length: both `scope_logs` and `log_records`


class Protobuf(Encoding):
    """Encoded fields of a message, one after another, are that message."""

    content_type = "application/x-protobuf"

    def request(self, runs: Sequence[Records], observed_ns: int) -> Iterator[bytes]:
        resource = ResourceLogs()
        for name, value in self._resource.items():
            resource.resource.attributes.add(key=name, value={"string_value": value})
        before = resource.SerializeToString()
        scope = ScopeLogs(scope=SCOPE).SerializeToString()  # type: ignore[arg-type]
        for run in filter(None, runs):
            scope_logs = scope + self._log_records(run, observed_ns)
            opening = before + _CHILD_TAG + _varint(len(scope_logs))
            yield _RESOURCE_LOGS_TAG + _varint(len(opening) + len(scope_logs)) + opening
            yield scope_logs

    def rejected(self, answer: bytes) -> tuple[int, str]:
        try:
            partial = ExportLogsServiceResponse.FromString(answer).partial_success
        except DecodeError:
            return rejected_in_json(answer)  # some receivers answer in JSON, whatever was sent
        return partial.rejected_log_records, partial.error_message

    def _attribute(self, name: str, value: Any) -> bytes:
        record = LogRecord()
        _set_value(record.attributes.add(key=name).value, value, MAX_DEPTH)
        return record.SerializeToString()

    def _attributes(self, name: str, column: Column) -> list[bytes]:
        record = LogRecord()
        value, encoded = record.attributes.add(key=name).value, []
        for each in column.values:
            if column.kind is str:
                value.string_value = each
            else:
                value.Clear()
                _set_value(value, each, MAX_DEPTH)
            encoded.append(record.SerializeToString())
        return encoded

    def _ending(self, level: str | None, trace_id: str, span_id: str) -> bytes:
        record = LogRecord(trace_id=bytes.fromhex(trace_id), span_id=bytes.fromhex(span_id))
        if level:
            record.severity_number = SeverityNumber.ValueType(SEVERITIES[level])
            record.severity_text = level
        return record.SerializeToString()

    def _log_records(self, run: Records, observed_ns: int) -> bytes:
        observed = LogRecord(observed_time_unix_nano=observed_ns).SerializeToString()
        # The offset is a varint, padded to seven bytes so that what precedes it never changes.
        before_offset = LogRecord()
        before_offset.attributes.add(key="offset").value.int_value = 1 << 48
        between = observed + _opening(before_offset, 7)
        pack = struct.Struct(f"<cQ{len(between)}sBB5s").pack
        uids, bodies = map(str.encode, record_ids(run)), map(str.encode, run.messages)
        pieces: list[bytes] = []
        for time_ns, offset, uid, body, tail in zip(
            unix_times_ns(run), run.offsets, uids, bodies, self._tails(run), strict=True
        ):
            low, middle = offset & 0x7F | 0x80, offset >> 7 & 0x7F | 0x80
            record = b"".join(
                (
                    pack(_TIME_TAG, time_ns, between, low, middle, _padded_varint(offset >> 14)),
                    _body_opening(len(body)),
                    body,
                    _uid_opening(len(uid)),
                    uid,
                    tail,
                )
            )
            pieces += (_record_opening(len(record)), record)
        return b"".join(pieces)


def _set_value(target: Any, value: Any, depth: int) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and value in INT64:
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


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*encoded, number))


@lru_cache(maxsize=64)
def _padded_varint(number: int) -> bytes:
    return _varint(number | 1 << 35)[:4] + bytes([number >> 28])


def _opening(record: LogRecord, last_bytes: int) -> bytes:
    """All of an encoded record but for the value that it ends in."""
    encoded = record.SerializeToString()
    return encoded[: len(encoded) - last_bytes]


@lru_cache(maxsize=1024)
def _body_opening(length: int) -> bytes:
    return _opening(LogRecord(body={"string_value": " " * length}), length)  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _uid_opening(length: int) -> bytes:
    record = LogRecord()
    record.attributes.add(key="log.record.uid").value.string_value = " " * length
    return _opening(record, length)


@lru_cache(maxsize=1024)
def _record_opening(length: int) -> bytes:
    return _CHILD_TAG + _varint(length)
