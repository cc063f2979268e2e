"""What a sidecar has saved of itself: disk, files, sinks, and the account of every byte."""

import contextlib
import heapq
import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from logsidecar.account import SINK_SHARES, SinkTotals, Totals
from logsidecar.inspection import CannotInspect
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import LiveLog
from logsidecar.names import readable_name
from logsidecar.streams import files
from logsidecar.streams.model import Chunk
from logsidecar.streams.state import lock
from logsidecar.units import NS_PER_S

BUSY_WINDOW_S = 60
_TOP_FILES = 5
_LIVE = """SELECT coalesce(sum(end - coalesce(json_extract(document, '$.archived'), 0)), 0)
    FROM streams WHERE NOT closed"""
_ARCHIVED = "SELECT coalesce(sum(end - start), 0) FROM pieces"
_LAGGING = """SELECT sink.key, id, coalesce(offset, 0), end FROM streams
    JOIN meta AS sink ON sink.key LIKE 'sink:%'
    LEFT JOIN cursors ON stream = id AND 'sink:' || cursors.sink = sink.key
    WHERE coalesce(offset, 0) < end"""

Document = dict[str, Any]


def status(volume: Volume) -> Document:
    """As `status --json` prints it. The account is of one moment: that of the last save."""
    logs = volume.logs()
    state = volume.state
    rows, live, archived, lagging, segments = state.query_together(
        ("SELECT * FROM meta",),
        (_LIVE,),
        (_ARCHIVED,),
        (_LAGGING,),
        ("SELECT name, disk_bytes, size FROM segments",),
    )
    if state.rebuilt and not segments:
        raise CannotInspect(
            f"no sidecar has kept state in {state.directory}; "
            "`logsidecar run` starts one, and --dir or --state-dir looks elsewhere"
        )
    meta = {key: json.loads(text) for key, text in rows}
    totals, owner = Totals(**meta.get("totals", {})), lock.running_owner(state.directory)
    by_id = {log.saved.id: log for log in logs}
    return {
        "running": owner is not None,
        "owner": owner,
        "stopped_cleanly": owner is None and meta.get("running") is False,
        "dir": readable_name(str(volume.root or meta.get("root", ""))),
        "state_dir": readable_name(str(state.directory)),
        "state_lost": state.rebuilt,
        "disk": _disk(volume, logs, segments, meta.get("budget_bytes", 0)),
        "files": _files(volume, logs, watched=owner is not None),
        "rotation": {key: value for key, value in asdict(totals).items() if "bytes" not in key},
        "account": _account(totals, live[0][0], archived[0][0], logs),
        "sinks": [
            _sink(
                name, url, meta, totals, [row[1:] for row in lagging if row[0][5:] == name], by_id
            )
            for name, url in meta.get("sinks", {}).items()
        ],
    }


def _disk(volume: Volume, logs: Sequence[LiveLog], segments: list[Any], budget: int) -> Document:
    state_dir, names = volume.state.directory, {name for name, _, _ in segments}
    live = sum(files.allocated(each) for each in map(volume.status_of, logs) if each)
    archive, text = (sum(row[column] for row in segments) for column in (1, 2))
    rest = 0
    for directory, _, found in os.walk(state_dir):
        for name in (*found, "."):
            if f"{os.path.basename(directory)}/{name}" not in names:
                with contextlib.suppress(OSError):
                    rest += files.allocated(os.lstat(f"{directory}/{name}"))
    return {
        "total_bytes": live + archive + rest,
        "budget_bytes": budget,
        "live_bytes": live,
        "archive_bytes": archive,
        "state_bytes": rest,
        "segments": len(segments),
        "compression_ratio": round(text / archive, 2) if archive else None,
    }


def _files(volume: Volume, logs: Sequence[LiveLog], *, watched: bool) -> Document:
    on_disk = {log: files.allocated(each) for log in logs if (each := volume.status_of(log))}
    since_ns = time.time_ns() - BUSY_WINDOW_S * NS_PER_S
    recent = {
        log: _written_since(log, since_ns) for log in logs if watched and log.written_ns > since_ns
    }

    def top(amounts: Mapping[LiveLog, int]) -> list[Document]:
        return [
            {
                "file": readable_name(log.name),
                "stream": log.stream.id,
                "disk_bytes": on_disk.get(log, 0),
                "written_bytes": log.end,
                "bytes_per_second": round(recent.get(log, 0) / BUSY_WINDOW_S, 1),
            }
            for log in heapq.nlargest(_TOP_FILES, amounts, key=amounts.__getitem__)
            if amounts[log]
        ]

    return {"live": len(on_disk), "largest": top(on_disk), "busiest": top(recent)}


def _written_since(log: LiveLog, since_ns: int) -> int:
    """To within a hundredth."""
    low, high = log.oldest(), log.end
    if _time_at(log, low) >= since_ns:
        return high - low
    while high - low > max(1, (log.end - high) // 100):
        middle = (low + high) // 2
        low, high = (middle, high) if _time_at(log, middle) < since_ns else (low, middle)
    return log.end - high


def _time_at(log: LiveLog, offset: int) -> int:
    found = log.read(max(offset, log.oldest()), 1)
    return found.marks[0][1] if isinstance(found, Chunk) else log.written_ns


def _account(totals: Totals, live: int, archived: int, logs: Sequence[LiveLog]) -> Document:
    shares = {
        "live_bytes": live,
        "archived_bytes": archived,
        "expired_bytes": totals.expired_bytes,
        "dropped_bytes": totals.dropped_bytes,
        "lost_bytes": totals.lost_bytes,
    }
    return {
        "written_bytes": totals.written_bytes,
        **shares,
        "unaccounted_bytes": totals.written_bytes - sum(shares.values()),
        "unseen_bytes": sum(max(0, log.end - log.saved.end) for log in logs),
    }


def _sink(
    name: str,
    url: str,
    meta: Document,
    totals: Totals,
    lagging: list[tuple[str, int, int]],
    logs: Mapping[str, LiveLog],
) -> Document:
    own = asdict(SinkTotals(**meta.get(f"sink:{name}", {}).get("totals", {})))
    lag_bytes = sum(end - offset for _, offset, end in lagging)
    now_ns, error_ns = time.time_ns(), own.pop("last_error_ns")
    times = (_time_at(logs[stream], offset) for stream, offset, _ in lagging if stream in logs)
    shares = sum(own[f"{share}_bytes"] for share in SINK_SHARES)
    return {
        "name": name,
        "url": url,
        **own,
        "last_error_seconds_ago": round((now_ns - error_ns) / NS_PER_S, 1) if error_ns else None,
        "lag_bytes": lag_bytes,
        "lag_seconds": round(max(0, now_ns - min(times, default=now_ns)) / NS_PER_S, 1),
        "unaccounted_bytes": totals.written_bytes - shares - lag_bytes,
    }


def adds_up(document: Document) -> bool:
    return not any(each["unaccounted_bytes"] for each in (document["account"], *document["sinks"]))
