"""Finds each record's time, level and fields in its first line."""

import re
from collections.abc import Iterable

from logsidecar.records import json_lines, keys
from logsidecar.records.clock import USUAL_STAMP, Clock
from logsidecar.records.formats import deaths, heads, prefixes
from logsidecar.records.formats.prefixes import prefix_of
from logsidecar.records.levels import BY_NAME, RANKS
from logsidecar.records.model import Records
from logsidecar.records.patterns import UserPattern, built_in

# Matches at every line, so that one pass gives one `clock.Stamp` for each. The last group is the
# start of a line that has no ISO stamp in front and needs a closer look. A printed dict needs none.
_HEAD = (
    rf"(?a)\n{prefixes.RUN}(?:{heads.ISO.pattern}"
    rf"|(?=(\{{(?!')| ++\{{|[\w.@]{{1,40}}+=|{heads.OTHER_THAN_ISO}))|)"
)
# The commonest of those heads, at half the cost. It too matches at every line.
_USUAL_HEAD = re.compile(
    rf"(?a)\n(?:\[?+({USUAL_STAMP}){heads.GAP}++([DIWECF](?= \d++ \d++\])|{heads.UPPER})\b|).*+"
)
_PAIR = re.compile(r'(?<!\S)([\w.@]++)=(?:"((?>(?:[^"\\]++|\\.)*))"?|(\S*+))')
_LOGFMT_KEYS = keys.TIME_KEYS + keys.LEVEL_KEYS + keys.TRACE_KEYS + keys.SPAN_KEYS
_LOGFMT = re.compile(f"=(?:{'|'.join(f'(?<={key}=)' for key in _LOGFMT_KEYS)})")
_SAMPLES = 16


def parse(
    records: Records, joined: str, custom: UserPattern | None, clock: Clock, keep_json: bool
) -> None:
    """Fills in records whose messages are single lines, and whose times are those of writing.

    `joined` is the messages, each after a newline.
    """
    messages, written = records.messages, records.times
    if not custom and json_lines.all_begin_with_a_brace(joined, len(messages)):
        _parse_json(records, dict(enumerate(messages)), {}, clock, keep_json)
        return
    if (rest := _parse_usual(records, joined, clock)) is None:
        records.times, records.levels, others = _read_heads(joined, written, clock)
    elif not rest:
        others = {}
    else:
        joined = "".join(f"\n{messages[index]}" for index in rest)
        times, levels, others = _read_heads(joined, [written[index] for index in rest], clock)
        others = {rest[position]: start for position, start in others.items()}
        for index, time, level in zip(rest, times, levels, strict=True):
            records.times[index], records.levels[index] = time, level
    if custom:
        matches = enumerate(map(custom.find, messages))
        groups = {index: _named_groups(match) for index, match in matches if match}
        others = {index: start for index, start in others.items() if index not in groups}
        named = keys.Keyed(records, groups)
        named.keep_as_fields()
        named.read(clock)
    if others:
        _parse_others(records, others, clock, keep_json)


def _parse_usual(records: Records, joined: str, clock: Clock) -> list[int] | None:
    """Returns the indexes that are left to do, or None if it has done nothing."""
    if (count := len(records)) < _SAMPLES:
        return None
    samples = ["", *records.messages[:: count // _SAMPLES + 1]]
    found = [stamp for stamp, _ in _USUAL_HEAD.findall("\n".join(samples)) if stamp]
    if 4 * len(found) < 3 * (len(samples) - 1):
        return None
    groups = _USUAL_HEAD.split(joined)  # one flat list, where `findall` makes a tuple a line
    stamps, levels = groups[1::3], groups[2::3]
    rest = [] if all(stamps) else [index for index, stamp in enumerate(stamps) if not stamp]
    for index in rest:
        stamps[index] = found[0]
    if (times := clock.usual_stamps(stamps)) is None:
        return None
    records.times, records.levels = times, list(map(BY_NAME.get, levels))
    return rest


def _read_heads(
    joined: str, written: list[str], clock: Clock
) -> tuple[list[str], list[str | None], dict[int, str]]:
    """Each line's time and level, and the lines that need a closer look."""
    heads, level_named = built_in(_HEAD).findall(joined), BY_NAME.get
    levels = [level_named(head[0] or head[5]) for head in heads]
    others = {index: head[6] for index, head in enumerate(heads) if head[6]}
    return clock.stamps(heads, written), levels, others


def _parse_others(records: Records, others: dict[int, str], clock: Clock, keep_json: bool) -> None:
    """`others` has how each of these lines starts."""
    messages = records.messages
    braced = {index: messages[index] for index, start in others.items() if start[-1] == "{"}
    if braced:
        before = {at: prefix_of(line) for at, line in braced.items() if line[0] != "{"}
        braced |= {at: braced[at][len(prefix) :] for at, prefix in before.items()}
        _parse_json(records, braced, before, clock, keep_json)
    _parse_heads(
        records, {at: start for at, start in others.items() if start[-1] not in "{="}, clock
    )
    logfmt = {}
    for index, start in others.items():
        if start[-1] == "=" and _LOGFMT.search(messages[index]):
            pairs = reversed(_PAIR.findall(messages[index]))
            found = {key: quoted or bare for key, quoted, bare in pairs}
            logfmt[index] = {"time": found["t"]} | found if "t" in found else found  # Grafana's
    keys.Keyed(records, logfmt).read(clock)


def _parse_json(
    records: Records, lines: dict[int, str], before: dict[int, str], clock: Clock, keep_json: bool
) -> None:
    """`before` has the prefixes that were taken off some of the lines."""
    objects = keys.Keyed(records, json_lines.load_objects(lines))
    if not keep_json:
        objects.take_messages(before)
        objects.keep_as_fields()
    objects.read(clock)


def _named_groups(match: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in match.groupdict().items() if value is not None}


def _parse_heads(records: Records, texts: dict[int, str], clock: Clock) -> None:
    """Given the text of these lines' heads. Those of one second are mostly alike."""
    levels, times = records.levels, records.times
    known: dict[tuple[str, str], tuple[str | None, str]] = {}
    for index, text in texts.items():
        line, written = records.messages[index], times[index]
        if found := known.get((text, written)):
            levels[index], times[index] = found
        elif head := heads.head_of(line, len(prefix_of(line))):
            state, time = clock.state, clock.of_groups(head.groups, written)
            levels[index], times[index] = head.level, time or written
            if time and clock.state is state:  # in a repeated hour, the order of lines decides
                known[text, written] = head.level, time


def note_deaths(records: Records, indexes: Iterable[int]) -> None:
    """Gives a level to those of these records that begin with a notice of death."""
    for index in indexes:
        line = records.messages[index].partition("\n")[0]
        prefix = prefix_of(line)
        text = line[head.end if (head := heads.head_of(line, len(prefix))) else len(prefix) :]
        notice = deaths.notice_in(
            prefixes.without_count(text), has_prefix=bool(prefix) and not head
        )
        if notice and RANKS[notice.level] > RANKS[records.levels[index]]:
            records.levels[index] = notice.level
