"""Finds each record's time, level and fields in its first line."""

import re
from itertools import repeat
from operator import itemgetter

from logsidecar.records import json_lines, keys, traces
from logsidecar.records.clock import MINUTE, SECOND, USUAL_STAMP, ZONE, Clock
from logsidecar.records.levels import BY_NAME, RANKS, WORDS, level_of
from logsidecar.records.model import Records
from logsidecar.records.patterns import UserPattern

_UPPER = "|".join(WORDS)
_OTHER_CASE = "|".join(spelling for word in WORDS for spelling in (word.lower(), word.title()))
_GAP = r"[ \t\[\]|:-]"
_LEVEL_AFTER_STAMP = (
    # Up to two words, such as a logger's name and a pid, may stand before the level.
    rf"{_GAP}++(?:[^\s\[\]|:]{{1,80}}+{_GAP}++){{0,2}}?(?:level=|)"
    rf"([DIWECF](?= \d++ \d++\])|{_UPPER}"
    rf"|(?<=[\[=\t])(?:{_OTHER_CASE})|(?<=[\dZ] )(?:{_OTHER_CASE})(?=:))\b"
)
# Matches at every line, so that one pass gives one `clock.Stamp` for each. The last group is the
# start of a line that has no stamp in front and needs a closer look.
_HEAD = re.compile(
    rf"\n(?:(?:{traces.WRITER_PREFIX}|)(?:\[|({_UPPER}):? ++\[?|)"
    rf"({MINUTE}):({SECOND})(?:[.,](\d{{1,6}}+)\d*+|)({ZONE}|)(?(1)|(?:{_LEVEL_AFTER_STAMP}|))"
    rf"|(\{{| ++\{{|[\w.@]{{1,40}}+=|[IWEF]\d{{4}}|\[?(?:{_UPPER})\b|\(|\[rank|\[[IWEF]\d)|)"
    r"[^\n]*+",  # which passes over the rest of a line sooner than the search does
    re.ASCII,
)
# The commonest of those heads, at half the cost. It too matches at every line.
_USUAL_HEAD = re.compile(
    rf"(?a)\n(?:\[?+({USUAL_STAMP}){_GAP}++([DIWECF](?= \d++ \d++\])|{_UPPER})\b|)[^\n]*+"
)
_PREFIX = re.compile(traces.WRITER_PREFIX)
_GLOG = re.compile(rf"\[?([IWEF])(\d{{4}})?(\d\d)(\d\d) (\d\d:\d\d):({SECOND})\.(\d+) ", re.ASCII)
_LEVEL_FIRST = re.compile(
    rf"\[?({_UPPER})(?:[:\]]| +[-|\[]| (\d\d-\d\d \d\d:\d\d):({SECOND})\b)", re.ASCII
)
_PAIR = re.compile(r'(?<!\S)([\w.@]++)=(?:"((?:[^"\\]++|\\.)*+)"?|(\S*+))')
_LOGFMT_KEYS = keys.TIME_KEYS + keys.LEVEL_KEYS + keys.TRACE_KEYS + keys.SPAN_KEYS
_LOGFMT = re.compile(f"=(?:{'|'.join(f'(?<={key}=)' for key in _LOGFMT_KEYS)})")
_SAMPLES = 16
_TROUBLE = re.compile(r"(?i)exception|error|fail|traceback|:\s*$")


def announces(line: str, custom: UserPattern | None) -> bool | None:
    """Whether a log line could be about a trace that follows it. None if it is no log line."""
    level: str | None
    _, minute, _, _, _, _, other = head = _HEAD.findall("\n" + line[:400])[0]
    if custom and (match := custom.find(line)):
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


def parse(
    records: Records, joined: str, custom: UserPattern | None, clock: Clock, keep_json: bool
) -> None:
    """Fills in records whose messages are single lines, and whose times are those of writing.

    `joined` is the messages, each after a newline.
    """
    messages, written = records.messages, records.times
    if messages[0].startswith("{") and all(map(str.startswith, messages, repeat("{"))):
        others = dict.fromkeys(range(len(messages)), "{")
    elif (rest := _parse_usual(records, joined, clock)) is None:
        records.times, records.levels, others = _read_heads(joined, written, clock)
    else:
        joined = "".join(f"\n{messages[index]}" for index in rest)
        times, levels, others = _read_heads(joined, [written[index] for index in rest], clock)
        others = {rest[position]: last for position, last in others.items()}
        for index, time, level in zip(rest, times, levels, strict=True):
            records.times[index], records.levels[index] = time, level
    if custom:
        matches = enumerate(map(custom.find, messages))
        groups = {index: _named_groups(match) for index, match in matches if match}
        others = {index: last for index, last in others.items() if index not in groups}
        named = keys.Keyed(records, groups)
        named.keep_as_fields()
        named.read(clock)
    if others:
        _parse_others(records, others, clock, keep_json)


def _parse_usual(records: Records, joined: str, clock: Clock) -> list[int] | None:
    """Returns the indexes that are left to do, or None if it has done nothing."""
    count = len(records)
    samples = ["", *records.messages[:: count // _SAMPLES + 1]]
    found = [stamp for stamp, _ in _USUAL_HEAD.findall("\n".join(samples)) if stamp]
    if 4 * len(found) < 3 * (len(samples) - 1):
        return None
    rows = _USUAL_HEAD.findall(joined)
    stamps = list(map(itemgetter(0), rows))
    rest = [] if all(stamps) else [index for index, stamp in enumerate(stamps) if not stamp]
    for index in rest:
        stamps[index] = found[0]
    if (times := clock.usual_stamps(stamps)) is None:
        return None
    records.times, records.levels = times, list(map(BY_NAME.get, map(itemgetter(1), rows)))
    return rest


def _read_heads(
    joined: str, written: list[str], clock: Clock
) -> tuple[list[str], list[str | None], dict[int, str]]:
    """Each line's time and level, and the lines that need a closer look."""
    heads, level_named = _HEAD.findall(joined), BY_NAME.get
    levels = [level_named(head[0] or head[5]) for head in heads]
    others = {index: head[6][-1] for index, head in enumerate(heads) if head[6]}
    return clock.stamps(heads, written), levels, others


def _parse_others(records: Records, others: dict[int, str], clock: Clock, keep_json: bool) -> None:
    """`others` has the last character of how each of these lines starts."""
    messages = records.messages
    braced = {index: messages[index] for index, last in others.items() if last == "{"}
    if braced:
        objects = keys.Keyed(records, json_lines.load_objects(braced))
        if not keep_json:
            objects.take_messages()
            objects.keep_as_fields()
        objects.read(clock)
    if len(braced) == len(others):
        return
    logfmt = {}
    for index, last in others.items():
        if last not in "{=":
            _parse_level_first(records, index, clock)
        elif last == "=" and _LOGFMT.search(messages[index]):
            pairs = reversed(_PAIR.findall(messages[index]))
            logfmt[index] = {key: quoted or bare for key, quoted, bare in pairs}
    keys.Keyed(records, logfmt).read(clock)


def _named_groups(match: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in match.groupdict().items() if value is not None}


def _parse_level_first(records: Records, index: int, clock: Clock) -> None:
    written = records.times[index]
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
