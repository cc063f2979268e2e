"""The segment files of a state directory: publishing, reading and deleting them."""

import contextlib
import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import quote

from logsidecar.streams import files
from logsidecar.streams.model import Chunk, Piece, Segment, Stream, Unavailable, new_id
from logsidecar.streams.segments import (
    FRAME_BYTES,
    SUFFIXES,
    DamagedSegment,
    Header,
    PieceHeader,
    read_frame,
    read_header,
)
from logsidecar.streams.state.catalog import Catalog, marks_within
from logsidecar.streams.state.database import DAMAGED

log = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")

ARCHIVE = "archive"
PARTIAL = "partial.tmp"
_CACHED_FRAMES = 8
_CACHED_HEADERS = 32
_MAX_SOURCE_CHARACTERS = 200  # a file's name has at most 255


def segment_name(pieces: Sequence[PieceHeader], compression: str) -> str:
    if len(pieces) > 1:
        return f"{ARCHIVE}/finished.{new_id()}{SUFFIXES[compression]}"
    piece = pieces[0]
    source = quote(os.fsencode(piece.file)).replace("/", "+")[-_MAX_SOURCE_CHARACTERS:]
    return (
        f"{ARCHIVE}/{source.lstrip('.')}.{piece.stream}.{piece.start:016d}{SUFFIXES[compression]}"
    )


def name_when_damaged(name: str) -> str:
    return f"{DAMAGED}/{os.path.basename(name)}"


class Archive:
    def __init__(self, state_dir: Path, catalog: Catalog) -> None:
        self.state_dir = state_dir
        self.before_delete: Callable[[], None] = lambda: None
        self._catalog = catalog
        self._headers: OrderedDict[Segment, Header] = OrderedDict()
        self._frames: OrderedDict[tuple[Segment, int], bytes] = OrderedDict()

    def open(self, name: str) -> IO[bytes]:
        """FileNotFoundError for anything but a regular file."""
        try:
            return os.fdopen(files.open_beneath(self.state_dir, name), "rb")
        except OSError as error:
            if files.is_absent(error):
                raise FileNotFoundError("it is not a regular file") from None
            raise

    def publish(self, name: str, parts: Sequence[bytes]) -> int:
        """Makes a segment durable and returns its allocated bytes. Runs off the event loop."""
        partial = self.state_dir / PARTIAL
        try:
            with partial.open("xb") as file:
                file.writelines(parts)
                file.flush()
                files.sync(file.fileno())
                disk_bytes = files.allocated(os.fstat(file.fileno()))
            # A crash before this leaves only the partial file; after it, a segment that the next
            # start indexes from its header.
            (self.state_dir / ARCHIVE).mkdir(exist_ok=True)
            os.replace(partial, self.state_dir / name)
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        files.sync_directory(self.state_dir / ARCHIVE)
        return disk_bytes

    def index(
        self, name: str, disk_bytes: int, pieces: Sequence[PieceHeader], created_ns: int = 0
    ) -> None:
        """Enters a published segment of streams that the catalog has."""
        catalog = self._catalog
        segment = Segment(name, disk_bytes, 0, created_ns or time.time_ns())
        entered, at = [], 0
        for header in pieces:
            stream = catalog.streams.get(header.stream)
            if stream and _lacks(stream, header):
                entered.append(Piece(stream, header.start, header.end, segment, at))
                segment.size += header.size
                catalog.totals.written_bytes += max(0, header.end - stream.end)
                # What is skipped counts as expired, until a segment turns up that holds it.
                catalog.totals.expired_bytes += max(header.start - stream.archived, 0)
                catalog.totals.expired_bytes -= header.size if header.start < stream.archived else 0
                stream.archived = max(stream.archived, header.end)
                stream.end = max(stream.end, header.end)
            at += header.size
        catalog.totals.archived_bytes += segment.size
        catalog.totals.compressed_bytes += disk_bytes
        catalog.add_segment(segment, entered)
        for piece in entered:
            catalog.drop_archived_marks(piece.stream)
            catalog.changed(piece.stream)

    def delete(self, segment: Segment, reason: str) -> int:
        """Returns how many of its bytes a sink still lacked."""
        self.before_delete()
        (self.state_dir / segment.name).unlink(missing_ok=True)
        return self._catalog.remove_segment(segment, reason)

    def read(self, piece: Piece, offset: int, size: int) -> Chunk | None:
        """At least one byte. None if damage was found, which changes the stream's pieces."""
        header = self.piece_header(piece)
        if header is None:
            return None
        index, skip = divmod(piece.at + offset - piece.start, FRAME_BYTES)
        frame = self._frame(piece.segment, index)
        if frame is None:
            return None
        data = frame[skip : skip + min(size, piece.end - offset)]
        return Chunk(offset, data, marks_within(header.marks, offset, offset + len(data)))

    def piece_header(self, piece: Piece) -> PieceHeader | None:
        header = self._header(piece.segment)
        pieces = header.pieces if header else ()
        return next((each for each in pieces if each.stream == piece.stream.id), None)

    def _header(self, segment: Segment) -> Header | None:
        if segment not in self._headers:
            try:
                with self.open(segment.name) as file:
                    header = read_header(file)
                named = {piece.stream: piece for piece in header.pieces}
                if not all(_holds(named.get(each.stream.id), each) for each in segment.pieces):
                    raise DamagedSegment("it is another segment than the one that was written")
            except (FileNotFoundError, DamagedSegment) as error:
                self.lose(segment, error)
                return None
            except OSError as error:
                raise Unavailable(f"cannot read {segment.name}: {error.strerror}") from error
            _remember(self._headers, segment, header, _CACHED_HEADERS)
        return self._headers[segment]

    def _frame(self, segment: Segment, index: int) -> bytes | None:
        if (segment, index) not in self._frames:
            try:
                with self.open(segment.name) as file:
                    frame = read_frame(file, self._headers[segment], index)
            except FileNotFoundError as error:
                self.lose(segment, error)
                return None
            except DamagedSegment as error:
                self._lose_frame(segment, index, error)
                return None
            except OSError as error:
                raise Unavailable(f"cannot read {segment.name}: {error.strerror}") from error
            _remember(self._frames, (segment, index), frame, _CACHED_FRAMES)
        return self._frames[segment, index]

    def lose(self, segment: Segment, error: Exception) -> None:
        deleted = isinstance(error, FileNotFoundError)
        if deleted:
            log.warning("segment %s was deleted by someone else", segment.name)
        else:
            self.set_aside(segment.name, error)
        reason = f"its archive segment was {'deleted' if deleted else 'damaged'}"
        self._catalog.totals.lost_bytes += self._catalog.remove_segment(segment, reason)

    def _lose_frame(self, segment: Segment, index: int, error: Exception) -> None:
        """The segment's other frames are still served, from where it is set aside."""
        catalog = self._catalog
        if not segment.name.startswith(DAMAGED):
            catalog.rename_segment(segment, self.set_aside(segment.name, error))
        for piece in list(segment.pieces):
            frame_start = piece.start + index * FRAME_BYTES - piece.at
            start, end = max(piece.start, frame_start), min(piece.end, frame_start + FRAME_BYTES)
            if start < end:
                reason = "its archive segment was damaged"
                catalog.totals.lost_bytes += catalog.remove_range(piece, start, end, reason)

    def set_aside(self, name: str, error: Exception) -> str:
        """Returns the segment's new name."""
        self._catalog.totals.damaged_segments += 1
        aside = name_when_damaged(name)
        with contextlib.suppress(OSError):
            (self.state_dir / DAMAGED).mkdir(exist_ok=True)
            os.replace(self.state_dir / name, self.state_dir / aside)
            name = aside
        log.warning(
            "a segment is damaged (%s); it is set aside as %s", error, self.state_dir / name
        )
        return name


def _holds(header: PieceHeader | None, piece: Piece) -> bool:
    return header is not None and header.start <= piece.start and piece.end <= header.end


def _lacks(stream: Stream, header: PieceHeader) -> bool:
    if header.start >= stream.archived:
        return True
    return not any(each.start < header.end and header.start < each.end for each in stream.pieces)


def _remember(cache: OrderedDict[K, V], key: K, value: V, most: int) -> None:
    cache[key] = value
    if len(cache) > most:
        cache.popitem(last=False)
