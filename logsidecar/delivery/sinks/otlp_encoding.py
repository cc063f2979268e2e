"""Records as an OTLP export request, in protobuf or JSON.

Building a message for each record is ten times too slow. So what records share is encoded once,
and a record is put together from encoded pieces.
"""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import orjson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs, ScopeLogs

from logsidecar import __version__
from logsidecar.delivery.sinks.http_client import json_array
from logsidecar.records.encoding import dumps, epoch_ns, record_ids
from logsidecar.records.model import Records

_SEVERITIES = {"debug": 5, "info": 9, "warning": 13, "error": 17, "fatal": 21}
_CONVENTIONAL_NAMES = {
    "iostream": "log.iostream",
    "pid": "process.pid",
    "host": "host.name",
    "exc_text": "exception.stacktrace",
}
_PER_RECORD_NAMES = ("offset", "log.record.uid")
_TRACE_IDS = {
    "trace": (("trace_id", "traceId", "otelTraceID"), re.compile("(?!0+$)[0-9a-fA-F]{32}")),
    "span": (("span_id", "spanId", "otelSpanID"), re.compile("(?!0+$)[0-9a-fA-F]{16}")),
}
_TRACE_KEYS = frozenset(key for keys, _ in _TRACE_IDS.values() for key in keys)
_SCOPE = {"name": "logsidecar", "version": __version__}
_MAX_DEPTH = 8  # receivers limit nesting, and each level of a value is three of theirs
_MAX_CACHED_CHARACTERS = 128
_INT64 = range(-(2**63), 2**63)
_MAX_TIME_NS = 2**63 - 1
_TIME_TAG = b"\x09"  # field 1, of eight bytes
_RESOURCE_LOGS_TAG = b"\x0a"  # field 1, with a length
_CHILD_TAG = b"\x12"  # field 2, with a length: both `scope_logs` and `log_records`


class Encoding(ABC):
    content_type: str

    def __init__(self, resource: Mapping[str, str], labels: Mapping[str, str], root: str) -> None:
        self._resource = resource
        self._labels = labels  # which the resource has already
        self._root = root
        self._cached_attribute = lru_cache(maxsize=1024, typed=True)(self._attribute)

    @abstractmethod
    def request(self, runs: Sequence[Records], observed_ns: int) -> Iterable[bytes]: ...

    @abstractmethod
    def rejected(self, answer: bytes) -> tuple[int, str]:
        """How many records a successful answer turns down, and why."""

    @abstractmethod
    def _attribute(self, name: str, value: Any) -> bytes: ...

    @abstractmethod
    def _tail(self, attributes: Iterable[bytes], level: str | None, ids: dict[str, str]) -> bytes:
        """The end of a record: its attributes, severity and trace."""

    def _tails(self, run: Records) -> list[bytes]:
        file = run.common["file"]
        known = {k: v for k, v in run.common.items() if k != "file" and self._labels.get(k) != v}
        common = {
            "log.file.name": self._attribute("log.file.name", file.rpartition("/")[2]),
            "log.file.path": self._attribute("log.file.path", f"{self._root}/{file}"),
        }
        self._add(common, known, replacing=True)
        by_level = {level: self._tail(common.values(), level, {}) for level in {*run.levels}}
        tails = list(map(by_level.__getitem__, run.levels))
        for index, extra in run.extras.items():
            attributes, fields = common.copy(), extra.get("fields") or {}
            self._add(attributes, {k: v for k, v in extra.items() if k != "fields"}, replacing=True)
            self._add(attributes, fields, replacing=False)
            tails[index] = self._tail(attributes.values(), run.levels[index], _ids(extra, fields))
        return tails

    def _add(self, attributes: dict[str, bytes], more: Mapping[str, Any], replacing: bool) -> None:
        for key, value in more.items():
            name = _CONVENTIONAL_NAMES.get(key, key)
            while not name or name in _PER_RECORD_NAMES or (not replacing and name in attributes):
                name = key = f"fields.{key}"
            recurs = isinstance(value, int) or (
                isinstance(value, str) and len(name) + len(value) < _MAX_CACHED_CHARACTERS
            )
            attributes[name] = (self._cached_attribute if recurs else self._attribute)(name, value)


class Protobuf(Encoding):
    """Encoded fields of a message, one after another, are that message."""

    content_type = "application/x-protobuf"

    def request(self, runs: Sequence[Records], observed_ns: int) -> Iterator[bytes]:
        resource = ResourceLogs()
        for name, value in self._resource.items():
            resource.resource.attributes.add(key=name, value={"string_value": value})
        before = resource.SerializeToString()
        scope = ScopeLogs(scope=_SCOPE).SerializeToString()  # type: ignore[arg-type]
        for run in filter(None, runs):
            scope_logs = scope + self._log_records(run, observed_ns)
            opening = before + _CHILD_TAG + _varint(len(scope_logs))
            yield _RESOURCE_LOGS_TAG + _varint(len(opening) + len(scope_logs)) + opening
            yield scope_logs

    def rejected(self, answer: bytes) -> tuple[int, str]:
        try:
            partial = ExportLogsServiceResponse.FromString(answer).partial_success
        except DecodeError:
            return _rejected_in_json(answer)  # some receivers answer in JSON, whatever was sent
        return partial.rejected_log_records, partial.error_message

    def _attribute(self, name: str, value: Any) -> bytes:
        record = LogRecord()
        _set_value(record.attributes.add(key=name).value, value, _MAX_DEPTH)
        return record.SerializeToString()

    def _tail(self, attributes: Iterable[bytes], level: str | None, ids: dict[str, str]) -> bytes:
        tail = b"".join(attributes) + _protobuf_severity(level)
        if ids:
            trace, span = (bytes.fromhex(ids.get(kind, "")) for kind in _TRACE_IDS)
            tail += LogRecord(trace_id=trace, span_id=span).SerializeToString()
        return tail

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
            _times_ns(run), run.offsets, uids, bodies, self._tails(run), strict=True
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


class Json(Encoding):
    content_type = "application/json"

    def request(self, runs: Sequence[Records], observed_ns: int) -> Iterator[bytes]:
        resource = {"attributes": _json_pairs(self._resource, _MAX_DEPTH)}
        before = b'{"resourceLogs":[{"resource":%b,"scopeLogs":[{"scope":%b,"logRecords":'
        records = (self._log_records(run, observed_ns) for run in runs if run)
        return json_array(before % (dumps(resource), dumps(_SCOPE)), records, b"}]}]}")

    def rejected(self, answer: bytes) -> tuple[int, str]:
        return _rejected_in_json(answer)

    def _attribute(self, name: str, value: Any) -> bytes:
        # The copy frees the large buffer that orjson leaves behind each result.
        return b",%b" % dumps({"key": name, "value": _json_value(value, _MAX_DEPTH)})

    def _tail(self, attributes: Iterable[bytes], level: str | None, ids: dict[str, str]) -> bytes:
        rest = "".join(f',"{kind}Id":"{value.lower()}"' for kind, value in ids.items())
        if level:
            rest += f',"severityNumber":{_SEVERITIES[level]},"severityText":"{level}"'
        return b"%b]%b}" % (b"".join(attributes), rest.encode())

    def _log_records(self, run: Records, observed_ns: int) -> bytes:
        template = (
            b'{"timeUnixNano":"%%d","observedTimeUnixNano":"%d","body":{"stringValue":%%b},'
            b'"attributes":[{"key":"offset","value":{"intValue":"%%d"}},'
            b'{"key":"log.record.uid","value":{"stringValue":"%%b"}}%%b' % observed_ns
        )
        # Indented, the array has one string a line: a way to encode them all in one call.
        bodies = orjson.dumps(run.messages, option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")
        uids = map(str.encode, record_ids(run))
        columns = zip(_times_ns(run), bodies, run.offsets, uids, self._tails(run), strict=True)
        return b",".join(map(template.__mod__, columns))


def _times_ns(run: Records) -> Sequence[int]:
    """A time that OTLP cannot hold becomes 0, which it reads as unknown."""
    times_ns = epoch_ns(run)
    if min(times_ns) < 0 or max(times_ns) > _MAX_TIME_NS:
        return [time_ns if 0 <= time_ns <= _MAX_TIME_NS else 0 for time_ns in times_ns]
    return times_ns


def _ids(extra: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, str]:
    if _TRACE_KEYS.isdisjoint(fields) and _TRACE_KEYS.isdisjoint(extra):
        return {}
    return {
        kind: value
        for kind, (keys, pattern) in _TRACE_IDS.items()
        for key in keys
        if isinstance(value := extra.get(key) or fields.get(key), str) and pattern.fullmatch(value)
    }


def _rejected_in_json(answer: bytes) -> tuple[int, str]:
    try:
        partial = orjson.loads(answer)["partialSuccess"]
        return int(partial["rejectedLogRecords"]), str(partial.get("errorMessage", ""))
    except (ValueError, LookupError, TypeError):
        return 0, ""


def _json_pairs(values: Mapping[str, Any], depth: int) -> list[dict[str, Any]]:
    return [{"key": key, "value": _json_value(value, depth)} for key, value in values.items()]


def _json_value(value: Any, depth: int) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and value in _INT64:
        return {"intValue": str(value)}
    if isinstance(value, float) and value - value == 0:  # finite
        return {"doubleValue": value}
    if isinstance(value, list) and depth:
        return {"arrayValue": {"values": [_json_value(item, depth - 1) for item in value]}}
    if isinstance(value, dict) and depth:
        return {"kvlistValue": {"values": _json_pairs(value, depth - 1)}}
    return {"stringValue": dumps(value).decode()}


def _set_value(target: Any, value: Any, depth: int) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and value in _INT64:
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


@lru_cache
def _protobuf_severity(level: str | None) -> bytes:
    record = LogRecord()
    if level:
        record.severity_number, record.severity_text = _SEVERITIES[level], level  # type: ignore[assignment]
    return record.SerializeToString()
