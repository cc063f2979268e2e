"""Bytes in, records out."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from logsidecar.records.fields import source_fields
from logsidecar.records.model import (
    CHUNK_BYTES,
    CHUNK_RECORDS,
    Context,
    Decoded,
    Records,
    Source,
    Timing,
)
from logsidecar.settings.model import Settings


def _time(ns: int) -> str:
    return datetime.fromtimestamp(ns / 1e9, UTC).isoformat(timespec="microseconds")


class Pipeline:
    def __init__(self, settings: Settings, options: Mapping[str, Any] | None = None) -> None:
        self._settings = settings
        self._options = options or {}

    def wants(self, source: Source) -> bool:
        include, exclude = self._options.get("INCLUDE"), self._options.get("EXCLUDE")
        if exclude and exclude.match(source.file):
            return False
        return not include or bool(include.match(source.file))

    def context_at(self, head: bytes, markers: Mapping[str, str]) -> Context:
        return {"markers": dict(markers)}

    def decode(
        self,
        source: Source,
        offset: int,
        data: bytes,
        marks: Sequence[tuple[int, int]],
        context: Context,
        timing: Timing,
    ) -> Decoded:
        *lines, tail = data.split(b"\n", CHUNK_RECORDS)
        full = len(lines) == CHUNK_RECORDS
        stuck = len(data) >= CHUNK_BYTES and not lines
        if tail and not full and (timing.final or timing.silent_s >= 3 or stuck):
            lines.append(tail)
            tail = b""
        offsets = list(accumulate((len(line) + 1 for line in lines), initial=offset))[:-1]
        messages = [line.decode(errors="replace") for line in lines]
        times = [_time(marks[0][1])] * len(lines)
        run = Records(self._common(source), offsets, messages, times, [None] * len(lines))
        wake = 3 - timing.silent_s if tail and not full and len(data) < CHUNK_BYTES else None
        return Decoded([run] if lines else [], offset + len(data) - len(tail), context, wake)

    def notice(
        self, source: Source, offset: int, time_ns: int, message: str, **fields: Any
    ) -> Records:
        extras = {0: {"notice": True, "fields": fields}}
        return Records(
            self._common(source), [offset], [message], [_time(time_ns)], ["warning"], extras
        )

    def _common(self, source: Source) -> dict[str, Any]:
        return {**(self._settings.labels or {}), **source_fields(source)}
