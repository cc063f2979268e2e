"""Records as sinks need them: JSON, times as numbers, and ids."""

import re
import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import orjson

from logsidecar.records.levels import LEVELS
from logsidecar.records.model import Records

_BEFORE_MESSAGE: dict[str | None, bytes] = {None: b'","message":"'}
_BEFORE_MESSAGE |= {level: b'","level":"%s","message":"' % level.encode() for level in LEVELS}
# JSON leaves this character alone, so a whole column can be escaped at once and split again.
_SEPARATOR = "\x7f"
# JSON allows these raw, but terminals obey the C1 controls and some readers end a line at the rest.
_UNSAFE = (
    (b"\xc2", re.compile(rb"\xc2[\x80-\x9f]")),
    (b"\xe2", re.compile(rb"\xe2\x80[\xa8\xa9]")),
)


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, default=str)


def ndjson(records: Sequence[Records]) -> bytes:
    pieces: list[bytes] = []
    for run in filter(None, records):
        pieces += _pieces(run)
    encoded = b"".join(pieces)
    for first_byte, pattern in _UNSAFE:
        if first_byte in encoded:
            encoded = pattern.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), encoded)
    return encoded


def _pieces(run: Records) -> list[bytes]:
    """Works by column, and encodes once what the records share."""
    count, time, level = len(run), run.times[0], run.levels[0]
    columns: list[bytes | list[bytes]] = [b'{"time":"']
    columns.append(time.encode() if run.times.count(time) == count else _escaped(run.times))
    if run.levels.count(level) == count:
        columns.append(_BEFORE_MESSAGE[level])
    else:
        columns.append([_BEFORE_MESSAGE[level] for level in run.levels])
    columns += [_escaped(run.messages), b'","offset":', orjson.dumps(run.offsets)[1:-1].split(b",")]
    columns += _endings(run)
    return _interleaved(columns, count)


def _interleaved(columns: list[bytes | list[bytes]], count: int) -> list[bytes]:
    row: list[bytes] = []
    varying: dict[int, list[bytes]] = {}
    for column in columns:
        if isinstance(column, list):
            varying[len(row)] = column
            row.append(b"")
        elif row and row[-1]:
            row[-1] += column
        else:
            row.append(column)
    pieces = row * count
    for position, values in varying.items():
        pieces[position :: len(row)] = values
    return pieces


def _escaped(texts: list[str]) -> list[bytes]:
    escaped = orjson.dumps(_SEPARATOR.join(texts)).split(_SEPARATOR.encode())
    if len(escaped) != len(texts):
        return [orjson.dumps(text)[1:-1] for text in texts]
    escaped[0] = escaped[0][1:]
    escaped[-1] = escaped[-1][:-1]
    return escaped


def _endings(run: Records) -> list[bytes | list[bytes]]:
    ending, extras = _members(run.common) + b"}\n", run.extras
    if not extras:
        return [ending]
    if not (all(extras.values()) and set().union(*extras.values()).isdisjoint(run.common)):
        merged = ({**run.common, **extras.get(index, {})} for index in range(len(run)))
        return [list(map(_members, merged)), b"}\n"]
    encoded = [b""] * len(run)
    for index, extra in extras.items():
        encoded[index] = b"," + orjson.dumps(extra, str)[1:-1]
    return [encoded, ending]


def _members(fields: Any) -> bytes:
    return b"," + dumps(dict(fields))[1:-1] if fields else b""


def epoch_ns(records: Records) -> list[int]:
    parse = datetime.fromisoformat
    known = {time: round(parse(time).timestamp() * 1e6) * 1000 for time in set(records.times)}
    return [known[time] for time in records.times]


def record_ids(records: Records) -> list[str]:
    """The checksum tells apart two records at an offset that a power cut made a writer reuse."""
    stream = records.common["stream"]
    checksums = map(zlib.crc32, map(str.encode, records.messages))
    return [f"{stream}-{o}-{c:08x}" for o, c in zip(records.offsets, checksums, strict=True)]
