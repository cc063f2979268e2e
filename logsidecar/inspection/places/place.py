"""A stream as seen from outside: bytes by offset, wherever they are kept."""

import bisect
import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import IO, Any, NamedTuple

from logsidecar import ray
from logsidecar.globs import without_backup_number
from logsidecar.inspection.memmem import holds
from logsidecar.names import StreamName
from logsidecar.records.model import MAX_RECORD_BYTES
from logsidecar.streams.model import NOTHING, Chunk, Mark, Missing
from logsidecar.streams.segments import (
    FRAME_BYTES,
    DamagedSegment,
    Header,
    PieceHeader,
    read_frame,
    read_header,
)
from logsidecar.streams.state.catalog import marks_within
from logsidecar.units import MIB

# The most of a file that one record covers, with the colour codes that decoding takes out.
RECORD_SPAN_BYTES = 2 * MAX_RECORD_BYTES
EXPIRED = "they have left the archive"
_CACHED_FRAMES = 64
_CACHED_HEADERS = 64
_MARKER_HINTS = (b"_name:", b":job_id:")
_MARKERS_KEPT_EVERY = MIB
_offset = itemgetter(0)


class Part(NamedTuple):
    """A range of a stream that lies in a segment."""

    start: int
    end: int
    segment: str
    at: int  # where it starts in the segment's content


class Segments:
    """Reads parts. Raises OSError or DamagedSegment."""

    def __init__(self, open_segment: Callable[[str], IO[bytes]]) -> None:
        self._open = open_segment
        self._header = lru_cache(_CACHED_HEADERS)(self._read_header)
        self._frame = lru_cache(_CACHED_FRAMES)(self._read_frame)

    def read(self, stream: str, part: Part, offset: int, size: int) -> Chunk | Missing:
        piece, piece_at = self.piece(stream, part)
        at = part.at + offset - part.start
        index, skip = divmod(at, FRAME_BYTES)
        try:
            data = self._frame(part.segment, index)[skip : skip + min(size, part.end - offset)]
        except DamagedSegment as error:
            end = min(part.end, offset - skip + FRAME_BYTES)
            return Missing(end, f"{part.segment} is damaged: {error}")
        # Redaction changes lengths, so the header's offsets may not be the reader's.
        start = piece.start + at - piece_at
        marks = marks_within(piece.marks or [(start, 0)], start, start + len(data))
        return Chunk(offset, data, [(place - start + offset, time) for place, time in marks])

    def piece(self, stream: str, part: Part) -> tuple[PieceHeader, int]:
        """The part's entry in the header, and where that starts in the content."""
        header, starts = self._header(part.segment)
        pieces = header.pieces
        index = bisect.bisect_right(starts, part.at) - 1
        if index < 0 or pieces[index].stream != stream:
            raise DamagedSegment("it is another segment than the one that was written")
        return pieces[index], starts[index]

    def _read_header(self, name: str) -> tuple[Header, list[int]]:
        with self._open(name) as file:
            header = read_header(file)
        return header, piece_starts(header)

    def _read_frame(self, name: str, index: int) -> bytes:
        with self._open(name) as file:
            return read_frame(file, self._header(name)[0], index)


def piece_starts(header: Header) -> list[int]:
    starts, at = [], 0
    for piece in header.pieces:
        starts.append(at)
        at += piece.size
    return starts


class Log(ABC):
    def __init__(self, stream: StreamName, segments: Segments) -> None:
        self.stream = stream
        self.path = stream.file  # where its file is now
        self.end = 0
        self.head = b""  # the first bytes, which tell the encoding
        self.written_ns = 0  # when it last grew
        self.finished = False
        self.labels: Mapping[str, Any] = NOTHING
        self.pod = ""  # CLUSTER/POD, for a log in a bucket
        self.seen = True  # by a sidecar
        self._segments = segments
        self._known_markers: list[tuple[int, Mapping[str, str]]] = [(0, NOTHING)]

    @property
    def name(self) -> str:
        return f"{self.pod}/{self.stream.file}" if self.pod else self.stream.file

    @property
    def order(self) -> tuple[str, bool, int, str]:
        """By name, and a name's successive files from the oldest."""
        original = without_backup_number(self.name)
        backup = int(self.name[len(original) + 1 :] or 0)
        return original, not self.seen, -backup, self.stream.id

    @property
    def seekable(self) -> bool:
        """Whether lines and words can be found in its bytes without decoding them."""
        return not self.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))

    @property
    def has_markers(self) -> bool:
        return ray.has_control_lines(self.stream.path)

    @abstractmethod
    def parts(self) -> Sequence[Part]: ...

    @abstractmethod
    def oldest(self) -> int:
        """The first offset that can still be read."""

    @abstractmethod
    def read_some(self, offset: int, size: int) -> Chunk | Missing:
        """At least one byte, given an offset before `end`."""

    def finish_line(self) -> None:  # noqa: B027 - only a live file can have half a line
        """Moves `end` on to the end of a line that is being written."""

    def live_markers(self) -> tuple[int, Mapping[str, str]]:
        """An offset after the parts, and the markers in force there."""
        return 0, NOTHING

    def chunks(self, start: int, stop: int) -> Iterator[tuple[int, Chunk | Missing]]:
        while start < stop:
            found = self.read_some(start, min(FRAME_BYTES, stop - start))
            yield start, found
            start = found.end if isinstance(found, Missing) else start + len(found.data)

    def read(self, offset: int, size: int) -> Chunk | Missing:
        """`size` bytes, or fewer if the log ends or a missing range follows."""
        data: list[bytes] = []
        marks: list[Mark] = []
        for _, found in self.chunks(offset, min(offset + size, self.end)):
            if isinstance(found, Missing):
                if not data:
                    return found
                break
            data.append(found.data)
            marks += found.marks
        return Chunk(offset, b"".join(data), marks or [(offset, self.written_ns)])

    def part_from(self, offset: int) -> Part | None:
        """The part that holds the offset, or else the next one."""
        parts = self.parts()
        index = bisect.bisect_right(parts, offset, key=lambda part: part.end)
        return parts[index] if index < len(parts) else None

    def markers_at(self, offset: int) -> Mapping[str, str]:
        offset = min(offset, self.end)
        if not (offset and self.has_markers):
            return NOTHING
        passed = bisect.bisect_right(self._known_markers, offset, key=_offset)
        known = self._known_markers[passed - 1], self.live_markers(), self._part_markers(offset)
        start, markers = max((each for each in known if each[0] <= offset), key=_offset)
        while start < offset:
            found = self.read(start, min(FRAME_BYTES, offset - start))
            if isinstance(found, Missing):
                start = found.end
                continue
            if any(holds(found.data, hint) for hint in _MARKER_HINTS):
                markers = ray.markers_after(found.data, markers)
            before, start = start, start + (found.data.rfind(b"\n") + 1 or len(found.data))
            if before // _MARKERS_KEPT_EVERY < start // _MARKERS_KEPT_EVERY:
                bisect.insort(self._known_markers, (start, markers), key=_offset)
        return markers

    def _part_markers(self, offset: int) -> tuple[int, Mapping[str, str]]:
        part = self.part_from(offset)
        try:
            if part:
                return part.start, self._segments.piece(self.stream.id, part)[0].markers
        except (OSError, DamagedSegment):
            pass  # reading the part reports it
        return 0, NOTHING
