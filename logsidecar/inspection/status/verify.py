"""Reads the whole archive against its checksums, and looks for gaps in every stream."""

import os
from collections.abc import Iterator
from typing import Any

from logsidecar.inspection.places.saved_state import SavedState, segment_paths
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import LiveLog
from logsidecar.names import readable_name
from logsidecar.streams.archive import ARCHIVE
from logsidecar.streams.segments import DamagedSegment, read_content, read_header

_PIECES = "SELECT stream, start, end FROM pieces WHERE segment = ?"


def verify(volume: Volume) -> dict[str, Any]:
    state = volume.state
    names = {name for (name,) in state.query("SELECT name FROM segments")}
    names |= {f"{ARCHIVE}/{path.name}" for path in segment_paths(state.directory)}
    problems, checked = [], 0
    for name in sorted(names):
        try:
            checked += _check_segment(state, name)
        except FileNotFoundError:
            if state.keeps_listing(name):
                problems.append(f"{name} has been deleted")
        except (OSError, DamagedSegment) as error:
            problems.append(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}")
    logs = volume.logs()
    problems += [each for log in logs for each in _gaps(log, with_file=volume.root is not None)]
    return {
        "segments": len(names),
        "bytes": checked,
        "streams": len(logs),
        "problems": list(map(readable_name, problems)),
    }


def _check_segment(state: SavedState, name: str) -> int:
    with (state.directory / name).open("rb") as file:
        header = read_header(file)
        size = sum(map(len, read_content(file, header)))
        if os.fstat(file.fileno()).st_size > header.length + sum(header.frames):
            raise DamagedSegment("something has been added to its end")
    held = {piece.stream: piece for piece in header.pieces}
    for stream, start, end in state.query(_PIECES, name):
        if stream not in held or start < held[stream].start or end > held[stream].end:
            raise DamagedSegment("it is another segment than the one that was written")
    return size


def _gaps(log: LiveLog, *, with_file: bool) -> Iterator[str]:
    """What has expired from a stream's start is no gap."""
    parts, saved = log.parts(), log.saved
    starts = [*(part.start for part in parts[1:]), saved.archived]
    for part, start in zip(parts, starts, strict=False):
        if part.end < start:
            yield f"{log.name} lacks offsets {part.end} to {start}"
    # A detached file is deleted, but the sidecar can still read it.
    has_file = with_file and not (saved.closed or saved.detached)
    if has_file and log.problem and saved.archived < saved.end:
        yield f"{log.name} lacks offsets {saved.archived} to {saved.end}: {log.problem}"
