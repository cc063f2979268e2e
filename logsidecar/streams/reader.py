"""Reads one stream by offset, wherever its bytes lie. Reading changes nothing.

The sidecar, a volume that is seen from outside and a bucket each have a subclass. It says where
the pieces are, and reads what no piece holds.
"""

import bisect
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from logsidecar import ray
from logsidecar.boms import utf16_encoding
from logsidecar.globs import split_backup_number
from logsidecar.names import StreamName
from logsidecar.signatures import is_compressed
from logsidecar.streams import files
from logsidecar.streams.model import NOTHING, Chunk, Mark, Missing, Piece, Unavailable
from logsidecar.streams.segments import FRAME_BYTES, DamagedFrame, DamagedSegment, Segments
from logsidecar.units import MIB

EXPIRED = "they have left the archive"
_MARKERS_KEPT_EVERY = MIB
_offset = itemgetter(0)


class Reader(ABC):
    end = 0
    head = b""  # the first bytes, which tell the encoding
    written_ns = 0  # when it last grew
    grew_at = 0.0  # the same by the monotonic clock, which alone measures silence
    finished = False
    seen = True  # by a sidecar
    pod = ""  # CLUSTER/POD, for a stream in a bucket
    labels: Mapping[str, Any] = NOTHING

    def __init__(self, stream: StreamName, segments: Segments) -> None:
        self.stream = stream
        self.path = stream.file  # where its file is now
        self._segments = segments
        self._known_markers: list[tuple[int, Mapping[str, str]]] = [(0, NOTHING)]

    @property
    def name(self) -> str:
        return f"{self.pod}/{self.stream.file}" if self.pod else self.stream.file

    @property
    def order(self) -> tuple[str, bool, int, str]:
        """By name, and a name's successive files from the oldest."""
        original, backup = split_backup_number(self.name)
        return original, not self.seen, -backup, self.stream.id

    @property
    def seekable(self) -> bool:
        """Whether lines and words can be found in its bytes without decoding them."""
        return not (utf16_encoding(self.head) or is_compressed(self.head))

    @abstractmethod
    def pieces(self) -> Sequence[Piece]: ...

    @abstractmethod
    def read_some(self, offset: int, size: int) -> Chunk | Missing:
        """At least one byte, given an offset before `end`."""

    def live_start(self) -> tuple[int, Mapping[str, str] | None]:
        """Where the live file takes over from the pieces, and the markers in force there."""
        return self.end, None

    def finish_line(self) -> None:  # noqa: B027 - only a live file can have half a line
        """Moves `end` on to the end of a line that is being written."""

    def oldest(self) -> int:
        """The first offset that can still be read."""
        return pieces[0].start if (pieces := self.pieces()) else self.live_start()[0]

    def chunks(self, start: int, stop: int) -> Iterator[tuple[int, Chunk | Missing]]:
        while start < stop:
            found = self.read_some(start, min(FRAME_BYTES, stop - start))
            yield start, found
            start = found.end if isinstance(found, Missing) else start + len(found.data)

    def read(self, offset: int, size: int) -> Chunk | Missing:
        """`size` bytes, or fewer if the stream ends or a missing range follows."""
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

    def time_ns_at(self, offset: int) -> int:
        """About when the byte was written, or for an expired one, the oldest that is there."""
        with contextlib.suppress(Unavailable):
            if isinstance(found := self.read(max(offset, self.oldest()), 1), Chunk):
                return found.marks[0][1]
        return self.written_ns

    def markers_at(self, offset: int) -> Mapping[str, str]:
        offset = min(offset, self.end)
        if not (offset and ray.has_markers(self.stream.first_path)):
            return NOTHING
        passed = bisect.bisect_right(self._known_markers, offset, key=_offset)
        known = [self._known_markers[passed - 1]]
        live_at, live_markers = self.live_start()
        if live_markers is not None:
            known.append((live_at, live_markers))
        if piece := self._piece_from(offset):
            with contextlib.suppress(OSError, DamagedSegment):  # reading the piece reports it
                known.append((piece.start, self._segments.header_of(piece)[0].markers))
        start, markers = max((each for each in known if each[0] <= offset), key=_offset)
        while start < offset:
            found = self.read(start, min(FRAME_BYTES, offset - start))
            if isinstance(found, Missing):
                start = found.end
                continue
            markers = ray.markers_after(found.data, markers)
            before, start = start, start + (found.data.rfind(b"\n") + 1 or len(found.data))
            if before // _MARKERS_KEPT_EVERY < start // _MARKERS_KEPT_EVERY:
                bisect.insort(self._known_markers, (start, markers), key=_offset)
        return markers

    def _piece_from(self, offset: int) -> Piece | None:
        """The piece that holds the offset, or else the next one."""
        pieces = self.pieces()
        index = bisect.bisect_right(pieces, offset, key=lambda piece: piece.end)
        return pieces[index] if index < len(pieces) else None

    def _read_archived(self, offset: int, size: int, why_missing: str) -> Chunk | Missing:
        piece = self._piece_from(offset)
        if piece is None or offset < piece.start:
            return Missing(piece.start if piece else self.live_start()[0], why_missing)
        try:
            return self._segments.read(piece, offset, size)
        except (OSError, DamagedSegment) as error:
            return self._unreadable(piece, error) or self._read_archived(offset, size, why_missing)

    def _unreadable(self, piece: Piece, error: Exception) -> Missing | None:
        """None if the pieces have changed since, so that it is worth another try."""
        if isinstance(error, DamagedFrame):
            return Missing(error.range_in(piece).stop, f"{piece.segment} is damaged: {error}")
        return Missing(piece.end, f"cannot read {piece.segment}: {files.reason(error)}")
