"""What goes into decoding and what comes out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logsidecar.records.patterns import UserPattern
from logsidecar.units import KIB

# Given this many bytes, decoding always consumes some.
CHUNK_BYTES = 256 * KIB
# Bounds the memory that a chunk of very short lines takes.
CHUNK_RECORDS = 4096
# Of the file's bytes. A bad byte becomes three, which still stays below Loki's 256 KB.
MAX_RECORD_BYTES = 64 * KIB
# The most of a file that one record covers, with the colour codes that decoding takes out.
RECORD_SPAN_BYTES = 2 * MAX_RECORD_BYTES

# All that decoding remembers between chunks. It is JSON, small, and never changed in place.
Context = Mapping[str, Any]
Marks = Sequence[tuple[int, int]]  # offsets, each with the time at which it was written
Parse = str | UserPattern


class Timing(NamedTuple):
    """All that decoding knows of clocks, so that a replay gives the same records."""

    now_ns: int
    silent_s: float  # since the stream last grew; 0 if more bytes follow the chunk
    held_s: float  # since decoding first left the chunk's first byte unconsumed
    final: bool  # nothing follows the chunk: hold nothing back


class Part(NamedTuple):
    """Which piece of an oversized record this is."""

    number: int  # from 1
    continued: bool


@dataclass(slots=True)
class Records:
    """Consecutive records of one stream, by column, because work per line is what costs."""

    common: Mapping[str, Any]  # file, stream, labels and whatever else they all share
    offsets: list[int]
    messages: list[str]
    times: list[str]  # RFC 3339 in UTC, all of one width, so they sort as text
    levels: list[str | None]
    extras: dict[int, dict[str, Any]] = field(default_factory=dict)  # by index; wins over `common`
    # What OMIT names. Of these, the file, stream and offset are still here for the sidecar's use.
    omitted: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.offsets)

    def slice(self, start: int, stop: int) -> "Records":
        extras = self.extras
        indexes = range(start, min(stop, len(self))) if extras else ()
        own = {index - start: extras[index] for index in indexes if index in extras}
        part = slice(start, stop)
        columns = self.offsets[part], self.messages[part], self.times[part], self.levels[part]
        return Records(self.common, *columns, own, self.omitted)

    def sends(self, name: str) -> bool:
        return self.omitted.isdisjoint((name, "*"))

    @property
    def sent_common(self) -> Mapping[str, Any]:
        if not self.omitted:
            return self.common
        return {name: value for name, value in self.common.items() if self.sends(name)}

    def rows(self) -> Iterator[dict[str, Any]]:
        """Each record as users see it. Several times slower than `ndjson`."""
        return self._rows(self.common, has_offset=True)

    def sent_rows(self) -> Iterator[dict[str, Any]]:
        return self._rows(self.sent_common, has_offset=self.sends("offset"))

    def _rows(self, common: Mapping[str, Any], *, has_offset: bool) -> Iterator[dict[str, Any]]:
        for index, level in enumerate(self.levels):
            row: dict[str, Any] = {"time": self.times[index]}
            if level:
                row["level"] = level
            row["message"] = self.messages[index]
            if has_offset:
                row["offset"] = self.offsets[index]
            row.update(common)
            row.update(self.extras.get(index, ()))
            yield row


@dataclass(slots=True)
class Decoded:
    records: Sequence[Records]
    end: int  # where the next chunk starts; what lies after it is offered again
    context: Context
    wake_after_s: float | None = None  # decode again this soon, even without new bytes
    filtered_records: int = 0
    filtered_bytes: int = 0
