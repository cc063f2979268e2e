"""Times as people type and read them."""

from datetime import datetime, tzinfo

from logsidecar.settings.times import parse_time
from logsidecar.units import NS_PER_S

__all__ = ["format_time", "parse_time"]


def format_time(time_ns: int, zone: tzinfo | None) -> str:
    try:
        return f"{datetime.fromtimestamp(time_ns // NS_PER_S, zone):%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError, OSError):
        return f"@{time_ns // NS_PER_S}"


def format_period(first_ns: int, last_ns: int, zone: tzinfo | None) -> str:
    first, last = format_time(first_ns, zone), format_time(last_ns, zone)
    return first if first == last else f"{first} to {last.removeprefix(first[:11])}"
