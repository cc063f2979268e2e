"""A stream, and the places where its bytes lie.

0 ──── segments ────▶ archived ──── live file ────▶ end
"""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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

    A writer without O_APPEND keeps its position through a cut that shrinks the file, which
    leaves one run of NULs that nobody wrote. That gap is no part of the stream.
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
    pieces: list["Piece"] = field(default_factory=list)  # of the streams that are in memory


class Piece(NamedTuple):
    stream: "Stream"
    start: int
    end: int
    segment: Segment
    at: int  # where it starts in the segment's content


class Cursor(NamedTuple):
    """What a sink has acknowledged."""

    offset: int = 0
    context: Mapping[str, Any] | None = None  # None: work it out from the stream
    racy_cuts: int = 0  # of which the sink has been told
    waiting: bool = False  # the context holds something that time alone releases


UNREAD = Cursor()


@dataclass(slots=True, eq=False)
class Stream:
    id: str
    file: str  # its first path, relative to DIR; records carry this
    path: str  # where it is now
    identity: FileId
    end: int = 0
    archived: int = 0
    freed: int = 0  # the live file no longer holds what lies before this
    layout: Layout = Layout()
    fingerprint: Fingerprint = Fingerprint()  # just before `end`
    seam: Fingerprint = Fingerprint()  # just after `archived`
    last_mark: Mark = (0, 0)
    mtime_ns: int = 0
    ctime_ns: int = 0  # which nobody can set back
    head: str = ""  # the first bytes, in hex
    markers: Mapping[str, str] = field(default_factory=lambda: NOTHING)  # in force at `archived`
    text: bool = True
    direct: bool = False  # made by exec or redirect
    written: bool = False  # since the sidecar first ran here
    appends: bool = True  # until a gap shows otherwise
    last_shift: int = 0  # how much the file last shrank, which is the least a gap can be
    intent: Intent | None = None  # a cut that may or may not be done
    cut_serial: int = 0  # raised before and after a cut that moves bytes, for outside readers
    racy_cuts: int = 0
    closed: bool = False  # it has no live file any more, and will not grow
    loss: str = ""  # why bytes last went missing

    # The rest is not in the stream's saved document.
    pieces: list[Piece] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    device: int = 0
    size: int = -1  # of the live file; -1 until it has been looked at
    disk_bytes: int = 0
    found_at: float = 0  # monotonic; 0 if it was there at the start
    grew_at: float = 0  # monotonic
    detached: bool = False  # gone from DIR, but still held open
    frozen: bool = False  # a cut is under way: nothing else may change the stream

    @property
    def uncut_bytes(self) -> int:
        return self.end - self.freed

    def cursor(self, sink: str) -> Cursor:
        return self.cursors.get(sink, UNREAD)


_last_id = 0


def new_id() -> str:
    """Sorts by age, so that a name's successive streams list in order, and is unique anywhere."""
    global _last_id
    noise = int.from_bytes(os.urandom(5)) >> 5
    _last_id = max(time.time_ns() // 1_000_000 << 36 | noise, _last_id + 1 + (noise >> 12))
    return f"{_last_id:020x}"
