"""Finds a time in a stream, for `--since` and for START alike."""

import time
from collections.abc import Callable, Sequence

from logsidecar.records import CHUNK_BYTES, Decoded, Pipeline, Timing, epoch_ns
from logsidecar.records.patterns import Allowance
from logsidecar.streams import NOTHING, Mark, Missing, Reader
from logsidecar.units import KIB, NS_PER_S

SMALL_CHUNK_BYTES = 8 * KIB
# How far the times within one file may be out of order, as threads and buffers make them.
DISORDER_NS = 5 * NS_PER_S


def narrowed(
    pipeline: Pipeline,
    reader: Reader,
    span: tuple[int, int],
    is_early: Callable[[list[int]], bool],
    allowance: Allowance | None = None,
) -> tuple[int, int]:
    """The chunk of the span in which the samples' times stop being early."""
    low, high = span
    while high - low > CHUNK_BYTES and reader.seekable:
        middle = (low + high) // 2
        if is_early(sample_times(pipeline, reader, middle, allowance)):
            low = middle
        else:
            high = middle
    return low, high


def record_times(decoded: Decoded, marks: Sequence[Mark]) -> tuple[list[int], int]:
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


def sample_times(
    pipeline: Pipeline, reader: Reader, offset: int, allowance: Allowance | None = None
) -> list[int]:
    """The times of a few records that start after the offset. Empty if there is no telling."""
    times, stamped = sample(pipeline, reader, offset, allowance)
    return times[:stamped] or times


def sample(
    pipeline: Pipeline, reader: Reader, offset: int, allowance: Allowance | None = None
) -> tuple[list[int], int]:
    """Those times, and how many there are up to the last record with a stamp."""
    for size in (SMALL_CHUNK_BYTES, CHUNK_BYTES):
        found = reader.read(offset, size)
        if isinstance(found, Missing):
            break
        start = found.data.find(b"\n") + 1 if offset else 0
        context = pipeline.context_at(reader.head, NOTHING)
        timing = Timing(time.time_ns(), 0, 0, final=offset + size >= reader.end)
        chunk = offset + start, found.data[start:], found.marks
        decoded = pipeline.decode(reader.stream, chunk, context, timing, allowance)
        times, stamped = record_times(decoded, found.marks)
        if (start or not offset) and times:
            return times, stamped
    return [], 0
