"""A log's records, from any offset."""

import time
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.places.place import RECORD_SPAN_BYTES, Log
from logsidecar.records.encoding import epoch_ns
from logsidecar.records.model import CHUNK_BYTES, Context, Decoded, Records, Timing
from logsidecar.records.pipeline import Pipeline
from logsidecar.records.text import with_details
from logsidecar.streams.model import NOTHING, Chunk, Mark, Missing
from logsidecar.units import KIB, NS_PER_S

SMALL_CHUNK_BYTES = 8 * KIB


class Entry(NamedTuple):
    time_ns: int
    offset: int
    end: int  # where the next record starts
    log: Log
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


class Decoder:
    def __init__(self, pipeline: Pipeline, log: Log, gaps: Gaps, max_bytes: int) -> None:
        self.position = 0
        self._pipeline = pipeline
        self._log = log
        self._gaps = gaps
        self._max_bytes = max_bytes
        self._size = SMALL_CHUNK_BYTES
        self._first = 0
        self._context: Context | None = None
        self._held_since: float | None = None

    def skip_to(self, offset: int) -> None:
        """Leaves out records that start earlier. It decodes some, so as not to start in one."""
        log, lead_in = self._log, offset - RECORD_SPAN_BYTES
        self._first = max(self._first, offset)
        if log.oldest() > self.position and (self._context is None or offset >= log.oldest()):
            self.position, self._context = log.oldest(), None
        if log.seekable and lead_in > self.position:
            found = log.read(lead_in, RECORD_SPAN_BYTES)
            skipped = found.data.find(b"\n") + 1 if isinstance(found, Chunk) else 0
            self.position, self._context = lead_in + skipped, None
            self._size = min(RECORD_SPAN_BYTES, self._max_bytes)

    def read(self, *, final: bool) -> list[Entry] | None:
        """None when no more can be had for now. `final`: do not wait for a record to go on."""
        size = self._size
        self._size = min(2 * size, self._max_bytes)
        while self.position < self._log.end:
            found = self._log.read(self.position, size)
            if isinstance(found, Missing):
                if found.end > self._first:
                    self._gaps.note(self._log, self.position, found)
                self.position, self._context = found.end, None
                return []
            decoded = self._decode(found, size, final)
            if decoded.end > self.position:
                self.position, self._context, self._held_since = decoded.end, decoded.context, None
                entries = _entries(self._log, decoded, self._times(decoded, found.marks))
                if found.offset < self._first:
                    return [entry for entry in entries if entry.offset >= self._first]
                return entries
            if len(found.data) < size:
                self._held_since = self._held_since or time.monotonic()
                break
            size *= 2
        return None

    def _times(self, decoded: Decoded, marks: Sequence[Mark]) -> list[int]:
        times, stamped = _times(decoded, marks)
        if 0 < stamped < len(times) and decoded.end < self._log.end and self._log.seekable:
            for next_ns in sample_times(self._pipeline, self._log, decoded.end - 1)[:1]:
                times[stamped:] = [min(each, next_ns) for each in times[stamped:]]
        return times

    def _decode(self, chunk: Chunk, size: int, final: bool) -> Decoded:
        log, now_ns = self._log, time.time_ns()
        if self._context is None:
            self._context = self._pipeline.context_at(log.head, log.markers_at(chunk.offset))
        at_end = chunk.offset + len(chunk.data) >= log.end
        held_s = time.monotonic() - self._held_since if self._held_since else 0
        timing = Timing(
            now_ns,
            silent_s=max(0, now_ns - log.written_ns) / NS_PER_S if at_end else 0,
            held_s=held_s,
            final=(final or log.finished) if at_end else len(chunk.data) < size,
        )
        return self._pipeline.decode(
            log.stream, chunk.offset, chunk.data, chunk.marks, self._context, timing
        )


def _entries(log: Log, decoded: Decoded, times: list[int]) -> list[Entry]:
    runs = [run for run in decoded.records if run.offsets]
    entries: list[Entry] = []
    ends = [*(run.offsets[0] for run in runs[1:]), decoded.end]
    for run, end in zip(runs, ends, strict=False):
        columns = (
            times[len(entries) : len(entries) + len(run)],
            run.offsets,
            [*run.offsets[1:], end],
            repeat(log),
            repeat(run),
            range(len(run)),
            repeat(False),
        )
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
    count = 0
    for index in reversed(range(len(times))):
        if times[index] not in marked:
            count = count or index + 1
        elif count:
            times[index] = min(times[index], times[index + 1])
    return times, count


def sample_times(pipeline: Pipeline, log: Log, offset: int) -> list[int]:
    """The times of a few records that start after the offset. Empty if there is no telling."""
    for size in (SMALL_CHUNK_BYTES, CHUNK_BYTES):
        found = log.read(offset, size)
        if isinstance(found, Missing):
            break
        start = found.data.find(b"\n") + 1
        context = pipeline.context_at(log.head, NOTHING)
        timing = Timing(time.time_ns(), 0, 0, final=offset + size >= log.end)
        data = found.data[start:]
        decoded = pipeline.decode(log.stream, offset + start, data, found.marks, context, timing)
        times, stamped = _times(decoded, found.marks)
        if start and times:
            return times[:stamped] or times
    return []
