"""The one report behind `status` and /metrics."""

import heapq
import os
import time
from collections.abc import Callable, Mapping

from logsidecar.account import Report, SinkReport
from logsidecar.rotation.disk_use import budgeted_bytes, disk_use
from logsidecar.settings import Settings
from logsidecar.streams import Catalog, Reader, Stream
from logsidecar.units import NS_PER_S

_STREAMS_TIMED = 8
_ReaderOf = Callable[[Stream], Reader | None]


def make_report(
    settings: Settings, catalog: Catalog, live: Mapping[Stream, int], reader_of: _ReaderOf
) -> Report:
    """`live` has the allocated bytes of each live file."""
    directories = {os.path.dirname(stream.path) for stream in live}
    disk = disk_use(settings, budgeted_bytes(settings, live.items()), directories, catalog.segments)
    sinks = [_sink_report(catalog, name, reader_of) for name in catalog.sinks]
    return Report(settings.disk_bytes, catalog.totals, disk, len(live), sinks=sinks)


def _sink_report(catalog: Catalog, sink: str, reader_of: _ReaderOf) -> SinkReport:
    lags = {each: lag for each in catalog.streams.values() if (lag := each.lag_bytes(sink)) > 0}
    # Finding a byte's time can take a read, so only the likeliest streams are asked.
    likeliest = set(heapq.nlargest(_STREAMS_TIMED, lags, key=lags.__getitem__))
    likeliest.update(heapq.nsmallest(_STREAMS_TIMED, lags, key=lambda stream: stream.mtime_ns))
    readers = {stream: reader for stream in likeliest if (reader := reader_of(stream))}
    times = [reader.time_ns_at(stream.cursor(sink).offset) for stream, reader in readers.items()]
    lag_s = max(time.time_ns() - min(times), 0) / NS_PER_S if times else 0
    return SinkReport(sink, catalog.sinks[sink], sum(lags.values()), lag_s)
