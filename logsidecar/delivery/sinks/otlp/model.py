"""Records as OTLP sees them: what protobuf and JSON have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import orjson

from logsidecar import __version__
from logsidecar.delivery.sink import Batch
from logsidecar.records import Records, record_ids

SEVERITIES = {"debug": 5, "info": 9, "warning": 13, "error": 17, "fatal": 21}
_CONVENTIONAL_NAMES = {
    "iostream": "log.iostream",
    "pid": "process.pid",
    "host": "host.name",
    "exc_text": "exception.stacktrace",
}
_PER_RECORD_NAMES = ("offset", "log.record.uid")
_TRACE_KEYS = ("trace_id", "traceId", "otelTraceID")
_SPAN_KEYS = ("span_id", "spanId", "otelSpanID")
_ID = re.compile("(?!0+$)[0-9a-fA-F]+")
SCOPE = {"name": "logsidecar", "version": __version__}
MAX_DEPTH = 8  # receivers limit nesting, and each level of a value is three of theirs
INT64 = range(-(2**63), 2**63)
_MAX_TIME_NS = 2**63 - 1

Attributes = dict[str, Any]


@dataclass
class Encoding(ABC):
    content_type: ClassVar[str]
    _resource: Mapping[str, str]
    _labels: Mapping[str, str]  # which the resource has already
    _root: str

    @abstractmethod
    def request(self, batch: Batch) -> Iterable[bytes]: ...

    def rejected(self, answer: bytes) -> tuple[int, str]:
        """How many records a successful answer turns down, and why."""
        try:
            partial = orjson.loads(answer)["partialSuccess"]
            return int(partial["rejectedLogRecords"]), str(partial.get("errorMessage", ""))
        except (ValueError, LookupError, TypeError):
            return 0, ""

    def _common_attributes(self, run: Records) -> Attributes:
        file = run.common["file"]
        known = {"log.file.name": file.rpartition("/")[2], "log.file.path": f"{self._root}/{file}"}
        known = known if run.sends("file") else {}
        common = run.sent_common
        known |= {k: v for k, v in common.items() if k != "file" and self._labels.get(k) != v}
        return {_free_name(key, ()): value for key, value in known.items()}


def own_attributes(common: Attributes, extra: Mapping[str, Any]) -> Attributes:
    """Of one record. What the sidecar knows of it may replace a common one; its fields may not."""
    own = {_free_name(key, ()): value for key, value in extra.items() if key != "fields"}
    taken = common | own
    for key, value in (extra.get("fields") or {}).items():
        if not (key in taken and taken[key] == value and type(taken[key]) is type(value)):
            name = _free_name(key, taken)
            taken[name] = own[name] = value
    return own


def trace_and_span(extra: Mapping[str, Any]) -> tuple[str, str]:
    """Each is empty unless it is valid."""
    values = {**(extra.get("fields") or {}), **extra}
    return _id(values, _TRACE_KEYS, 32), _id(values, _SPAN_KEYS, 16)


def own_count(run: Records) -> int:
    """How many of the offset and the id are sent. The id holds the stream and the offset."""
    return 0 if not run.sends("offset") else 2 if run.sends("stream") else 1


def rows(
    run: Records, stamps: Sequence[int]
) -> Iterator[tuple[int, str, int, str, str | None, Attributes | None]]:
    """Time, message, offset, id, level and extras. OTLP reads a time of 0 as unknown."""
    times_ns = [each if 0 <= each <= _MAX_TIME_NS else 0 for each in stamps]
    extras = map(run.extras.get, range(len(run)))
    ids = record_ids(run)
    return zip(times_ns, run.messages, run.offsets, ids, run.levels, extras, strict=True)


def _free_name(key: str, taken: Container[str]) -> str:
    name = _CONVENTIONAL_NAMES.get(key, key)
    while not name or name in _PER_RECORD_NAMES or name in taken:
        name = key = f"fields.{key}"
    return name


def _id(values: Mapping[str, Any], keys: Sequence[str], digits: int) -> str:
    value = next((values[key] for key in keys if key in values), None)
    is_valid = isinstance(value, str) and len(value) == digits and _ID.fullmatch(value)
    return str(value).lower() if is_valid else ""
