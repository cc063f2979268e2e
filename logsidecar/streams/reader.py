"""Reads a stream by offset, wherever its bytes lie."""

import bisect
import contextlib
from collections.abc import Mapping

from logsidecar import ray
from logsidecar.streams import files
from logsidecar.streams.archive import Archive
from logsidecar.streams.model import Chunk, Mark, Missing, Piece, Stream, Unavailable
from logsidecar.streams.tailing.live import LiveFiles
from logsidecar.units import MIB


class StreamReader:
    def __init__(self, live: LiveFiles, archive: Archive) -> None:
        self._live = live
        self._archive = archive

    def read(self, stream: Stream, offset: int, size: int) -> Chunk | Missing:
        """`size` bytes, or fewer if the stream ends or a missing range follows."""
        parts: list[bytes] = []
        marks: list[Mark] = []
        position = offset
        while position < min(offset + size, stream.end):
            found = self._read_some(stream, position, offset + size - position)
            if isinstance(found, Missing):
                if not parts:
                    return found
                break
            if found:
                parts.append(found.data)
                marks += found.marks
                position += len(found.data)
        return Chunk(offset, b"".join(parts), marks or [(offset, stream.last_mark[1])])

    def _read_some(self, stream: Stream, offset: int, size: int) -> Chunk | Missing | None:
        if offset >= stream.archived and not stream.closed:
            try:
                return self._live.read(stream, offset, min(offset + size, stream.end))
            except OSError as error:
                if files.is_absent(error):
                    raise Unavailable from error  # it has moved; discovery will tell where to
                raise Unavailable(f"cannot read {stream.path}: {error.strerror}") from error
        piece = _piece_from(stream, offset)
        if piece and piece.start <= offset:
            return self._archive.read(piece, offset, size)
        end = piece.start if piece else stream.end if stream.closed else stream.archived
        return Missing(end, stream.loss or "they had already left the archive")

    def oldest(self, stream: Stream) -> int:
        """The first offset that can still be read."""
        if stream.pieces:
            return stream.pieces[0].start
        return stream.end if stream.closed else stream.archived

    def time_ns_at(self, stream: Stream, offset: int) -> int:
        """About when the byte was written, or for a missing one, the next that is there."""
        with contextlib.suppress(Unavailable):
            found = self.read(stream, max(offset, self.oldest(stream)), 1)
            if isinstance(found, Chunk) and found.data:
                return found.marks[0][1]
        return stream.mtime_ns

    def markers_at(self, stream: Stream, offset: int) -> Mapping[str, str]:
        if not offset or ray.locate(f"{self._live.root}/{stream.file}") is None:
            return {}
        start, markers = stream.archived, stream.markers
        piece = _piece_from(stream, offset)
        if piece and (header := self._archive.piece_header(piece)):
            start, markers = piece.start, header.markers
        while start < offset:
            found = self.read(stream, start, min(MIB, offset - start))
            if isinstance(found, Missing) or not found.data:
                break
            markers = ray.markers_after(found.data, markers)
            start += found.data.rfind(b"\n") + 1 or len(found.data)
        return markers


def _piece_from(stream: Stream, offset: int) -> Piece | None:
    """The piece that holds the offset, or else the next one."""
    index = bisect.bisect_right(stream.pieces, offset, key=lambda piece: piece.end)
    return stream.pieces[index] if index < len(stream.pieces) else None
