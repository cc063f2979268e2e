"""A log's records, from any offset."""

import time
from collections.abc import Sequence
from itertools import count, repeat
from typing import Any, NamedTuple

from logsidecar.decoding import Decoder
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.records import Pipeline, epoch_ns
from logsidecar.records.model import CHUNK_BYTES, RECORD_SPAN_BYTES, Decoded, Records, Timing
from logsidecar.records.text import with_details
from logsidecar.streams import NOTHING, Chunk, Cursor, Mark, Missing, Reader
from logsidecar.units import KIB, MIB

SMALL_CHUNK_BYTES = 8 * KIB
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
        times, stamped = _times(decoded, marks)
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


def _times(decoded: Decoded, marks: Sequence[Mark]) -> tuple[list[int], int]:
    """The time of each record, and how many there are up to the last one with a stamp.

    A line without a stamp has its mark's time, which can be far too late: in a file that no
    sidecar watched, it is that of the last write. Here it is no later than the next stamp.
    """
    times = [each for run in decoded.records for each in epoch_ns(run)]
    marked = {time_ns - time_ns % 1000 for _, time_ns in marks}
    if marked.isdisjoint(times):
        return times, len(times)
    if marked.issuperset(times):
        return times, 0
    stamped = 0
    for index in reversed(range(len(times))):
        if times[index] not in marked:
            stamped = stamped or index + 1
        elif stamped:
            times[index] = min(times[index], times[index + 1])
    return times, stamped


def sample_times(pipeline: Pipeline, reader: Reader, offset: int) -> list[int]:
    """The times of a few records that start after the offset. Empty if there is no telling."""
    times, stamped = sample(pipeline, reader, offset)
    return times[:stamped] or times


def sample(pipeline: Pipeline, reader: Reader, offset: int) -> tuple[list[int], int]:
    """Those times, and how many there are up to the last record with a stamp."""
    for size in (SMALL_CHUNK_BYTES, CHUNK_BYTES):
        found = reader.read(offset, size)
        if isinstance(found, Missing):
            break
        start = found.data.find(b"\n") + 1 if offset else 0
        context = pipeline.context_at(reader.head, NOTHING)
        timing = Timing(time.time_ns(), 0, 0, final=offset + size >= reader.end)
        chunk = offset + start, found.data[start:], found.marks
        decoded = pipeline.decode(reader.stream, chunk, context, timing)
        times, stamped = _times(decoded, found.marks)
        if (start or not offset) and times:
            return times, stamped
    return [], 0
