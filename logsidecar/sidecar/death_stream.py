"""Keeps the deaths that the sidecar tells of. Each telling is a finished stream in the archive.

So every sink gets them by its cursors, and no file is made among the user's.
"""

import contextlib
import time
from collections.abc import Sequence

from logsidecar.concurrency import on_disk_thread
from logsidecar.deaths import told
from logsidecar.deaths.model import Death
from logsidecar.names import DEATHS_FILE
from logsidecar.streams import DamagedSegment, SegmentBuilder, Store, Stream, read_header
from logsidecar.streams.archive import file_in_name, segment_name
from logsidecar.streams.format import PieceHeader
from logsidecar.streams.model import new_id
from logsidecar.streams.segments import read_content


async def publish(store: Store, deaths: Sequence[Death]) -> None:
    """Raises OSError. After a crash in between, the next start finds the segment."""
    settings, data, now_ns = store.settings, b"".join(map(told.to_line, deaths)), time.time_ns()
    piece = PieceHeader(new_id(), DEATHS_FILE, 0, len(data), len(data), [(0, now_ns)])
    name = segment_name([piece], settings.compression)

    def write() -> int:
        builder = SegmentBuilder(settings.compression)
        builder.write(data)
        return store.archive.publish(name, builder.finish([piece], str(settings.dir), now_ns))

    store.state.confirm_ownership()
    disk_bytes = await on_disk_thread(write)
    store.state.confirm_ownership()
    stream = Stream(piece.stream, DEATHS_FILE, DEATHS_FILE, mtime_ns=now_ns, ledger=store.catalog)
    store.catalog.add(stream)
    store.archive.index(name, disk_bytes, [piece], now_ns)
    stream.close("")


def read_back(store: Store, since_ns: int, at_most: int) -> tuple[list[Death], int]:
    """The latest deaths, the oldest first, and the time from which on they are all."""
    segments = (each for each in store.catalog.segments.values() if each.created_ns >= since_ns)
    own = [each for each in segments if file_in_name(each.name) == DEATHS_FILE]
    deaths: list[Death] = []
    for segment in sorted(own, key=lambda each: -each.created_ns):
        if len(deaths) >= at_most:
            return deaths, segment.created_ns
        with contextlib.suppress(OSError, DamagedSegment), store.archive.open(segment.name) as file:
            deaths[:0] = told.from_lines(b"".join(read_content(file, read_header(file))), "")
    return deaths, since_ns
