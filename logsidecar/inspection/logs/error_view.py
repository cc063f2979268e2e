"""Distinct errors, two lines each."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from logsidecar.inspection.logs.errors import DistinctError
from logsidecar.inspection.logs.times import format_period
from logsidecar.inspection.terminal import Terminal, clipped, plain, shortened
from logsidecar.names import readable_name

_NAMED_WORKERS = 4


def error_lines(
    errors: Sequence[DistinctError], terminal: Terminal, zone: tzinfo | None
) -> Iterator[str]:
    counts = [f"{error.count:,}x" for error in errors]
    indent = max(map(len, counts)) + len(" fatal  ")
    width = terminal.columns and terminal.columns - indent
    for error, count in zip(errors, counts, strict=True):
        place = f"  at {plain(error.place)}" if error.place else ""
        headline = shortened(plain(error.headline), width and max(width - len(place), width // 2))
        place = clipped(place, width and width - len(headline))
        kind = f"{count} {error.level}  ".rjust(indent)
        kind = terminal.paint(kind, "alarm" if error.level == "fatal" else "red")
        yield kind + terminal.paint(headline, "bold") + place
        details = f"{format_period(error.first_ns, error.last_ns, zone)}  {_workers(error.workers)}"
        yield " " * indent + terminal.paint(clipped(plain(details), width), "dim")


def _workers(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_WORKERS:,} more" if len(names) > _NAMED_WORKERS else ""
    return ", ".join(names[:_NAMED_WORKERS]) + more


def error_document(error: DistinctError) -> dict[str, Any]:
    return {
        "error": error.headline,
        "level": error.level,
        "count": error.count,
        "first": _rfc_3339(error.first_ns),
        "last": _rfc_3339(error.last_ns),
        "workers": error.workers,
        "place": error.place or None,
        "file": readable_name(error.file),
        "message": error.example,
    }


def _rfc_3339(time_ns: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_ns // 1000)).isoformat()
