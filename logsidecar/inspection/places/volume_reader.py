"""A log on a volume: its archive, then its live file, which a sidecar may be cutting.

A sidecar saves `archived` before it frees any byte, and saves `intent` and a raised `cut_serial`
before it moves any. So bytes read from the live file are right if the saved stream says the same
after the read as before it. Otherwise they are read again.
"""

import copy
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from logsidecar.inspection.places.saved_state import SavedState
from logsidecar.names import StreamName
from logsidecar.records import RECORD_SPAN_BYTES
from logsidecar.streams import EXPIRED, Reader, Segments, Stream, files
from logsidecar.streams.model import Chunk, Fingerprint, Mark, Missing, Piece, marks_within
from logsidecar.streams.state import tables
from logsidecar.streams.state.lock import running_owner
from logsidecar.streams.tailing import content, padding, recovery
from logsidecar.units import NS_PER_S

T = TypeVar("T")

_MAX_OWN_MARKS = 64
_BUSY_NS = NS_PER_S
_WRITE_S = 0.02
_CUT_S = 10


class Home(Protocol):
    state: SavedState
    segments: Segments

    def update(self, reader: "VolumeReader") -> None:
        """Brings `reader.saved` up to what the sidecar has saved."""

    def descriptor(self, reader: "VolumeReader") -> int:
        """Raises OSError."""


class _Gone(Exception):
    """The live file no longer holds the stream."""


class VolumeReader(Reader):
    def __init__(self, home: Home, saved: Stream, root: str, *, seen: bool) -> None:
        super().__init__(StreamName(saved.id, saved.file, root), home.segments)
        self.saved = saved  # made up, if no sidecar has seen the file
        self.seen = seen
        self.end, self.written_ns = saved.end, saved.mtime_ns
        self.head = bytes.fromhex(saved.head)
        self.path = saved.path
        self.looked_at = (-1, 0)  # the live file's size and time stamp
        self.problem = ""  # why the live file cannot be read
        self._home = home
        self._pieces: tuple[int, list[Piece]] = (0, [])
        self._stuck_serial = -1
        self._fingerprint = Fingerprint()  # just before `end`
        self._marks: list[Mark] = []  # of what the sidecar has not seen
        self._text_ends: dict[int, padding.TextEnd] = {}  # by cut_serial, if it is presized

    @property
    def is_presized(self) -> bool:
        """It may then have grown, whatever its size and time stamp say."""
        return bool(self._text_ends)

    def pieces(self) -> Sequence[Piece]:
        if self._pieces[0] != self.saved.archived:
            found = self._home.state.read(tables.pieces_of, "stream", self.saved.id)
            self._pieces = self.saved.archived, found
        return self._pieces[1]

    def oldest(self) -> int:
        return self.end if self.saved.closed and not self.pieces() else super().oldest()

    def live_start(self) -> tuple[int, Mapping[str, str] | None]:
        return self.saved.archived, None if self.saved.closed else self.saved.markers

    def forget_file(self) -> None:
        self._fingerprint, self.looked_at, self._text_ends = Fingerprint(), (-1, 0), {}

    def give_up_file(self) -> None:
        if not self.saved.closed:
            self.saved = copy.copy(self.saved)
            self.saved.close("")

    def refresh(self) -> None:
        """Finds the present end."""
        try:
            end, status, self._fingerprint, head = self._steadily(self._measure)
        except _Gone:
            self.head = self.head or bytes.fromhex(self.saved.head)
            self.end = max(self.end, self.saved.end)
            self.written_ns = max(self.written_ns, self.saved.mtime_ns)
            self.finished = True
            if not self.seen:  # whatever the file holds from now on is another log
                self.give_up_file()
            return
        written_ns = files.modified_ns(status)
        if self.is_presized:  # a write to memory stamps no time
            seen_ns = time.time_ns() if self.grew_at and end > self.end else self.written_ns
            written_ns = max(written_ns, seen_ns, self.saved.last_mark[1])
        if end > self.end or not self.grew_at:
            # Only a first look has to trust the file's time stamp, which is another clock's.
            idle_ns = 0 if self.grew_at else max(time.time_ns() - written_ns, 0)
            self.grew_at = time.monotonic() - idle_ns / NS_PER_S
        if end > self.end:
            self._marks = [*self._marks[-_MAX_OWN_MARKS:], (self.end, written_ns)]
        self.end, self.finished = max(end, self.end), False
        self.head = head or bytes.fromhex(self.saved.head)
        self.written_ns = written_ns
        self.looked_at = status.st_size, status.st_mtime_ns

    def finish_line(self) -> None:
        """A reader can see half of a write, so a busy file is given a moment to end its line."""
        end = self.end
        if not (end and self.seekable and time.time_ns() - self.written_ns < _BUSY_NS):
            return
        last = self.read(end - 1, 1)
        if isinstance(last, Missing) or last.data == b"\n":
            return
        time.sleep(_WRITE_S)
        self.refresh()
        more = self.read(end, RECORD_SPAN_BYTES)
        if isinstance(more, Chunk) and b"\n" in more.data:
            self.end = end + more.data.index(b"\n") + 1

    def _measure(self, fd: int, stream: Stream) -> tuple[int, os.stat_result, Fingerprint, bytes]:
        status = os.fstat(fd)
        end = stream.layout.end_for(self._text_size(stream, fd, status))
        start = min(end, max(stream.archived, end - content.FINGERPRINT_BYTES))
        head = b"" if stream.archived else content.read_range(fd, stream.layout, 0, min(end, 4))
        return end, status, content.take_fingerprint(fd, stream.layout, start, end), head

    def read_some(self, offset: int, size: int) -> Chunk | Missing:
        def read(fd: int, stream: Stream) -> bytes:
            if offset < stream.archived:
                return b""
            return content.read_range(fd, stream.layout, offset, offset + size)

        if offset >= self.saved.archived:
            try:
                data = self._steadily(read)
            except _Gone:
                data = b""
            if data:
                return self._with_marks(offset, data)
            if offset >= self.saved.archived:
                reason = self.problem or self.saved.loss or "their file is gone or was truncated"
                return Missing(max(self.end, offset + size), reason)
        return self._read_archived(offset, size, EXPIRED)

    def _with_marks(self, offset: int, data: bytes) -> Chunk:
        end, saved = offset + len(data), self.saved
        marks = self._home.state.read(tables.marks, saved.id, offset, end) if self.seen else []
        if end > saved.end and self._marks:
            marks += marks_within(self._marks, max(offset, saved.end), end)
        fallback = [(offset, self.written_ns or time.time_ns())]
        return Chunk(offset, data, marks_within(marks or fallback, offset, end))

    def _unreadable(self, piece: Piece, error: Exception) -> Missing | None:
        is_gone = isinstance(error, FileNotFoundError)
        if is_gone and not self._home.state.keeps_listing(piece.segment):
            self._pieces = (0, [])
            return None
        return super()._unreadable(piece, error)

    def _steadily(self, action: Callable[[int, Stream], T]) -> T:
        """What `action` gives while no cut interferes. Raises _Gone."""
        while True:
            self._wait_for_cut()
            before = self.saved
            if before.closed:
                raise _Gone
            try:
                fd = self._home.descriptor(self)
                stream = self._settled(before, fd)
                result = action(fd, stream)
                # A writer may just have left a gap, or a cut whose sidecar is stopped have ended.
                if self._settled(before, fd).layout != stream.layout:
                    continue
                self.problem = "" if self._is_intact(fd, stream) else "their file was truncated"
            except FileNotFoundError:
                self.problem = "their live file is not here"
            except OSError as error:
                self.problem = f"cannot read their file as uid {os.geteuid()}: {error.strerror}"
            self._home.update(self)
            if _cuts(self.saved) == _cuts(before):
                if self.problem:
                    raise _Gone
                return result

    def _wait_for_cut(self) -> None:
        """Between a truncate and its last segment, only the sidecar knows where the file begins."""
        self._home.update(self)
        deadline = time.monotonic() + _CUT_S
        while self.saved.intent and self.saved.cut_serial != self._stuck_serial:
            if time.monotonic() > deadline or not running_owner(self._home.state.directory):
                self._stuck_serial = self.saved.cut_serial
            time.sleep(_WRITE_S / 4)
            self._home.update(self)

    def _settled(self, saved: Stream, fd: int) -> Stream:
        """The stream as the sidecar would see it, if it looked now."""
        stream = copy.copy(saved)
        if stream.intent:
            recovery.settle_intent(stream, fd)
        size = self._text_size(stream, fd, os.fstat(fd))
        if (layout := content.layout_with_gap(stream, fd, size)) != stream.layout:
            stream.skip_gap(layout)
        return stream

    def _text_size(self, stream: Stream, fd: int, status: os.stat_result) -> int:
        """The file's size without any padding."""
        if known := self._text_ends.get(stream.cut_serial):
            return known.find(stream, fd, status, thorough=False)
        self._text_ends.clear()
        if not (stream.presized or padding.is_padded(fd, status.st_size)):
            return status.st_size
        self._text_ends[stream.cut_serial] = first = padding.TextEnd()
        return first.find(stream, fd, status, thorough=True)

    def _is_intact(self, fd: int, stream: Stream) -> bool:
        layout = stream.layout
        known = [f for f in (stream.fingerprint, self._fingerprint) if f.start >= stream.archived]
        is_long_enough = layout.end_for(os.fstat(fd).st_size) >= stream.archived
        return is_long_enough and all(content.matches(fd, layout, each) for each in known)


def _cuts(stream: Stream) -> tuple[object, ...]:
    return stream.id, stream.archived, stream.cut_serial, stream.intent, stream.closed
