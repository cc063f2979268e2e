"""The one report behind `status` and /metrics."""

import os
import time
from collections.abc import Callable

from logsidecar.account import Report, SinkReport
from logsidecar.rotation.disk_use import budgeted_bytes, disk_use
from logsidecar.settings import Settings
from logsidecar.streams import Catalog, Reader, Stream
from logsidecar.units import NS_PER_S

_ReaderOf = Callable[[Stream], Reader | None]
# When the byte at a stream's offset was written. Finding out can take a read, so it is remembered.
Times = dict[tuple[str, int], int]


def make_report(
    settings: Settings, catalog: Catalog, live: dict[Stream, int], read: _ReaderOf, times: Times
) -> Report:
    """`live` has the allocated bytes of each live file. `times` is kept for the next call."""
    directories = {os.path.dirname(stream.path) for stream in live}
    disk = disk_use(settings, budgeted_bytes(settings, live.items()), directories, catalog.segments)
    earlier, sinks = times.copy(), []
    times.clear()
    for sink, totals in catalog.sinks.items():
        oldest_ns = now_ns = time.time_ns()
        for stream in (each for each in catalog.streams.values() if each.lag_bytes(sink) > 0):
            key = stream.id, (offset := stream.cursor(sink).offset)
            marked_at, time_ns = stream.last_mark
            if (offset < marked_at or not time_ns) and (reader := read(stream)):
                times[key] = time_ns = earlier.get(key) or reader.time_ns_at(offset)
            oldest_ns = min(oldest_ns, time_ns or now_ns)
        lag_s = (now_ns - oldest_ns) / NS_PER_S
        sinks.append(SinkReport(sink, totals, catalog.lag_bytes(sink), lag_s))
    uncut = catalog.meta["uncut"]["count"] if "uncut" in catalog.meta else 0
    deaths = catalog.meta["deaths"]["counts"] if "deaths" in catalog.meta else {}
    return Report(settings.disk_bytes, catalog.totals, disk, len(live), uncut, sinks, deaths=deaths)
