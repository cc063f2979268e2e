"""The segment files of a state directory: publishing, reading and deleting them."""

import contextlib
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote

from logsidecar.streams import files
from logsidecar.streams.format import ARCHIVE, DAMAGED, PARTIAL, PieceHeader
from logsidecar.streams.model import Piece, Segment, new_id
from logsidecar.streams.segments import SUFFIXES, DamagedFrame, Segments
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.stream import Stream

log = logging.getLogger(__name__)

_CACHED_FRAMES, _CACHED_PIECES = 8, 4000
_MAX_PATH_CHARACTERS = 200  # a file's name has at most 255


def segment_name(pieces: Sequence[PieceHeader], compression: str) -> str:
    if len(pieces) > 1:
        return f"{ARCHIVE}/finished.{new_id()}{SUFFIXES[compression]}"
    piece = pieces[0]
    path = quote(os.fsencode(piece.file)).replace("/", "+")[-_MAX_PATH_CHARACTERS:].lstrip(".")
    return f"{ARCHIVE}/{path}.{piece.stream}.{piece.start:016d}{SUFFIXES[compression]}"


def file_in_name(name: str) -> str | None:
    """The path that a segment is named for, or the end of a long one. None if it is shared."""
    path, *rest = os.path.basename(name).rsplit(".", 3)
    return unquote(path.replace("+", "/")) if len(rest) == 3 else None


def segment_names(state_dir: Path) -> list[str]:
    found = (state_dir / ARCHIVE).glob("*")
    return sorted(f"{ARCHIVE}/{path.name}" for path in found if path.suffix in SUFFIXES.values())


def name_when_damaged(name: str) -> str:
    return f"{DAMAGED}/{os.path.basename(name)}"


class Archive:
    def __init__(self, state_dir: Path, catalog: Catalog) -> None:
        self.state_dir = state_dir
        self.segments = Segments(self.open, _CACHED_FRAMES, _CACHED_PIECES)
        self._catalog = catalog
        self._publishing = threading.Lock()  # there is one partial file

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
        with self._publishing:
            return self._publish(name, parts)

    def _publish(self, name: str, parts: Sequence[bytes]) -> int:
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
        self, name: str, disk_bytes: int, headers: Sequence[PieceHeader], created_ns: int
    ) -> None:
        """Enters a published segment of streams that the catalog has."""
        pieces, at = [], 0
        for header in headers:
            stream = self._catalog.streams.get(header.stream)
            if stream and _is_new_to(stream, header):
                pieces.append(Piece(stream.id, header.start, header.end, name, at))
            at += header.size
        self._catalog.add_segment(Segment(name, disk_bytes, 0, created_ns), pieces)

    def delete(self, segment: Segment, reason: str) -> None:
        (self.state_dir / segment.name).unlink(missing_ok=True)
        self._catalog.remove_segment(segment, reason, dropped=True)

    def lose(self, segment: Segment, error: Exception) -> None:
        """Of a segment with a damaged frame, the rest is served from where it is set aside."""
        catalog, reason = self._catalog, "its archive segment was damaged"
        if isinstance(error, FileNotFoundError):
            log.warning("segment %s has been deleted", segment.name)
            catalog.remove_segment(segment, "its archive segment was deleted")
        elif isinstance(error, DamagedFrame):
            if not segment.name.startswith(DAMAGED):
                catalog.rename_segment(segment, self.set_aside(segment.name, error))
            for piece in list(segment.pieces):
                if gone := error.range_in(piece):
                    catalog.remove_range(piece, gone, reason)
        else:
            self.set_aside(segment.name, error)
            catalog.remove_segment(segment, reason)

    def set_aside(self, name: str, error: Exception) -> str:
        """Returns the segment's new name."""
        self._catalog.totals.damaged_segments += 1
        aside = name_when_damaged(name)
        with contextlib.suppress(OSError):
            (self.state_dir / DAMAGED).mkdir(exist_ok=True)
            os.replace(self.state_dir / name, self.state_dir / aside)
            name = aside
        log.warning(f"a segment is damaged ({error}); it is set aside as {self.state_dir / name}")
        return name


def _is_new_to(stream: Stream, header: PieceHeader) -> bool:
    overlaps = (each.start < header.end and header.start < each.end for each in stream.pieces)
    return header.start >= stream.archived or not any(overlaps)
