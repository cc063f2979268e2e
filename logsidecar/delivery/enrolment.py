"""At start: where a new sink begins, and what a sink that is gone never got."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from logsidecar.account import SinkTotals
from logsidecar.settings import Settings, SinkSettings
from logsidecar.streams.format import read_totals
from logsidecar.streams.model import Cursor
from logsidecar.streams.store import Store
from logsidecar.units import format_size

log = logging.getLogger(__name__)


def enrol_sinks(store: Store, *, all_is_new: bool) -> None:
    """`all_is_new`: the files were written after the sidecar started."""
    catalog = store.catalog
    for sink in store.settings.sinks:
        if sink.name in catalog.new_sinks:
            from_now = _starts_now(store.settings, sink) and not (all_is_new or store.rebuilt)
            _begin(store, sink.name, from_now)
        totals, lag = catalog.sinks[sink.name], catalog.lag_bytes(sink.name)
        totals.skipped_bytes += max(catalog.totals.written_bytes - totals.settled_bytes - lag, 0)
    for name in catalog.former_sinks():
        if not (document := catalog.sink_document(name)).get("removed"):
            document["removed"] = True
            _report_removed(name, document, catalog.totals.written_bytes)


def _starts_now(settings: Settings, sink: SinkSettings) -> bool:
    on_terminal = sink.url.startswith("stdout") and os.isatty(1) and not settings.once
    return bool(sink.options["START"] == "now" or (on_terminal and not sink.options["START"]))


def _begin(store: Store, name: str, from_now: bool) -> None:
    for stream in list(store.catalog.streams.values()):
        offset = stream.end if from_now else store.readers.of(stream).oldest()
        if offset or stream.racy_cuts or stream.closed:
            stream.move_cursor(name, Cursor(offset, None, stream.racy_cuts))


def _report_removed(name: str, document: Mapping[str, Any], written_bytes: int) -> None:
    read_totals(totals := SinkTotals(), document["totals"])
    lacked = written_bytes - totals.settled_bytes
    if lacked > 0:
        log.warning(
            "sink %s is no longer configured and holds nothing back; it lacks %s",
            name,
            format_size(lacked),
        )
