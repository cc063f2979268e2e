"""After a crash or lost state: makes the catalog agree with the segments on the disk."""

import logging
import os
from collections.abc import Callable

from logsidecar.streams import files
from logsidecar.streams.archive import Archive, name_when_damaged, segment_names
from logsidecar.streams.format import PARTIAL, Header, stream_from_piece
from logsidecar.streams.segments import DamagedSegment, read_header
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.stream import Stream

log = logging.getLogger(__name__)

_Unreadable = Callable[[str, Exception], None]


def recover_archive(catalog: Catalog, archive: Archive, *, knows_cuts: bool) -> int:
    """Returns how many segments the state lacked."""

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
    return index_segments(catalog, archive, unreadable, knows_cuts=knows_cuts)


def index_segments(
    catalog: Catalog, archive: Archive, unreadable: _Unreadable, *, knows_cuts: bool = False
) -> int:
    """Enters the segments that the catalog lacks, and returns how many. It changes no file.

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
            _enter(catalog, archive, name, *found, knows_cuts)
    return len(by_age)


def _enter(
    catalog: Catalog, archive: Archive, name: str, header: Header, size: int, knows_cuts: bool
) -> None:
    catalog.meta.setdefault("root", header.root)
    newer = []
    for piece in header.pieces:
        if piece.stream not in catalog.streams and not catalog.has_retired(piece.stream):
            file, head = piece.file, piece.head
            catalog.add(Stream(piece.stream, file, file, head=head, ledger=catalog))
        stream = catalog.streams.get(piece.stream)
        if stream and piece.live and piece.start >= stream.archived and not stream.closed:
            newer.append((stream, stream_from_piece(piece, piece.live)))
    archive.index(name, size, header.pieces, header.created_ns)
    for stream, noted in newer:
        stream.resume(noted, may_have_collapsed=not knows_cuts)
