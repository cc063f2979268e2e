"""Where a new sink begins, and what a sink that is gone never got."""

import contextlib
import logging
import os
import sqlite3

from logsidecar.account import SinkTotals
from logsidecar.delivery.starts import first_since, start_ns
from logsidecar.records import Pipeline
from logsidecar.seeking import DISORDER_NS
from logsidecar.settings import Settings, SinkSettings
from logsidecar.streams import Catalog, Cursor, Store
from logsidecar.streams.format import read_totals
from logsidecar.units import format_size

log = logging.getLogger(__name__)


def enrol(store: Store, sink: SinkSettings, *, all_is_new: bool) -> None:
    """`all_is_new`: the files were written after the sidecar started."""
    catalog = store.catalog
    if sink.name in catalog.new_sinks:
        from_now = _starts_now(store.settings, sink) and not all_is_new
        since_ns, pipeline = start_ns(store.settings, sink), Pipeline(store.settings)
        with contextlib.suppress(sqlite3.OperationalError):  # it then gets more, not less
            earliest_ns = since_ns and since_ns - DISORDER_NS
            catalog.start_parked_streams(sink.name, at_end=from_now, since_ns=earliest_ns)
        for stream in catalog.streams.values():
            reader = store.readers.of(stream)
            offset = reader.end if from_now else reader.oldest()
            if since_ns:
                offset = first_since(pipeline, reader, since_ns)
            if offset or stream.racy_cuts or stream.closed:
                stream.move_cursor(sink.name, Cursor(offset, None, stream.racy_cuts))
        catalog.new_sinks.remove(sink.name)
    totals, lag = catalog.sinks[sink.name], catalog.lag_bytes(sink.name)
    totals.skipped_bytes += max(catalog.totals.written_bytes - totals.settled_bytes - lag, 0)


def _starts_now(settings: Settings, sink: SinkSettings) -> bool:
    on_terminal = sink.url.startswith("stdout") and os.isatty(1) and not settings.once
    return bool(sink.options.start == "now" or (on_terminal and not sink.options.start))


def tell_of_former_sinks(catalog: Catalog) -> None:
    for name in catalog.former_sinks():
        document, totals = catalog.sink_document(name), SinkTotals()
        read_totals(totals, document["totals"])
        lag = catalog.totals.written_bytes - totals.settled_bytes
        if lag > 0 and not document.get("removed"):
            message = "sink %s is no longer configured and holds nothing back; it lacks %s"
            log.warning(message, name, format_size(lag))
        document["removed"] = True
