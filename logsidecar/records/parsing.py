"""Finds each record's time, level and fields in its first line."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from logsidecar.records import json_lines
from logsidecar.records.clock import MINUTE, SECOND, ZONE, Clock
from logsidecar.records.levels import BY_NAME, RANKS, WORDS, level_of
from logsidecar.records.lines import without_colours
from logsidecar.records.model import Records
from logsidecar.records.traces import WRITER_PREFIX

# The usual names of keys, best first.
_MESSAGE_KEYS = ("message", "msg", "@message", "event", "log", "text", "body", "Message")
TIME_KEYS = ("timestamp_ns", "time", "timestamp", "@timestamp", "ts", "created", "asctime")
_LEVEL_KEYS = ("level", "levelname", "severity", "lvl", "log.level", "loglevel", "severity_text")
_ID_KEYS = {
    "trace_id": ("trace_id", "traceId", "traceID", "trace.id", "otelTraceID"),
    "span_id": ("span_id", "spanId", "spanID", "span.id", "otelSpanID"),
}

_UPPER = "|".join(WORDS)
_OTHER_CASE = "|".join(spelling for word in WORDS for spelling in (word.lower(), word.title()))
_GAP = r"[ \t\[\]|:-]"
_LEVEL_AFTER_STAMP = (
    # Up to two words, such as a logger's name and a pid, may stand before the level.
    rf"{_GAP}++(?:[^\s\[\]|:]{{1,80}}+{_GAP}++){{0,2}}?(?:level=|)"
    rf"({_UPPER}|[DIWECF](?= \d++ \d++\])"
    rf"|(?<=[\[=\t])(?:{_OTHER_CASE})|(?<=[\dZ] )(?:{_OTHER_CASE})(?=:))\b"
)
# Matches at every line, so that one pass gives one row for each. The groups are the level,
# minute, second, fraction, zone and level again of a stamped line, and the start of a line that
# needs a closer look.
_HEAD = re.compile(
    rf"\n(?:(?:{WRITER_PREFIX}|)(?:\[|(?=\d)|({_UPPER}):? ++\[?)"
    rf"({MINUTE}):({SECOND})(?:[.,](\d{{1,6}}+)\d*+|)({ZONE}|)(?:{_LEVEL_AFTER_STAMP}|)"
    rf"|( *+\{{|[\w.@]{{1,40}}+=|[IWEF]\d{{4}}|\[?(?:{_UPPER})\b|\(|\[rank|\[[IWEF]\d)|)",
    re.ASCII,
)
_PREFIX = re.compile(WRITER_PREFIX)
_GLOG = re.compile(rf"\[?([IWEF])(\d{{4}})?(\d\d)(\d\d) (\d\d:\d\d):({SECOND})\.(\d+) ", re.ASCII)
_LEVEL_FIRST = re.compile(
    rf"\[?({_UPPER})(?:[:\]]| +[-|\[]| (\d\d-\d\d \d\d:\d\d):({SECOND})\b)", re.ASCII
)
_PAIR = re.compile(r'(?<!\S)([\w.@]++)=(?:"((?:[^"\\]++|\\.)*+)"?|(\S*+))')
_TROUBLE = re.compile(r"(?i)exception|error|fail|traceback|:\s*$")


class _Keys(NamedTuple):
    message: tuple[str, ...]
    time: tuple[str, ...]
    level: tuple[str, ...]
    ids: tuple[tuple[str, str], ...]


_USUAL_KEYS = frozenset(_MESSAGE_KEYS + TIME_KEYS + _LEVEL_KEYS).union(*_ID_KEYS.values())


@lru_cache(maxsize=128)
def _keys_among(keys: frozenset[str]) -> _Keys:
    def present(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in keys)

    ids = tuple((field, key) for field, names in _ID_KEYS.items() for key in present(names)[:1])
    return _Keys(present(_MESSAGE_KEYS), present(TIME_KEYS), present(_LEVEL_KEYS), ids)


def announces(line: str, custom: re.Pattern[str] | None) -> bool | None:
    """Whether a log line could be about a trace that follows it. None if it is no log line."""
    level: str | None
    _, minute, _, _, _, _, other = head = _HEAD.findall("\n" + line[:400])[0]
    if custom and (match := custom.search(line)):
        level = level_of(match.groupdict().get("level"))
    elif minute:
        level = BY_NAME.get(head[0] or head[5])
    elif other and (match := _match_unprefixed(line, _GLOG, _LEVEL_FIRST)):
        level = BY_NAME[match[1]]
    else:
        return None
    return level is None or RANKS[level] >= RANKS["warning"] or bool(_TROUBLE.search(line))


def _match_unprefixed(line: str, *patterns: re.Pattern[str]) -> re.Match[str] | None:
    start = prefix.end() if (prefix := _PREFIX.match(line)) else 0
    return next(filter(None, (pattern.match(line, start) for pattern in patterns)), None)


class Parser:
    """Fills in records whose messages are single lines, and whose times are those of writing."""

    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self._written = records.times

    def parse(self, joined: str, custom: re.Pattern[str] | None) -> None:
        """`joined` is the messages, each after a newline."""
        records, heads = self._records, _HEAD.findall(joined)
        known, stamp = self._clock.minutes.get, self._clock.stamp
        records.times = [
            (
                f"{start}{second}.{fraction}000Z"
                if len(fraction) == 3 and (start := known(minute + zone))
                else (minute and stamp(minute, second, fraction, zone, written)) or written
            )
            for (_, minute, second, fraction, zone, _, _), written in zip(
                heads, self._written, strict=True
            )
        ]
        level_named = BY_NAME.get
        records.levels = [level_named(head[0] or head[5]) for head in heads]
        others = {index: head[6] for index, head in enumerate(heads) if head[6]}
        if custom:
            for index, match in enumerate(map(custom.search, records.messages)):
                if match:
                    others.pop(index, None)
                    self._custom(index, match)
        wary = len(others) < 50 or json_lines.may_hold_huge_integer(joined)
        for index, start in others.items():
            if start[-1] == "{":
                self._json(index, wary)
            elif start[-1] == "=":
                self._logfmt(index)
            else:
                self._level_first(index)

    def _json(self, index: int, wary: bool) -> None:
        messages = self._records.messages
        fields = json_lines.load_object(messages[index], wary)
        if fields is None:
            return
        keys = _keys_among(_USUAL_KEYS.intersection(fields))
        for key in keys.message:
            if isinstance(fields[key], str):
                messages[index] = without_colours(fields.pop(key))
                break
        self._take(index, fields, keys, {"fields": fields} if fields else {})

    def _logfmt(self, index: int) -> None:
        pairs = _PAIR.findall(self._records.messages[index])
        fields = {key: quoted or bare for key, quoted, bare in reversed(pairs)}
        self._take(index, fields, _keys_among(_USUAL_KEYS.intersection(fields)), {})

    def _custom(self, index: int, match: re.Match[str]) -> None:
        groups = {name: value for name, value in match.groupdict().items() if value is not None}
        keys = _keys_among(_USUAL_KEYS.intersection(groups))
        self._take(index, groups, keys, {"fields": groups} if groups else {})

    def _take(self, index: int, fields: dict[str, Any], keys: _Keys, extra: dict[str, Any]) -> None:
        records = self._records
        for key in keys.time:
            if time := self._clock.read(fields[key], self._written[index]):
                records.times[index] = time
                break
        for key in keys.level:
            if level := level_of(fields[key]):
                records.levels[index] = level
                break
        for field, key in keys.ids:
            if isinstance(fields[key], str) and fields[key].strip("0"):
                extra[field] = fields[key]
        if extra:
            records.extras[index] = extra

    def _level_first(self, index: int) -> None:
        records, clock, written = self._records, self._clock, self._written[index]
        line, time = records.messages[index], None
        if prefix := _PREFIX.match(line):
            line = line[prefix.end() :]
        if match := _GLOG.match(line):
            _, year, month, day, minute, second, fraction = match.groups()
            minute = f"{month}-{day} {minute}"
            if year:
                time = clock.stamp(f"{year}-{minute}", second, fraction, "", written)
            else:
                time = clock.stamp_without_year(minute, second, fraction, written)
        elif (match := _LEVEL_FIRST.match(line)) and match[2]:
            time = clock.stamp_without_year(match[2], match[3], "", written)
        if match:
            records.levels[index] = BY_NAME[match[1]]
            records.times[index] = time or written
