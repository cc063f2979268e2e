"""After a crash or a power cut: finds out what became of a live file."""

import logging
import os

from logsidecar.streams.model import Layout
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing import content
from logsidecar.units import NS_PER_S, format_size

log = logging.getLogger(__name__)

# A file's time stamp can reach the disk a little after the last one that the state has.
_UNSEEN_WRITE_NS = NS_PER_S // 4
DIED_IN_A_TRUNCATE = "the sidecar died between a truncate and its last segment"


def settle_intent(stream: Stream, fd: int) -> int:
    """Finds out whether an interrupted cut happened, and leaves the stream saying so.

    Returns how many bytes a truncate lost.
    """
    if stream.intent == "collapse" and stream.seam.length:
        # The head is punched before a collapse, and the first byte kept is never NUL.
        moved = os.pread(fd, 1, 0) != b"\0"
        happened = moved and content.matches(fd, Layout(stream.archived), stream.seam)
    else:
        happened = not content.matches(fd, stream.layout, stream.fingerprint)
    lost = 0
    if happened and stream.intent == "truncate":
        stream.truncated()
        lost = stream.lose_up_to(stream.end, DIED_IN_A_TRUNCATE)
    if happened:
        stream.shifted()
    stream.end_cut()
    return lost


def rewind(stream: Stream, fd: int, *, may_have_lost_power: bool) -> bool:
    """Goes on with a file whose unsynced end a power cut took. False if it is another file."""
    status, layout = os.fstat(fd), stream.layout
    # The size can reach the disk ahead of the text, which leaves NULs.
    floor = min(layout.position(stream.archived), status.st_size)
    size = content.text_end(fd, floor, status.st_size)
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
    known_end = stream.end
    stream.rewind(end, status.st_size)
    if stream.end < known_end:
        message = "%s lost its unsynced end, as after a power cut; going on from %s earlier"
        log.warning(message, stream.file, format_size(known_end - stream.end))
    left = stream.archived, max(end, stream.archived)
    seam = stream.seam if holds_seam else content.take_fingerprint(fd, stream.layout, *left)
    stream.recognise_by(seam)
    return True
