"""What a sidecar has saved of itself: disk, files, sinks, and the account of every byte."""

import heapq
import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from logsidecar.account import Report, SinkReport, Totals
from logsidecar.inspection import CannotInspect
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.names import readable_name
from logsidecar.report import make_report
from logsidecar.streams import Catalog, Reader, files
from logsidecar.streams.format import SettingsDocument
from logsidecar.streams.state import lock, tables
from logsidecar.units import NS_PER_S

BUSY_WINDOW_S = 60
_TOP_FILES = 5

Document = dict[str, Any]


def status(volume: Volume) -> Document:
    """As `status --json` prints it. The account is of one instant: that of the last save."""
    since_ns = time.time_ns() - BUSY_WINDOW_S * NS_PER_S
    volume.forget_closed_before(since_ns)
    readers = volume.readers()
    state = volume.state
    catalog, (unarchived, archived) = state.read(_snapshot)
    if state.rebuilt and not catalog.segments:
        fix = "`logsidecar run` starts one, and --dir or --state-dir looks elsewhere"
        raise CannotInspect(f"no sidecar has kept state in {state.directory}; {fix}")
    meta, totals, owner = catalog.meta, catalog.totals, lock.running_owner(state.directory)
    on_disk = {r: files.allocated(found) for r in readers if (found := volume.status_of(r))}
    # The budget is that of the sidecar, whatever this process has been told.
    saved: Document = {k: v for k, v in meta.items() if k in ("rotate_bytes", "remove_finished")}
    settings = replace(volume.settings, disk_bytes=meta.get("budget_bytes", 0), **saved)
    live = {reader.saved: size for reader, size in on_disk.items()}
    report = make_report(settings, catalog, live, lambda each: volume.reader_of(each.id), {})
    return {
        "running": owner is not None,
        "owner": owner,
        "stopped_cleanly": owner is None and meta.get("running") is False,
        "dir": readable_name(str(volume.root or meta.get("root", ""))),
        "state_dir": readable_name(str(state.directory)),
        "state_lost": state.rebuilt,
        "settings": _settings(meta.get("settings") if owner else None),
        "disk": _disk(report, catalog),
        "files": _files(on_disk, readers if owner else [], since_ns) | _uncut(report, catalog),
        "rotation": {key: value for key, value in asdict(totals).items() if "bytes" not in key},
        "account": _account(totals, unarchived, archived, readers),
        "sinks": [_sink(sink, meta["sinks"][sink.name], totals) for sink in report.sinks],
    }


def _snapshot(connection: sqlite3.Connection) -> tuple[Catalog, tuple[int, int]]:
    sinks = tables.meta(connection).get("sinks", ())
    return Catalog(connection, sinks), tables.bytes_on_the_volume(connection)


def _settings(saved: SettingsDocument | None) -> Document | None:
    """None unless a sidecar is running with SETTINGS_FROM."""
    if not saved:
        return None
    return {
        "changed_seconds_ago": _seconds_ago(saved["changed_ns"]),
        "refused": readable_name(saved["refused"]) or None,
        "need_restart": saved["need_restart"],
    }


def _seconds_ago(time_ns: int) -> float | None:
    return round((time.time_ns() - time_ns) / NS_PER_S, 1) if time_ns else None


def _disk(report: Report, catalog: Catalog) -> Document:
    disk, text = report.disk, sum(segment.size for segment in catalog.segments.values())
    return {
        "total_bytes": disk.total,
        "budget_bytes": report.budget_bytes,
        "live_bytes": disk.live,
        "archive_bytes": disk.archive,
        "state_bytes": disk.state,
        "segments": len(catalog.segments),
        "compression_ratio": round(text / disk.archive, 2) if disk.archive else None,
    }


def _files(
    on_disk: Mapping[VolumeReader, int], watched: Sequence[VolumeReader], since_ns: int
) -> Document:
    busy = (reader for reader in watched if reader.written_ns > since_ns)
    recent = {reader: written_since(reader, since_ns) for reader in busy}

    def top(amounts: Mapping[VolumeReader, int]) -> list[Document]:
        return [
            {
                "file": readable_name(reader.name),
                "stream": reader.stream.id,
                "disk_bytes": on_disk.get(reader, 0),
                "written_bytes": reader.end,
                "bytes_per_second": round(recent.get(reader, 0) / BUSY_WINDOW_S, 1),
            }
            for reader in heapq.nlargest(_TOP_FILES, amounts, key=amounts.__getitem__)
            if amounts[reader]
        ]

    return {"live": len(on_disk), "largest": top(on_disk), "busiest": top(recent)}


def _uncut(report: Report, catalog: Catalog) -> Document:
    largest = catalog.meta["uncut"]["largest"] if report.uncuttable_files else []
    named = [{"file": readable_name(path), "reason": reason} for path, reason, *_ in largest]
    return {"uncuttable": report.uncuttable_files, "largest_uncuttable": named}


def written_since(reader: Reader, since_ns: int) -> int:
    """To within a hundredth."""
    low, high = reader.oldest(), reader.end
    if reader.time_ns_at(low) >= since_ns:
        return high - low
    while high - low > max(1, (reader.end - high) // 100):
        middle = (low + high) // 2
        low, high = (middle, high) if reader.time_ns_at(middle) < since_ns else (low, middle)
    return reader.end - high


def _account(totals: Totals, live: int, archived: int, readers: Sequence[VolumeReader]) -> Document:
    gone = ("expired_bytes", "dropped_bytes", "lost_bytes")
    shares = {"live_bytes": live, "archived_bytes": archived}
    shares |= {key: getattr(totals, key) for key in gone}
    return {
        "written_bytes": totals.written_bytes,
        **shares,
        "unaccounted_bytes": totals.written_bytes - sum(shares.values()),
        "unseen_bytes": sum(max(0, reader.end - reader.saved.end) for reader in readers),
    }


def _sink(sink: SinkReport, url: str, totals: Totals) -> Document:
    own = asdict(sink.totals)
    error_s = _seconds_ago(own.pop("last_error_ns"))
    return {
        "name": sink.name,
        "url": url,
        **own,
        "last_error_seconds_ago": error_s,
        "lag_bytes": sink.lag_bytes,
        "lag_seconds": round(sink.lag_s, 1),
        "unaccounted_bytes": totals.written_bytes - sink.totals.settled_bytes - sink.lag_bytes,
    }


def adds_up(document: Document) -> bool:
    return not any(each["unaccounted_bytes"] for each in (document["account"], *document["sinks"]))
