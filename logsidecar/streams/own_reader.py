"""The sidecar's reader of its own streams, and what it does when one proves stale."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from logsidecar.names import StreamName
from logsidecar.streams import archive, files, reader
from logsidecar.streams.hosts import host_at
from logsidecar.streams.model import Chunk, Missing, Piece, Stale, Unavailable
from logsidecar.streams.segments import DamagedSegment, Segments
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing.live import BEFORE_A_TRUNCATE, LiveFiles


@dataclass
class OwnReaders:
    _catalog: Catalog
    _live: LiveFiles
    _archive: archive.Archive

    def of(self, stream: Stream) -> reader.Reader:
        """It holds until the stream next changes, and raises Unavailable or Stale."""
        written_ns = stream.last_mark[1] or stream.mtime_ns  # a cut changes the second
        host = host_at(self._catalog.meta.get("hosts", []), written_ns)
        return _OwnReader(stream, host, self._live, self._archive.segments)

    def repair(self, stream: Stream, stale: Stale) -> None:
        """Makes the stream say what the disk holds, and books what is lost. Raises Unavailable."""
        if stale.piece and stale.damage:
            self._archive.lose(self._catalog.segments[stale.piece.segment], stale.damage)
            return
        try:
            self._live.repair(stream)
        except OSError as error:
            raise _unavailable(stream.path, error) from error


class _OwnReader(reader.Reader):
    def __init__(self, stream: Stream, host: str, live: LiveFiles, segments: Segments) -> None:
        super().__init__(StreamName(stream.id, stream.file, str(live.root), host), segments)
        self.end, self.finished, self.head = stream.end, stream.closed, bytes.fromhex(stream.head)
        self.written_ns = stream.last_mark[1] or stream.mtime_ns
        # Nobody looks at a file while it is being cut, so its silence says nothing.
        self.grew_at = math.inf if stream.frozen else stream.grew_at
        self._stream = stream
        self._live = live

    def pieces(self) -> Sequence[Piece]:
        return self._stream.pieces

    def live_start(self) -> tuple[int, Mapping[str, str] | None]:
        stream = self._stream
        return (stream.end, None) if stream.closed else (stream.archived, stream.markers)

    def read_some(self, offset: int, size: int) -> Chunk | Missing:
        stream = self._stream
        if offset < stream.archived or stream.closed:
            reason = stream.loss or "they had already left the archive"
            return self._read_archived(offset, size, reason)
        if offset >= stream.file_end:
            return Missing(stream.end, BEFORE_A_TRUNCATE)
        try:
            return self._live.read(stream, offset, min(offset + size, stream.file_end))
        except OSError as error:
            raise _unavailable(stream.path, error) from error

    def _unreadable(self, piece: Piece, error: Exception) -> Missing:
        if isinstance(error, FileNotFoundError | DamagedSegment):
            raise Stale(piece, error)
        raise Unavailable(f"cannot read {piece.segment}: {files.reason(error)}") from error


def _unavailable(path: str, error: OSError) -> Unavailable:
    if files.is_absent(error):
        return Unavailable()  # it has moved; discovery will tell where to
    return Unavailable(f"cannot read {path}: {error.strerror}")
