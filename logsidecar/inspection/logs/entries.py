"""A log's records, from any offset."""

from collections.abc import Sequence
from itertools import count, repeat
from typing import Any, NamedTuple

from logsidecar.decoding import Decoder
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.records import Pipeline
from logsidecar.records.model import RECORD_SPAN_BYTES, Decoded, Records
from logsidecar.records.text import with_details
from logsidecar.seeking import SMALL_CHUNK_BYTES, record_times, sample_times
from logsidecar.streams import NOTHING, Chunk, Cursor, Mark, Missing, Reader
from logsidecar.units import MIB

_MAX_LEAD_IN_BYTES = 16 * MIB


class Entry(NamedTuple):
    time_ns: int
    offset: int
    end: int  # where the next record starts
    reader: Reader
    run: Records
    row: int  # its index in the run
    is_context: bool = False

    @property
    def level(self) -> str | None:
        return self.run.levels[self.row]

    @property
    def extra(self) -> Any:
        return self.run.extras.get(self.row, NOTHING)

    @property
    def text(self) -> str:
        """The message, with the trace that a JSON line keeps apart."""
        message, extra = self.run.messages[self.row], self.run.extras.get(self.row)
        return with_details(message, extra) if extra else message

    def field(self, name: str) -> Any:
        return self.extra.get(name, self.run.common.get(name))


class Entries:
    def __init__(self, pipeline: Pipeline, reader: Reader, gaps: Gaps, max_bytes: int) -> None:
        self._decoder = Decoder(pipeline)
        self._cursor = Cursor()
        self._reader = reader
        self._gaps = gaps
        self._max_bytes = max_bytes
        self._size = SMALL_CHUNK_BYTES
        self._first = 0

    @property
    def position(self) -> int:
        return self._cursor.offset

    def skip_to(self, offset: int) -> None:
        """Leaves out records that start earlier. It decodes some, so as not to start in one."""
        oldest = self._reader.oldest()
        self._first = max(self._first, offset)
        if oldest > self.position and (self._cursor.context is None or offset >= oldest):
            self._cursor = Cursor(oldest)
        lead_in = RECORD_SPAN_BYTES
        while self._reader.seekable and (start := offset - lead_in) > self.position:
            found = self._reader.read(start, RECORD_SPAN_BYTES)
            start += found.data.find(b"\n") + 1 if isinstance(found, Chunk) else 0
            if lead_in >= _MAX_LEAD_IN_BYTES or not self._is_in_parts(start):
                self._cursor, self._size = Cursor(start), min(RECORD_SPAN_BYTES, self._max_bytes)
                return
            lead_in *= 2

    def _is_in_parts(self, offset: int) -> bool:
        """Whether an oversized record may be under way. Its parts depend on where it began."""
        reader, decoder = self._reader, Decoder(self._decoder.pipeline)
        step = decoder.step(reader, Cursor(offset), reader.end, RECORD_SPAN_BYTES, final=False)
        return not isinstance(step, Missing) and "split" in step.decoded.context

    def read(self, *, final: bool) -> list[Entry] | None:
        """None when no more can be had for now. `final`: do not wait for a record to go on."""
        reader, start = self._reader, self.position
        size, self._size = self._size, min(2 * self._size, self._max_bytes)
        if start >= reader.end:
            return None
        step = self._decoder.step(reader, self._cursor, reader.end, size, final=final)
        if isinstance(step, Missing):
            if step.end > self._first:
                self._gaps.note(reader, start, step)
            self._cursor = Cursor(step.end)
            return []
        if step.decoded.end == start:
            return None
        self._cursor = Cursor(step.decoded.end, step.decoded.context)
        entries = _entries(reader, step.decoded, self._times(step.decoded, step.chunk.marks))
        return [e for e in entries if e.offset >= self._first] if start < self._first else entries

    def _times(self, decoded: Decoded, marks: Sequence[Mark]) -> list[int]:
        times, stamped = record_times(decoded, marks)
        if 0 < stamped < len(times) and decoded.end < self._reader.end and self._reader.seekable:
            for next_ns in sample_times(self._decoder.pipeline, self._reader, decoded.end - 1)[:1]:
                times[stamped:] = [min(each, next_ns) for each in times[stamped:]]
        return times


def _entries(reader: Reader, decoded: Decoded, times: list[int]) -> list[Entry]:
    runs = [run for run in decoded.records if run.offsets]
    entries: list[Entry] = []
    run_ends = [*(run.offsets[0] for run in runs[1:]), decoded.end]
    for run, end in zip(runs, run_ends, strict=False):
        own_times, ends = times[len(entries) : len(entries) + len(run)], [*run.offsets[1:], end]
        columns = own_times, run.offsets, ends, repeat(reader), repeat(run), count(), repeat(False)
        entries += map(Entry._make, zip(*columns, strict=False))
    return entries
