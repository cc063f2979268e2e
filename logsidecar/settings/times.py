"""Times as people type them."""

import re
from datetime import datetime, time, timedelta, tzinfo

from logsidecar.settings import values

ACCEPTED = "a duration such as 5m, a time such as 14:30, or a date such as 2026-03-01T14:30:00Z"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_CLOCK = re.compile(r"\d\d?:\d\d(:.*|[Z+-].*)?")


def parse_time(text: str, zone: tzinfo | None, now: datetime) -> int:
    """Nanoseconds since the epoch. Raises ValueError. `zone` None is the process's."""
    try:
        return round(_parse(values.clean(text), zone, now).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError, OSError):
        raise ValueError(ACCEPTED) from None


def _parse(text: str, zone: tzinfo | None, now: datetime) -> datetime:
    word, today = text.lower(), now.astimezone(zone).date()
    if word == "now":
        return now
    if word in _DAYS_AGO:
        return datetime.combine(today - timedelta(_DAYS_AGO[word]), time(), zone)
    if re.fullmatch(r"@\d+(\.\d+)?|\d{10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text.removeprefix("@")), zone)
    if _CLOCK.fullmatch(text):
        clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
        instant = datetime.combine(today, clock, clock.tzinfo or zone)
        return instant - timedelta(1) if instant.timestamp() > now.timestamp() else instant
    if re.match(r"\d{4}-", text):
        instant = datetime.fromisoformat(text.upper())
        return instant if instant.tzinfo else instant.replace(tzinfo=zone)
    return now - timedelta(seconds=values.duration(word.removeprefix("-").removesuffix("ago")))
