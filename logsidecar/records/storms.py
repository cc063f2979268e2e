"""Replaces floods of records with notices that count them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NamedTuple

from logsidecar.records.encoding import dumps
from logsidecar.records.hints import as_ascii
from logsidecar.records.keys import TIME_KEYS
from logsidecar.records.model import Context, Timing

MAX_CYCLE_LINES = 8
_EXCERPT_CHARS = 200
_RATE_NOTICE_S = 1.0
# Stamped and unstamped lines of one file can be in different seconds at once.
_SECONDS_COUNTED = 4
_STAMP = re.compile(
    r"\d(?:\d{3}[-/]\d\d[-/]\d\d[ T]\d|)\d:\d\d:\d\d(?:[.,]\d+|)"
    r"|1(?:(?<=ts=1)|(?<=time=1))\d{9}[\d.]*"
)
_IN_STAMPS = b"0123456789-/ T:.,?"  # the last stands for the digits of other scripts


class Row(NamedTuple):
    offset: int
    message: str
    time: str
    level: str | None
    extra: dict[str, Any] | None


class _Seen(NamedTuple):
    """A recent line, and its repeats that no notice has told of yet."""

    excerpt: str
    level: str | None
    repeats: int
    offset: int  # of the last repeat, so that the notice has an id of its own
    time: str
    seen_s: float


class _Counter:
    """Tells of what it has left out once `period_s` has passed since the first of it."""

    def __init__(self, period_s: float, state: Context, timing: Timing) -> None:
        self._period_s, self._timing, self._now_s = period_s, timing, timing.now_ns / 1e9
        self._since_s: float | None = state.get("since_s")

    @property
    def wake_after_s(self) -> float | None:
        if self._since_s is None:
            return None
        was_set_back = self._since_s > self._now_s
        return 0 if was_set_back else max(self._since_s + self._period_s - self._now_s, 0)


class Repeats(_Counter):
    """Counts, rather than sends, a record that is one of the last few sent but for its stamp."""

    def __init__(self, period_s: float, state: Context, timing: Timing) -> None:
        super().__init__(period_s, state, timing)
        recent = {key: _Seen(*seen) for key, *seen in state.get("recent", ())}
        now_s = self._now_s
        self._recent = {k: s for k, s in recent.items() if s.repeats or now_s - s.seen_s < period_s}

    @property
    def state(self) -> Context:
        recent = [[key, *seen] for key, seen in self._recent.items()]
        return {"recent": recent, "since_s": self._since_s} if recent else {}

    def filter(self, rows: list[Row]) -> list[Row]:
        kept: list[Row] = []
        if len(rows) > 2 * MAX_CYCLE_LINES + 1 and not _may_repeat(rows):
            # The first can repeat lines of the chunk before, and the last are needed for the next.
            kept += self._count(rows[: MAX_CYCLE_LINES + 1])
            kept += rows[MAX_CYCLE_LINES + 1 : -MAX_CYCLE_LINES]
            rows = rows[-MAX_CYCLE_LINES:]
            self._recent.clear()
        kept += self._count(rows)
        if self._timing.final or self.wake_after_s == 0:
            kept += self._notices()
        return kept

    def _count(self, rows: list[Row]) -> Iterator[Row]:
        recent, now_s = self._recent, self._now_s
        for row in rows:
            key = _identity(row)
            if seen := recent.pop(key, None):  # put back last, so that the order is that of use
                recent[key] = _Seen(*seen[:2], seen.repeats + 1, row.offset, row.time, now_s)
                self._since_s = now_s if self._since_s is None else self._since_s
                continue
            if self._since_s is not None:
                yield from self._notices()
            yield row
            if key:
                excerpt = row.message[:_EXCERPT_CHARS].partition("\n")[0]
                recent[key] = _Seen(excerpt, row.level, 0, row.offset, row.time, now_s)
            if len(recent) > MAX_CYCLE_LINES:
                del recent[next(iter(recent))]

    def _notices(self) -> Iterator[Row]:
        self._since_s = None
        for key, seen in self._recent.items():
            if seen.repeats:
                self._recent[key] = seen._replace(repeats=0, seen_s=self._now_s)
                message = f"repeated {seen.repeats} times: {seen.excerpt}"
                extra = {"notice": True, "fields": {"repeated": seen.repeats}}
                yield Row(seen.offset, message, seen.time, seen.level, extra)


def _may_repeat(rows: list[Row]) -> bool:
    """False only if each has an identity that none of the few before it has."""
    if any("part" in extra for extra in filter(None, map(attrgetter("extra"), rows))):
        return True
    # Only messages that are alike without any character of a stamp can be alike without the stamp.
    text = as_ascii("\0".join(map(attrgetter("message"), rows)))
    rough = text.translate(None, _IN_STAMPS).split(b"\0")
    if len(rough) != len(rows):
        return True
    counts, last_at = Counter(rough), dict[str, int]()
    for index in [index for index, each in enumerate(rough) if counts[each] > 1]:
        key = _identity(rows[index])
        if key in last_at and index - last_at[key] <= MAX_CYCLE_LINES:
            return True
        last_at[key] = index
    return False


def _identity(row: Row) -> str:
    """Empty for a part of a split record, which must stay whole."""
    text = f"{row.level} {_STAMP.sub('', row.message, 1)}".encode()
    if row.extra:
        if "part" in row.extra:
            return ""
        fields = row.extra.get("fields", {})
        text += dumps({key: value for key, value in fields.items() if key not in TIME_KEYS})
    return blake2b(text, digest_size=8).hexdigest()


class RateLimit(_Counter):
    """Goes by the records' own times, so that a backlog is not taken for a flood."""

    def __init__(self, per_second: int, state: Context, timing: Timing) -> None:
        self._per_second = per_second
        super().__init__(_RATE_NOTICE_S, state, timing)
        self._sent: dict[str, int] = dict(state.get("sent", ()))
        self._left_out: int = state.get("left_out", 0)
        self._last: list[Any] = state.get("last", [])  # offset and time of the last one left out

    @property
    def state(self) -> Context:
        sent = [list(item) for item in self._sent.items()]
        untold = {"left_out": self._left_out, "since_s": self._since_s, "last": self._last}
        return {"sent": sent, **(untold if self._left_out else {})}

    def filter(self, rows: Iterable[Row]) -> Iterator[Row]:
        sent = self._sent
        for row in rows:
            second = row.time[:19]
            if sent.get(second, 0) >= self._per_second:
                is_count = row.extra and row.extra.get("notice")
                self._left_out += row.extra["fields"]["repeated"] if row.extra and is_count else 1
                self._last = [row.offset, row.time]
                self._since_s = self._now_s if self._since_s is None else self._since_s
                continue
            if self._left_out:
                yield self._notice()
            yield row
            sent[second] = sent.get(second, 0) + 1
            if len(sent) > _SECONDS_COUNTED:
                del sent[next(iter(sent))]
        if self._left_out and (self._timing.final or self.wake_after_s == 0):
            yield self._notice()

    def _notice(self) -> Row:
        count, self._left_out, self._since_s = self._left_out, 0, None
        limit = f"the limit of {self._per_second} a second" if self._per_second else "a past limit"
        message = f"left out {count} records over {limit}"
        extra = {"notice": True, "fields": {"left_out": count}}
        return Row(self._last[0], message, self._last[1], "warning", extra)
