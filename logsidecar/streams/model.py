"""The small values by which streams are described and read."""

import bisect
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

# (offset, nanoseconds since the epoch): the bytes from this offset on were written about then.
Mark = tuple[int, int]
Intent = Literal["collapse", "truncate"]
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Chunk(NamedTuple):
    offset: int
    data: bytes
    marks: Sequence[Mark]  # ascending; the first is at or before `offset`


class Missing(NamedTuple):
    """The bytes from the offset asked for up to `end` no longer exist."""

    end: int
    reason: str


class Unavailable(Exception):
    """The bytes cannot be read just now."""


class Stale(Unavailable):
    """The disk no longer holds what the stream says it does. Its owner must look again."""

    def __init__(self, piece: "Piece | None" = None, damage: Exception | None = None) -> None:
        self.piece = piece  # None for the live file
        self.damage = damage


class FileId(NamedTuple):
    inode: int
    generation: int  # tells a reused inode; 0 where the filesystem has no way to


class Fingerprint(NamedTuple):
    """A checksum of a few of a stream's bytes, by which to recognise its live file."""

    start: int = 0
    length: int = 0
    crc: int = 0


class Layout(NamedTuple):
    """Where a stream's offsets lie in its live file.

    A writer without O_APPEND keeps its position when a cut or someone else shrinks the file,
    which leaves one run of NULs that nobody wrote. That gap is no part of the stream.
    """

    base: int = 0  # the offset of the file's first byte
    gap_at: int = 0
    gap_bytes: int = 0

    def position(self, offset: int) -> int:
        return offset - self.base + (self.gap_bytes if offset >= self.gap_at else 0)

    def end_for(self, size: int) -> int:
        return size + self.base - self.gap_bytes

    def from_offset(self, offset: int) -> "Layout":
        """The simplest layout that holds from `offset` on."""
        return Layout(self.base - self.gap_bytes) if offset >= self.gap_at else self


@dataclass(slots=True, eq=False)
class Segment:
    name: str  # relative to the state directory
    disk_bytes: int
    size: int  # of the original text in it
    created_ns: int
    saved_as: str | None = None  # its name in the database, once it is there
    pieces: list["Piece"] = field(default_factory=list)  # of the streams that are in memory


class Piece(NamedTuple):
    """A range of a stream that lies in a segment."""

    stream: str
    start: int
    end: int
    segment: str
    at: int  # where it starts in the segment's content


class Cursor(NamedTuple):
    """What a sink has acknowledged."""

    offset: int = 0
    context: Mapping[str, Any] | None = None  # None: work it out from the stream
    racy_cuts: int = 0  # of which the sink has been told
    waiting: bool = False  # the context holds something that time alone releases


def shared(markers: Mapping[str, str]) -> Mapping[str, str]:
    """One copy for the thousands of workers that run the same task."""
    return _from_items(tuple(markers.items()))


_from_items = lru_cache(maxsize=64)(dict[str, str])


def has_all(offset: int, told_cuts: int, waiting: bool, end: int, racy_cuts: int) -> bool:
    """Whether a cursor has nothing left to deliver. The database asks this too."""
    return offset >= end and told_cuts >= racy_cuts and not waiting


def marks_within(marks: Sequence[Mark], start: int, end: int) -> list[Mark]:
    """The mark in force at `start`, moved there, and those that follow before `end`."""
    first = max(bisect.bisect_right(marks, start, key=lambda mark: mark[0]) - 1, 0)
    last = bisect.bisect_left(marks, end, key=lambda mark: mark[0])
    return [(start, marks[first][1]), *marks[first + 1 : last]]


_last_id = 0


def new_id() -> str:
    """Sorts by age, so that a name's successive streams list in order, and is unique anywhere."""
    global _last_id
    noise = int.from_bytes(os.urandom(5)) >> 5
    _last_id = max(time.time_ns() // 1_000_000 << 36 | noise, _last_id + 1 + (noise >> 12))
    return f"{_last_id:020x}"


def made_ns(stream_id: str) -> int:
    """When `new_id` made it."""
    return (int(stream_id, 16) >> 36) * 1_000_000
