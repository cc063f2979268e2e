"""Records as sinks need them: JSON, times as numbers, and ids."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import orjson
import stringzilla

from logsidecar.records.clock import time_ns
from logsidecar.records.model import Records
from logsidecar.settings.values import LEVELS

_BEFORE_MESSAGE: dict[str | None, bytes] = {None: b'","message":"'}
_BEFORE_MESSAGE |= {level: b'","level":"%s","message":"' % level.encode() for level in LEVELS}
# JSON leaves this character alone, so a whole column can be escaped at once and told apart.
_SEPARATOR = "\x7f"
# JSON allows these raw, but terminals obey the C1 controls and some readers end a line at the rest.
_UNSAFE = (
    (b"\xc2", re.compile(rb"\xc2[\x80-\x9f]")),
    (b"\xe2\x80", re.compile(rb"\xe2\x80[\xa8\xa9]")),
)
_LINE_END = orjson.Fragment(b"\n")
_PLACES = {bytes: b"%b", int: b"%d"}

_Column = bytes | list[bytes] | list[int]  # one value for all records, or one for each


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, default=str)


def ndjson(records: Sequence[Records]) -> bytes:
    return b"".join(map(_lines, filter(None, records)))


def _safe(encoded: bytes) -> bytes:
    for start, pattern in _UNSAFE:
        at = stringzilla.find(encoded, start)
        # One pass for each kind of character, as `sub` takes over 100 bytes for each match.
        while at >= 0 and (match := pattern.search(encoded, at)):
            encoded = encoded.replace(match[0], b"\\u%04x" % ord(match[0].decode()))
            at = match.start()
    return encoded


def json_objects(run: Records) -> list[bytes]:
    return ndjson([run]).split(b"\n")[:-1]


def _lines(run: Records) -> bytes:
    """Escapes all messages at once, and makes of them a template that takes the other columns."""
    count, time, level = len(run), run.times[0], run.levels[0]
    same_time = time == run.times[-1] and run.times.count(time) == count
    same_level = run.levels.count(level) == count
    before: list[_Column] = [
        b'{"time":"',
        time.encode() if same_time else "\n".join(run.times).encode().split(b"\n"),
        _BEFORE_MESSAGE[level] if same_level else [_BEFORE_MESSAGE[each] for each in run.levels],
    ]
    offset: list[_Column] = [b',"offset":', run.offsets] if run.sends("offset") else []
    own, ending = _endings(run)
    after: list[_Column] = [b'"', *offset, *own, b"\n"]
    head, tail = _template(before), _template(after)

    separated = _escaped(_SEPARATOR.join(run.messages))
    between = separated.replace(_SEPARATOR.encode(), tail + head)
    if len(between) - len(separated) != (count - 1) * (len(tail + head) - 1):
        between = (tail + head).join(map(_escaped, run.messages))

    varying = [column for column in (*before, *after) if isinstance(column, list)]
    values: list[object] = [None] * (count * len(varying))
    for position, column in enumerate(varying):
        values[position :: len(varying)] = column
    # The common fields come last, since they are most of the bytes and each step copies them all.
    return (b"".join([head, between, tail]) % tuple(values)).replace(b"\n", ending)


def _escaped(text: str) -> bytes:
    return _safe(orjson.dumps(text))[1:-1].replace(b"%", b"%%")


def _template(columns: list[_Column]) -> bytes:
    return b"".join(
        column.replace(b"%", b"%%") if isinstance(column, bytes) else _PLACES[type(column[0])]
        for column in columns
    )


def _endings(run: Records) -> tuple[list[_Column], bytes]:
    """The records' own further fields, and what ends them all."""
    common = run.sent_common
    ending, extras = _members(common) + b"}\n", run.extras
    if not extras:
        return [], ending
    if not (all(extras.values()) and set().union(*extras.values()).isdisjoint(common)):
        merged = ({**common, **extras.get(index, {})} for index in range(len(run)))
        return [list(map(_members, merged))], b"}\n"
    members = _members_of_each(list(extras.values()))
    if list(extras) == list(range(len(run))):
        return [b",", members], ending
    encoded = [b""] * len(run)
    for index, each in zip(extras, members, strict=True):
        encoded[index] = b"," + each
    return [encoded], ending


def _members_of_each(objects: list[dict[str, Any]]) -> list[bytes]:
    """In one call, with a line end of its own making between the objects."""
    items: list[Any] = [_LINE_END] * (2 * len(objects) - 1)
    items[::2] = objects
    return _safe(dumps(items))[2:-2].split(b"},\n,{")


def _members(fields: Any) -> bytes:
    return b"," + _safe(dumps(dict(fields)))[1:-1] if fields else b""


def epoch_ns(records: Records) -> list[int]:
    known = {time: time_ns(time) for time in set(records.times)}
    return [known[time] for time in records.times]


def record_ids(records: Records) -> list[str]:
    """The checksum tells apart two records at an offset that a power cut made a writer reuse."""
    stream = records.common["stream"]
    checksums = map(zlib.crc32, map(str.encode, records.messages))
    return [f"{stream}-{o}-{c:08x}" for o, c in zip(records.offsets, checksums, strict=True)]
