"""Time stamps, in the many ways they are written, as UTC."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any

from logsidecar.records.hints import digits_as_zeros
from logsidecar.records.model import Context, Marks
from logsidecar.records.zones import ZONE, in_zone

# The digits are checked once a minute, not in every line.
MINUTE = r"[12]...[-/]..[-/]..[ T]..:.."
SECOND = r"[0-5]\d"
# In milliseconds and without a zone, as Python's logging, loguru and Ray's C++ write it.
USUAL_STAMP = r"[12]...-..-.. ..:..:..[.,]\d\d\d"
_USUAL_SHAPE = b"\n0000-00-00 00:00:00.000"
_MAX_MINUTES = 10

# Gives one row for each value, laid out as `Clock.stamps` takes them.
_ISO = re.compile(
    rf"\n(?:()({MINUTE}):({SECOND})(?:[.,](\d{{1,6}}+)\d*+|)({ZONE}|)()()$|)",
    re.ASCII | re.MULTILINE,
)
_EPOCH = re.compile(r"\d{9,19}(?:\.\d{1,9})?", re.ASCII)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})"
CLOCK = rf"(?P<minute>\d\d?:\d\d):(?P<second>{SECOND})(?:[.,](?P<fraction>\d{{1,12}}+))?"
_WEEKDAY = r"(?:[MTWFS][a-z]{2,8}+,? |)"
_ZONED = rf"{CLOCK}(?P<zone>{ZONE}|)"
MONTH_NAME_STAMPS = (
    rf"{_WEEKDAY}(?P<day>\d\d?)[ /-]{_MONTH}[ /-](?P<year>\d{{4}})[ :]{_ZONED}",
    rf"{_WEEKDAY}{_MONTH}[a-z]{{0,6}} (?P<day>\d\d?),? (?P<year>\d{{4}}),? {_ZONED}",
    rf"{_WEEKDAY}(?<=[a-z,] ){_MONTH}  ?(?P<day>\d\d?) {_ZONED} (?P<year>20\d\d)\b",
    # In syslog's form, a number after the time is as likely the start of the message.
    rf"{_WEEKDAY}{_MONTH}  ?(?P<day>\d\d?) {_ZONED}(?: (?P<year>20\d\d)\b(?! [a-z]))?",
)
# From 2000 to 2200: a number outside is a duration or a count, and no back end takes such a time.
_EARLIEST_S, _LATEST_S = 946_684_800, 7_258_118_400
_EPOCH_UNITS = [
    (_EARLIEST_S * 10**9 // unit_ns, _LATEST_S * 10**9 // unit_ns, unit_ns)
    for unit_ns in (1, 10**9, 10**6, 10**3)
]
# Threads write their stamps a little out of order, and marks are a little late.
_SLACK_S = 120
_NO_ZONE_EPOCH = datetime(1970, 1, 1)
_PADDING = ["0" * (6 - digits) + "Z" for digits in range(7)]

# A line's level, minute, second, fraction, zone, level again, and start. Any may be empty.
Stamp = tuple[str, str, str, str, str, str, str]


@lru_cache(maxsize=256)
def _minute_text(epoch_minute: int) -> str:
    return (_NO_ZONE_EPOCH + timedelta(minutes=epoch_minute)).isoformat()[:17]


def time_text(ns: int) -> str:
    minute, microseconds = divmod(ns // 1000, 60_000_000)
    digits = str(100_000_000 + microseconds)
    return f"{_minute_text(minute)}{digits[1:3]}.{digits[3:]}Z"


def time_ns(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1e6) * 1000


def written_times(offsets: Sequence[int], marks: Marks) -> list[str]:
    """For each offset, the time of the last mark at or before it."""
    times: list[str] = []
    stops = [*(bisect_left(offsets, offset) for offset, _ in marks[1:]), len(offsets)]
    for (_, ns), stop in zip(marks, stops, strict=False):
        if stop > len(times):
            times += [time_text(ns)] * (stop - len(times))
    return times


@lru_cache(maxsize=256)
def _instants(minute: str, zone: str, local: tzinfo | None) -> tuple[int, int] | None:
    """The first and last time that clocks showed this minute, in seconds since the epoch."""
    try:
        if not (wall := in_zone(datetime.fromisoformat(minute.replace("/", "-")), zone, local)):
            return None
        first, last = int(wall.timestamp()), int(wall.replace(fold=1).timestamp())
    except (ValueError, OverflowError, OSError):
        return None
    return (first, max(first, last)) if _EARLIEST_S <= first < _LATEST_S else None


class Clock:
    """Reads the stamps of one stream, in order. `written` is a time that its marks gave."""

    def __init__(self, zone: tzinfo | None, state: Context) -> None:
        self._zone = zone
        self.state = state
        self._minutes: dict[str, str] = {}  # what `_minute` gave, where nothing else decides it

    def _minute(self, minute: str, zone: str, written: str) -> str | None:
        """A stamp's date, hour and minute in UTC, ready for its seconds."""
        if known := self._minutes.get(minute + zone):
            return known
        instants = _instants(minute, zone, self._zone)
        if instants is None:
            return None
        first, last = instants
        if first != last:
            return _minute_text(self._in_repeated_hour(first, last, written) // 60)
        self._minutes[minute + zone] = _minute_text(first // 60)
        return self._minutes[minute + zone]

    def stamp(self, minute: str, second: str, fraction: str, zone: str, written: str) -> str | None:
        start = self._minute(minute, zone, written)
        return start and f"{start}{second}.{(fraction + '000000')[:6]}Z"

    def of_groups(self, stamp: Mapping[str, str], written: str) -> str | None:
        """Without a year, it is the latest such time that is not well after the writing."""
        if epoch := stamp.get("epoch"):
            return _from_epoch(float(epoch))
        if not (minute := stamp.get("stamp")):
            if not (month := stamp.get("month")):
                return None
            month = month if month.isdigit() else str(_MONTHS.index(month) + 1)
            minute = f"{month:0>2}-{stamp['day']:0>2} {stamp['minute']:0>5}"
            minute = f"{stamp.get('year') or _year_of(minute, written)}-{minute}"
        return self.stamp(
            minute, stamp["second"], stamp["fraction"], stamp.get("zone", ""), written
        )

    def stamps(self, rows: list[Stamp], written: list[str]) -> list[str]:
        """For each row its stamp's time, or else the very string that it has in `written`."""
        known, stamp = self._minutes.get, self.stamp
        return [
            f"{start}{second}.{fraction}{_PADDING[len(fraction)]}"
            if (start := known(minute + zone))
            else (minute and stamp(minute, second, fraction, zone, time)) or time
            for (_, minute, second, fraction, zone, _, _), time in zip(rows, written, strict=True)
        ]

    def usual_stamps(self, stamps: list[str]) -> list[str] | None:
        """Converts a column of USUAL_STAMP in a few passes, if all are valid, over few minutes."""
        text = "\n".join(["", *stamps]).replace(",", ".")
        if digits_as_zeros(text) != _USUAL_SHAPE * len(stamps):
            return None
        tens_of_seconds = text[_USUAL_SHAPE.rindex(b":") + 1 :: len(_USUAL_SHAPE)]
        if not set(tens_of_seconds) <= set("012345"):
            return None
        for _ in range(_MAX_MINUTES):
            if (at := text.find("\n")) < 0:
                return (text + "000Z").split("\0")[1:]
            minute = text[at + 1 : at + 17]
            instants = _instants(minute, "", self._zone)
            if not instants or instants[0] != instants[1]:
                break
            # Each stamp is ended along with the change of the next one's minute.
            text = text.replace(f"\n{minute}:", f"000Z\0{_minute_text(instants[0] // 60)}")
        return None

    def read(self, values: list[Any], written: list[str]) -> list[str | None]:
        """The time in each of some fields' values, if it holds one."""
        if set(map(type, values)) == {str}:
            rows = _ISO.findall("\n".join(["", *values]))
            if len(rows) == len(values):
                times = zip(self.stamps(rows, written), values, written, strict=True)
                return [self._read(value, at) if time is at else time for time, value, at in times]
        return list(map(self._read, values, written))

    def _read(self, value: object, written: str) -> str | None:
        if type(value) is int or type(value) is float:
            return _from_epoch(value)
        if not isinstance(value, str) or len(value) > 64:
            return None
        _, minute, second, fraction, zone, _, _ = _ISO.findall("\n" + value)[0]
        if minute:
            return self.stamp(minute, second, fraction, zone, written)
        if _EPOCH.fullmatch(value):
            return _from_epoch(float(value) if "." in value else int(value))
        for pattern in MONTH_NAME_STAMPS:
            if match := re.fullmatch(pattern, value, re.ASCII):
                return self.of_groups(match.groupdict(""), written)
        return None

    def _in_repeated_hour(self, first: int, last: int, written: str) -> int:
        """The second pass has begun if the stamps jumped back, or the line was written in it."""
        previous = self.state.get("previous", 0)
        same_night = abs(first - previous) < last - first
        second_pass = same_night and (self.state["second_pass"] or first < previous - _SLACK_S)
        self.state = {"previous": first, "second_pass": second_pass}
        written_s = datetime.fromisoformat(written).timestamp()
        return last if second_pass or abs(written_s - last) < _SLACK_S else first


@lru_cache(maxsize=256)
def _year_of(minute: str, written: str) -> int:
    latest = (datetime.fromisoformat(written) + timedelta(days=2)).isoformat(" ")
    return int(latest[:4]) - (minute > latest[5:16])


def _from_epoch(number: float) -> str | None:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them is plausible."""
    for earliest, latest, unit_ns in _EPOCH_UNITS:
        if earliest <= number < latest:
            if isinstance(number, float):
                return time_text(round(number * unit_ns / 1000) * 1000)
            return time_text(number * unit_ns)
    return None
