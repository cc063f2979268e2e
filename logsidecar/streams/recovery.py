"""After a crash, a power cut or lost state: makes the catalog agree with the disk again."""

import logging
import os
from typing import Any

from logsidecar.streams import content, files
from logsidecar.streams.archive import ARCHIVE, PARTIAL, Archive
from logsidecar.streams.catalog import Catalog
from logsidecar.streams.model import FileId, Fingerprint, Layout, Stream
from logsidecar.streams.segment_format import (
    SUFFIXES,
    DamagedSegment,
    Header,
    PieceHeader,
    read_header,
)
from logsidecar.units import NS_PER_S, format_size

log = logging.getLogger(__name__)

# A file's time stamp can reach the disk a little after the last one that the state has.
_UNSEEN_WRITE_NS = NS_PER_S // 4


def live_note(stream: Stream, seam: Fingerprint, markers: dict[str, str]) -> dict[str, Any]:
    """What a segment's header says of the live file, for `index_archive` to find it by."""
    return {
        "path": stream.path,
        "identity": stream.identity,
        "layout": stream.layout,
        "appends": stream.appends,
        "seam": seam,
        "markers": markers,
    }


def index_archive(catalog: Catalog, archive: Archive) -> int:
    """Enters the segments that the state lacks, and returns how many there were."""
    (archive.state_dir / PARTIAL).unlink(missing_ok=True)
    for segment in list(catalog.segments.values()):
        if not os.path.exists(archive.state_dir / segment.name):
            if any(catalog.delivered(piece.stream) < piece.end for piece in segment.pieces):
                archive.lose(segment, FileNotFoundError())
            else:
                catalog.remove_segment(segment, "")
    unknown = []
    for path in (archive.state_dir / ARCHIVE).glob("*"):
        name = f"{ARCHIVE}/{path.name}"
        if name not in catalog.segments and path.suffix in SUFFIXES.values():
            try:
                with path.open("rb") as file:
                    # A stream's shared segment, if it has one, holds its last piece.
                    pieces = read_header(file).pieces
                    unknown.append((len(pieces) > 1, pieces[0].start, name))
            except DamagedSegment as error:
                archive.set_aside(name, error)
    for _, _, name in sorted(unknown):
        with (archive.state_dir / name).open("rb") as file:
            header, disk_bytes = read_header(file), files.allocated(os.fstat(file.fileno()))
        adopt_segment(catalog, archive, name, disk_bytes, header)
    return len(unknown)


def adopt_segment(
    catalog: Catalog, archive: Archive, name: str, disk_bytes: int, header: Header
) -> None:
    for piece in header.pieces:
        if piece.stream not in catalog.streams and not catalog.has_retired(piece.stream):
            catalog.add(Stream(piece.stream, piece.file, piece.file, FileId(0, 0), head=piece.head))
        stream = catalog.streams.get(piece.stream)
        if stream and piece.start >= stream.archived and not stream.closed:
            _resume_after(stream, piece)
    archive.index(name, disk_bytes, header.pieces, header.created_ns)


def _resume_after(stream: Stream, piece: PieceHeader) -> None:
    if piece.live is None:
        return
    live = piece.live
    stream.markers, stream.seam = live["markers"], Fingerprint(*live["seam"])
    if stream.intent == "truncate":
        return
    if stream.fingerprint.start < piece.end:
        stream.fingerprint = stream.seam
    if stream.end < piece.end or not stream.written:
        # The state is older than the segment, so the cut that followed it is unknown too.
        stream.path, stream.identity = live["path"], FileId(*live["identity"])
        stream.layout, stream.appends = Layout(*live["layout"]), live["appends"]
        stream.freed, stream.last_mark = piece.start, piece.marks[-1]
        stream.intent, stream.written = "collapse", True


def finish_shift(stream: Stream) -> None:
    """Notes that the live file now begins with the first byte that is not archived."""
    stream.last_shift = stream.layout.position(stream.archived)
    stream.layout, stream.freed = Layout(stream.archived), stream.archived
    if stream.fingerprint.start < stream.archived:
        stream.fingerprint = stream.seam


def settle_intent(stream: Stream, fd: int) -> bool:
    """Finds out whether an interrupted cut happened, and leaves the stream saying so."""
    if stream.intent == "collapse":
        # The head is punched before a collapse, and the first byte kept is never NUL.
        moved = os.pread(fd, 1, 0) != b"\0"
        happened = moved and content.matches(fd, Layout(stream.archived), stream.seam)
    else:
        short = os.fstat(fd).st_size < stream.layout.position(stream.end)
        happened = short or not content.matches(fd, stream.layout, stream.fingerprint)
        stream.racy_cuts += happened
    if happened:
        finish_shift(stream)
    stream.intent = None
    stream.cut_serial += 1
    return happened


def rewind(catalog: Catalog, stream: Stream, fd: int, status: os.stat_result) -> bool:
    """Goes on with a file whose unsynced end a power cut took. False if it is another file."""
    end = stream.layout.end_for(status.st_size)
    if stream.layout.gap_bytes and status.st_size < stream.layout.position(stream.layout.gap_at):
        end = min(status.st_size + stream.layout.base, stream.layout.gap_at)
    untouched = end < stream.end and status.st_mtime_ns <= stream.mtime_ns + _UNSEEN_WRITE_NS
    if end < stream.archived or not content.matches(fd, stream.layout, stream.seam):
        return False
    if not untouched:
        # It has been written to since, and there is no telling where the old text ends.
        if not stream.archived:
            return False
        end = stream.archived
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
    if stream.layout.gap_bytes and end <= stream.layout.gap_at:
        stream.layout, stream.last_shift = Layout(stream.layout.base), stream.layout.gap_bytes
    stream.end, stream.fingerprint = end, stream.seam
    catalog.drop_marks_from(stream, end + 1)
    stream.last_mark = (min(stream.last_mark[0], end), stream.last_mark[1])
    return True
