"""Where in a stream a new sink begins, if its START is a time."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from logsidecar.records import CHUNK_BYTES, Pipeline, Timing
from logsidecar.records.patterns import Allowance, OutOfTime
from logsidecar.seeking import DISORDER_NS, SMALL_CHUNK_BYTES, narrowed, record_times, sample_times
from logsidecar.settings import Settings, SinkSettings
from logsidecar.settings.times import parse_time
from logsidecar.streams import NOTHING, Chunk, Reader, Unavailable
from logsidecar.units import MIB

# For one file, since the event loop waits meanwhile.
_PATTERNS_S, _MAX_PASSED_BYTES = 0.1, 4 * MIB


def start_ns(settings: Settings, sink: SinkSettings) -> int:
    """0 unless START is a time."""
    if (start := sink.options.start or "oldest") in ("oldest", "now"):
        return 0
    return max(parse_time(start, settings.timezone, datetime.now(UTC)), 0)


def first_since(pipeline: Pipeline, reader: Reader, since_ns: int) -> int:
    """Where the records that `logs --since` shows begin. In doubt, somewhere before."""
    earliest_ns, start = since_ns - DISORDER_NS, reader.oldest()
    if reader.written_ns < earliest_ns:
        return reader.end
    allowance = Allowance(_PATTERNS_S)

    def is_early(times: list[int]) -> bool:
        return bool(times) and max(times) < earliest_ns

    with contextlib.suppress(Unavailable, OutOfTime):
        if reader.seekable and start < reader.end:
            low, _ = narrowed(pipeline, reader, (start, reader.end), is_early, allowance)
            for offset, time_ns in _records(pipeline, reader, low, allowance):
                start = offset
                if time_ns >= since_ns:
                    break
    return start


def _records(
    pipeline: Pipeline, reader: Reader, start: int, allowance: Allowance
) -> Iterator[tuple[int, int]]:
    """Each one's offset and time, and last the offset at which it has stopped reading."""
    context, size = pipeline.context_at(reader.head, NOTHING), SMALL_CHUNK_BYTES
    if start > reader.oldest() and isinstance(found := reader.read(start, CHUNK_BYTES), Chunk):
        start += found.data.find(b"\n") + 1
    stop = min(start + _MAX_PASSED_BYTES, reader.end)
    while start < stop and isinstance(chunk := reader.read(start, size), Chunk):
        timing = Timing(time.time_ns(), 0, 0, final=len(chunk.data) < size)
        decoded = pipeline.decode(reader.stream, chunk, context, timing, allowance)
        offsets = (offset for run in decoded.records for offset in run.offsets)
        times, stamped = record_times(decoded, chunk.marks)
        if 0 < stamped < len(times) and decoded.end < reader.end:
            for next_ns in sample_times(pipeline, reader, decoded.end - 1, allowance)[:1]:
                times[stamped:] = [min(each, next_ns) for each in times[stamped:]]
        yield from zip(offsets, times, strict=True)
        start, context, size = decoded.end, decoded.context, min(4 * size, CHUNK_BYTES)
    yield start, 0
