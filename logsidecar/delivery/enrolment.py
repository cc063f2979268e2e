"""At start: where a new sink begins, and what a sink that is gone never got."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from logsidecar.account import SINK_SHARES
from logsidecar.settings import Settings, SinkSettings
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
        totals = catalog.sinks[sink.name].totals
        known = sum(getattr(totals, f"{part}_bytes") for part in SINK_SHARES)
        unseen = catalog.totals.written_bytes - known - catalog.lag_bytes(sink.name)
        totals.skipped_bytes += max(unseen, 0)
    for key, document in catalog.meta.items():
        if key.startswith("sink:") and not document.get("removed"):
            document["removed"] = True
            _report_removed(key.removeprefix("sink:"), document, catalog.totals.written_bytes)


def _starts_now(settings: Settings, sink: SinkSettings) -> bool:
    on_terminal = sink.url.startswith("stdout") and os.isatty(1) and not settings.once
    return bool(sink.options["START"] == "now" or (on_terminal and not sink.options["START"]))


def _begin(store: Store, name: str, from_now: bool) -> None:
    for stream in list(store.catalog.streams.values()):
        offset = stream.end if from_now else store.reader.oldest(stream)
        if offset or stream.racy_cuts or stream.closed:
            store.catalog.move_cursor(stream, name, Cursor(offset, None, stream.racy_cuts))


def _report_removed(name: str, document: Mapping[str, Any], written_bytes: int) -> None:
    lacked = written_bytes - sum(document["totals"].get(f"{part}_bytes", 0) for part in SINK_SHARES)
    if lacked > 0:
        log.warning(
            "sink %s is no longer configured and holds nothing back; it lacks %s",
            name,
            format_size(lacked),
        )
