"""After a crash, a power cut or lost state: makes the catalog agree with the disk again."""

import logging
import os
from typing import Any

from logsidecar.streams import files
from logsidecar.streams.archive import ARCHIVE, PARTIAL, Archive, name_when_damaged
from logsidecar.streams.model import FileId, Fingerprint, Layout, Segment, Stream
from logsidecar.streams.segments import (
    SUFFIXES,
    DamagedSegment,
    Header,
    PieceHeader,
    read_header,
)
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.tailing import content
from logsidecar.units import MIB, NS_PER_S, format_size

log = logging.getLogger(__name__)

# A file's time stamp can reach the disk a little after the last one that the state has.
_UNSEEN_WRITE_NS = NS_PER_S // 4
_NOTED = ("path", "ctime_ns", "text", "direct", "written", "appends", "last_shift")


def live_note(
    stream: Stream, tail: Fingerprint, seam: Fingerprint, markers: dict[str, str]
) -> dict[str, Any]:
    """What a segment's header says of the live file, for `index_archive` to find it by."""
    return {name: getattr(stream, name) for name in _NOTED} | {
        "identity": stream.identity,
        "layout": stream.layout,
        "tail": tail,
        "seam": seam,
        "markers": markers,
    }


def index_archive(catalog: Catalog, archive: Archive, *, knows_cuts: bool) -> int:
    """Enters the segments that the state lacks, and returns how many there were."""
    (archive.state_dir / PARTIAL).unlink(missing_ok=True)
    for segment in list(catalog.segments.values()):
        if not os.path.exists(archive.state_dir / segment.name):
            _account_for_missing(catalog, archive, segment)
    unknown = []
    for path in (archive.state_dir / ARCHIVE).glob("*"):
        name = f"{ARCHIVE}/{path.name}"
        if name not in catalog.segments and path.suffix in SUFFIXES.values():
            try:
                with archive.open(name) as file:
                    unknown.append((read_header(file).created_ns, name))
            except (DamagedSegment, FileNotFoundError) as error:
                archive.set_aside(name, error)
            except OSError as error:
                log.warning("cannot read %s: %s; going on without it", path, error.strerror)
    for _, name in sorted(unknown):
        with archive.open(name) as file:
            header, disk_bytes = read_header(file), files.allocated(os.fstat(file.fileno()))
        adopt_segment(catalog, archive, name, disk_bytes, header, knows_cuts=knows_cuts)
    return len(unknown)


def _account_for_missing(catalog: Catalog, archive: Archive, segment: Segment) -> None:
    if all(catalog.delivered(piece.stream) >= piece.end for piece in segment.pieces):
        catalog.remove_segment(segment, "")
    elif os.path.exists(archive.state_dir / (aside := name_when_damaged(segment.name))):
        catalog.rename_segment(segment, aside)
    else:
        archive.lose(segment, FileNotFoundError())


def adopt_segment(
    catalog: Catalog,
    archive: Archive,
    name: str,
    disk_bytes: int,
    header: Header,
    *,
    knows_cuts: bool = False,
) -> None:
    """In any order. `knows_cuts`: a cut that moves bytes would be in the state, had one begun."""
    for piece in header.pieces:
        if piece.stream not in catalog.streams and not catalog.has_retired(piece.stream):
            catalog.add(Stream(piece.stream, piece.file, piece.file, FileId(0, 0), head=piece.head))
        stream = catalog.streams.get(piece.stream)
        if stream and piece.live and piece.start >= stream.archived and not stream.closed:
            _resume_after(stream, piece, piece.live, knows_cuts)
    archive.index(name, disk_bytes, header.pieces, header.created_ns)


def _resume_after(
    stream: Stream, piece: PieceHeader, live: dict[str, Any], knows_cuts: bool
) -> None:
    """The header is newer than the state."""
    stream.markers, stream.seam = live["markers"], Fingerprint(*live["seam"])
    layout = Layout(*live["layout"])
    if stream.intent == "truncate" and layout == stream.layout:
        return  # it holds what was read in the last instant
    if stream.fingerprint.start < piece.end:
        stream.fingerprint = stream.seam if stream.seam.length else Fingerprint(*live["tail"])
    for name in _NOTED:
        setattr(stream, name, live[name])
    stream.identity, stream.layout = FileId(*live["identity"]), layout
    stream.freed, stream.last_mark = piece.start, max(stream.last_mark, piece.marks[-1])
    stream.intent = None if knows_cuts else "collapse"


def finish_shift(stream: Stream) -> None:
    """Notes that the live file now begins with the first byte that is not archived."""
    stream.last_shift = stream.layout.position(stream.archived)
    stream.layout, stream.freed = Layout(stream.archived), stream.archived
    if stream.fingerprint.start < stream.archived:
        stream.fingerprint = stream.seam


def settle_intent(stream: Stream, fd: int) -> int:
    """Finds out whether an interrupted cut happened, and leaves the stream saying so.

    Returns how many known bytes a truncate took that had not reached the archive.
    """
    if stream.intent == "collapse" and stream.seam.length:
        # The head is punched before a collapse, and the first byte kept is never NUL.
        moved = os.pread(fd, 1, 0) != b"\0"
        happened = moved and content.matches(fd, Layout(stream.archived), stream.seam)
    else:
        happened = not content.matches(fd, stream.layout, stream.fingerprint)
    unarchived = 0
    if happened and stream.intent == "truncate":
        unarchived, stream.archived = stream.end - stream.archived, stream.end
        stream.seam = stream.fingerprint = Fingerprint(stream.end)
        stream.racy_cuts += 1
    if happened:
        finish_shift(stream)
    stream.intent = None
    stream.cut_serial += 1
    return unarchived


def count_unfreed(stream: Stream, fd: int) -> None:
    """A power cut can undo a punch, and a restored file may have blocks where it had a hole."""
    stream.freed = min(stream.freed, max(stream.layout.base + content.next_data(fd, 0), 0))


def rewind(catalog: Catalog, stream: Stream, fd: int, *, may_have_lost_power: bool) -> bool:
    """Goes on with a file whose unsynced end a power cut took. False if it is another file."""
    status, layout = os.fstat(fd), stream.layout
    # The size can reach the disk ahead of the text, which leaves NULs.
    floor = min(max(layout.position(stream.archived), status.st_size - MIB), status.st_size)
    size = content.nuls_start(fd, status.st_size, floor)
    end = layout.end_for(size)
    if layout.gap_bytes and size < layout.position(layout.gap_at):
        end = min(size + layout.base, layout.gap_at)
    later_ns = status.st_ctime_ns - stream.ctime_ns
    holds_seam = bool(stream.seam.length) and content.matches(fd, layout, stream.seam)
    too_short_to_tell = end < stream.seam.start + stream.seam.length
    if end < stream.end and later_ns <= 0 and (holds_seam or too_short_to_tell):
        pass  # whoever truncates a file moves its time stamp on, so nobody did
    elif not (may_have_lost_power and holds_seam):
        return False
    elif end >= stream.end or later_ns > _UNSEEN_WRITE_NS:
        # It has been written to since, and there is no telling where the old text ends.
        if not stream.archived:
            return False
        end = stream.archived
    if end < stream.archived:  # all that is left of it is in the archive, and more
        end, stream.layout = stream.archived, Layout(stream.archived - status.st_size)
        stream.freed = stream.layout.base
    elif layout.gap_bytes and end <= layout.gap_at:
        stream.layout, stream.last_shift = Layout(layout.base), layout.gap_bytes
    if end < stream.end:
        _forget_from(catalog, stream, end)
    if not holds_seam:
        stream.seam = content.take_fingerprint(fd, stream.layout, stream.archived, end)
    stream.fingerprint = stream.seam
    return True


def _forget_from(catalog: Catalog, stream: Stream, end: int) -> None:
    log.warning(
        "%s lost its unsynced end, as after a power cut; going on from %s earlier",
        stream.file,
        format_size(stream.end - end),
    )
    catalog.totals.written_bytes -= stream.end - end
    for name, sink in catalog.sinks.items():
        cursor = stream.cursor(name)
        if cursor.offset > end:
            sink.totals.delivered_bytes -= cursor.offset - end
            catalog.move_cursor(stream, name, cursor._replace(offset=end, context=None))
    stream.end = end
    catalog.drop_marks_from(stream, end + 1)
    stream.last_mark = (min(stream.last_mark[0], end), stream.last_mark[1])
