"""Records as sinks need them: JSON, times as numbers, and ids."""

import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import orjson

from logsidecar.records.model import Records


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, default=str)


def ndjson(records: Sequence[Records]) -> bytes:
    return b"".join(dumps(row) + b"\n" for run in records for row in run.rows())


def epoch_ns(records: Records) -> list[int]:
    return [round(datetime.fromisoformat(t).timestamp() * 1e6) * 1000 for t in records.times]


def record_ids(records: Records) -> list[str]:
    """The checksum tells apart two records at an offset that a power cut made a writer reuse."""
    stream = records.common["stream"]
    checksums = map(zlib.crc32, map(str.encode, records.messages))
    return [f"{stream}-{o}-{c:08x}" for o, c in zip(records.offsets, checksums, strict=True)]
