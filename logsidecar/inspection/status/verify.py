"""Reads the whole archive against its checksums, and looks for gaps in every stream."""

import os
from collections.abc import Iterator
from typing import Any

from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.names import readable_name
from logsidecar.streams import files
from logsidecar.streams.archive import segment_names
from logsidecar.streams.segments import DamagedSegment, read_content, read_header
from logsidecar.streams.state import tables


def verify(volume: Volume) -> dict[str, Any]:
    state = volume.state
    names = {segment.name for segment in state.read(tables.segments)}
    names.update(segment_names(state.directory))
    problems, checked = [], 0
    for name in sorted(names):
        try:
            checked += _check_segment(volume, name)
        except FileNotFoundError:
            if state.keeps_listing(name):
                problems.append(f"{name} has been deleted")
        except (OSError, DamagedSegment) as error:
            problems.append(f"{name} cannot be read: {files.reason(error)}")
    volume.forget_closed_before(0)
    readers = volume.readers()
    for reader in readers:
        problems += _gaps(reader, with_file=volume.root is not None)
    problems = list(map(readable_name, problems))
    return {"segments": len(names), "bytes": checked, "streams": len(readers), "problems": problems}


def _check_segment(volume: Volume, name: str) -> int:
    with (volume.state.directory / name).open("rb") as file:
        header = read_header(file)
        size = sum(map(len, read_content(file, header)))
        if os.fstat(file.fileno()).st_size > header.length + sum(header.frames):
            raise DamagedSegment("something has been added to its end")
    for piece in volume.state.read(tables.pieces_of, "segment", name):
        volume.segments.header_of(piece)
    return size


def _gaps(reader: VolumeReader, *, with_file: bool) -> Iterator[str]:
    """What has expired from a stream's start is no gap."""
    pieces, saved = reader.pieces(), reader.saved
    starts = [*(piece.start for piece in pieces[1:]), saved.archived]
    for piece, start in zip(pieces, starts, strict=False):
        if piece.end < start:
            yield f"{reader.name} lacks offsets {piece.end} to {start}"
    # A detached file is deleted, but the sidecar can still read it.
    has_file = with_file and not (saved.closed or saved.detached)
    if has_file and reader.problem and saved.archived < saved.end:
        yield f"{reader.name} lacks offsets {saved.archived} to {saved.end}: {reader.problem}"
