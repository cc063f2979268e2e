"""After a crash or lost state: makes the catalog agree with the segments on the disk."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from logsidecar.streams import files
from logsidecar.streams.archive import Archive, name_when_damaged, segment_names
from logsidecar.streams.format import PARTIAL, Header, stream_from_piece
from logsidecar.streams.segments import DamagedSegment, read_header
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.state.directory import StateDirectory
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing.selection import ASIDE_SUFFIX

log = logging.getLogger(__name__)

_Unreadable = Callable[[str, Exception], None]


def recover_archive(
    state: StateDirectory, archive: Archive, root: Path, *, knows_cuts: bool
) -> int:
    """Returns how many segments the state lacked."""
    catalog = state.catalog

    def close_finished(begun: list[Stream]) -> None:
        """As it goes, since the streams of a whole archive might not fit in memory."""
        for stream in begun:
            name = root / stream.path.removesuffix(ASIDE_SUFFIX)
            if not (os.path.lexists(name) or os.path.lexists(f"{name}{ASIDE_SUFFIX}")):
                stream.close("")
        state.save()

    def unreadable(name: str, error: Exception) -> None:
        if isinstance(error, DamagedSegment | FileNotFoundError):
            archive.set_aside(name, error)
        else:
            path = archive.state_dir / name
            log.warning("cannot read %s: %s; going on without it", path, files.reason(error))

    (archive.state_dir / PARTIAL).unlink(missing_ok=True)
    for segment in list(catalog.segments.values()):
        if os.path.exists(archive.state_dir / segment.name):
            continue
        if catalog.is_delivered(segment):
            catalog.remove_segment(segment, "")
        elif os.path.exists(archive.state_dir / (aside := name_when_damaged(segment.name))):
            catalog.rename_segment(segment, aside)
        else:
            archive.lose(segment, FileNotFoundError())
    return index_segments(catalog, archive, unreadable, close_finished, knows_cuts=knows_cuts)


def index_segments(
    catalog: Catalog,
    archive: Archive,
    unreadable: _Unreadable,
    finished: Callable[[list[Stream]], object] = len,
    *,
    knows_cuts: bool = False,
) -> int:
    """Enters the segments that the catalog lacks, and returns how many. It changes no file.

    `finished` gets the streams that are first met in a segment of finished files.
    `knows_cuts`: a cut that moves bytes would be in the catalog, had one begun.
    """

    def read(name: str) -> tuple[Header, int] | None:
        try:
            with archive.open(name) as file:
                return read_header(file), files.allocated(os.fstat(file.fileno()))
        except (DamagedSegment, OSError) as error:
            unreadable(name, error)
            return None

    # Each header is read twice, as all of them together might not fit in memory.
    names = (name for name in segment_names(archive.state_dir) if name not in catalog.segments)
    by_age = sorted((found[0].created_ns, name) for name in names if (found := read(name)))
    for _, name in by_age:
        if found := read(name):
            begun = _enter(catalog, archive, name, *found, knows_cuts)
            if len(found[0].pieces) > 1:
                finished(begun)
    return len(by_age)


def _enter(
    catalog: Catalog, archive: Archive, name: str, header: Header, size: int, knows_cuts: bool
) -> list[Stream]:
    """Returns the streams that it has begun."""
    catalog.meta.setdefault("root", header.root)
    catalog.parking.wake(piece.stream for piece in header.pieces)
    begun, newer = [], []
    for piece in header.pieces:
        if piece.stream not in catalog.streams:
            file, head = piece.file, piece.head
            begun.append(Stream(piece.stream, file, file, head=head, ledger=catalog))
            catalog.add(begun[-1])
        stream = catalog.streams.get(piece.stream)
        if stream and piece.live and piece.start >= stream.archived and not stream.closed:
            newer.append((stream, stream_from_piece(piece, piece.live)))
    archive.index(name, size, header.pieces, header.created_ns)
    for stream, noted in newer:
        stream.resume(noted, may_have_collapsed=not knows_cuts)
    return begun
