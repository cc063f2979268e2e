"""Records as an OTLP export request: what protobuf and JSON have in common.

Building a message for each record is too slow. So what records share is encoded once,
and a record is put together from encoded pieces.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import orjson

from logsidecar import __version__
from logsidecar.delivery.sinks.loki.columns import Column, extra_columns
from logsidecar.records.encoding import epoch_ns
from logsidecar.records.model import Records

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
SCOPE = {"name": "logsidecar", "version": __version__}
MAX_DEPTH = 8  # receivers limit nesting, and each level of a value is three of theirs
INT64 = range(-(2**63), 2**63)
_MAX_TIME_NS = 2**63 - 1


class Encoding(ABC):
    content_type: str

    def __init__(self, resource: Mapping[str, str], labels: Mapping[str, str], root: str) -> None:
        self._resource = resource
        self._labels = labels  # which the resource has already
        self._root = root
        self._shared_attribute = lru_cache(maxsize=256, typed=True)(self._attribute)

    @abstractmethod
    def request(self, runs: Sequence[Records], observed_ns: int) -> Iterable[bytes]: ...

    @abstractmethod
    def rejected(self, answer: bytes) -> tuple[int, str]:
        """How many records a successful answer turns down, and why."""

    @abstractmethod
    def _attribute(self, name: str, value: Any) -> bytes: ...

    @abstractmethod
    def _attributes(self, name: str, column: Column) -> list[bytes]:
        """What `_attribute` gives for each value, but faster."""

    @abstractmethod
    def _ending(self, level: str | None, trace_id: str, span_id: str) -> bytes:
        """What follows a record's attributes."""

    def _tails(self, run: Records) -> list[bytes]:
        """Of each record: the attributes but for its offset and id, then severity and trace."""
        file = run.common["file"]
        known = {
            "log.file.name": file.rpartition("/")[2],
            "log.file.path": f"{self._root}/{file}",
            **{k: v for k, v in run.common.items() if k != "file" and self._labels.get(k) != v},
        }
        common = {
            (name := _free_name(key, ())): self._shared_attribute(name, value)
            for key, value in known.items()
        }
        endings = {level: self._ending(level, "", "") for level in {*run.levels}}
        by_level = {level: b"".join([*common.values(), end]) for level, end in endings.items()}
        tails = list(map(by_level.__getitem__, run.levels))
        for indexes, columns in extra_columns(run):
            levels = map(run.levels.__getitem__, indexes)
            ends = map(endings.__getitem__, levels)
            if any(column.key in _TRACE_KEYS + _SPAN_KEYS for column in columns):
                traces = _ids(columns, _TRACE_KEYS, 32, len(indexes))
                spans = _ids(columns, _SPAN_KEYS, 16, len(indexes))
                ends = map(self._ending, levels, traces, spans)
            rows = zip(*self._attribute_columns(common, columns), ends, strict=False)
            for index, tail in zip(indexes, map(b"".join, rows), strict=True):
                tails[index] = tail
        return tails

    def _attribute_columns(
        self, common: dict[str, bytes], columns: list[Column]
    ) -> list[Iterable[bytes]]:
        same, varying = dict(common), []
        for column in columns:
            key, is_users, (first, *others), _ = column
            if not others and key in same and same[key] == self._attribute(key, first):
                continue
            name = _free_name(key, same if is_users else ())
            same[name] = b"" if others else self._attribute(name, first)
            if others:
                varying.append(self._attributes(name, column))
        return [repeat(b"".join(same.values())), *varying]


def unix_times_ns(run: Records) -> Sequence[int]:
    """A time that OTLP cannot hold becomes 0, which it reads as unknown."""
    times_ns = epoch_ns(run)
    if min(times_ns) < 0 or max(times_ns) > _MAX_TIME_NS:
        return [time_ns if 0 <= time_ns <= _MAX_TIME_NS else 0 for time_ns in times_ns]
    return times_ns


def _free_name(key: str, taken: Container[str]) -> str:
    name = _CONVENTIONAL_NAMES.get(key, key)
    while not name or name in _PER_RECORD_NAMES or name in taken:
        name = key = f"fields.{key}"
    return name


def _ids(columns: list[Column], keys: Sequence[str], digits: int, count: int) -> list[str]:
    """One for each record: empty unless it is valid."""
    values = next((column.values for column in columns if column.key in keys), [""])
    is_valid = re.compile(f"(?!0+$)[0-9a-fA-F]{{{digits}}}").fullmatch
    ids = [each.lower() if isinstance(each, str) and is_valid(each) else "" for each in values]
    return ids * count if len(ids) == 1 else ids


def rejected_in_json(answer: bytes) -> tuple[int, str]:
    try:
        partial = orjson.loads(answer)["partialSuccess"]
        return int(partial["rejectedLogRecords"]), str(partial.get("errorMessage", ""))
    except (ValueError, LookupError, TypeError):
        return 0, ""
