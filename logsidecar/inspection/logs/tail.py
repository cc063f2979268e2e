"""Finds where the last N matching records of many logs start, reading backwards."""

import dataclasses
import heapq
from collections import deque
from collections.abc import Iterator, Mapping

from logsidecar.inspection.logs.scan import Scan, Scanner
from logsidecar.seeking import DISORDER_NS, sample_times
from logsidecar.streams import Reader
from logsidecar.units import KIB, MIB

_FIRST_WINDOW_BYTES = 32 * KIB
_MAX_WINDOW_BYTES = 64 * MIB

Bounds = Mapping[Reader, tuple[int, int]]


def last_records(scanner: Scanner, bounds: Bounds, count: int) -> dict[Reader, tuple[int, int]]:
    """`bounds`, narrowed to the last `count` records."""
    if count >= sum(stop - start for start, stop in bounds.values()):
        return dict(bounds)
    query = dataclasses.replace(scanner.query, before=0, after=0)
    scanner = Scanner(scanner.pipeline, query, scanner.gaps)
    readers = list(bounds)
    newest: list[tuple[int, int, int]] = []  # a heap of time, the log's index and offset
    ahead_ns = 0  # of when they were written, as stamps are when they are read in the wrong zone

    def is_too_old(time_ns: int) -> bool:
        return len(newest) == count and time_ns < newest[0][0] - DISORDER_NS

    newest_first = sorted(range(len(readers)), key=lambda each: -readers[each].written_ns)
    for index in newest_first if count else ():
        reader = readers[index]
        if is_too_old(reader.written_ns + ahead_ns):
            break
        latest_ns = 1 << 63
        for start, stop in _windows_backwards(*bounds[reader], seekable=reader.seekable):
            entries = Scan(scanner, reader, start).entries(stop)
            found = deque(((each.time_ns, each.offset) for each in entries), maxlen=count)
            full = False
            for time_ns, offset in reversed(found):
                # A file's order counts for more than its stamps, so that what is kept is its end.
                latest_ns = min(latest_ns, time_ns)
                ahead_ns = max(ahead_ns, latest_ns - reader.written_ns)
                item = latest_ns, index, offset
                if len(newest) < count:
                    heapq.heappush(newest, item)
                elif full := heapq.heappushpop(newest, item) is item:
                    break
            if full or start == bounds[reader][0]:
                break
            if is_too_old(max(sample_times(scanner.pipeline, reader, start), default=latest_ns)):
                break
    narrowed = {reader: (reader.end, stop) for reader, (_, stop) in bounds.items()}
    for _, index, offset in newest:
        start, stop = narrowed[readers[index]]
        narrowed[readers[index]] = min(start, offset), stop
    return narrowed


def _windows_backwards(start: int, stop: int, *, seekable: bool) -> Iterator[tuple[int, int]]:
    size = _FIRST_WINDOW_BYTES if seekable else stop
    while stop > start:
        yield max(start, stop - size), stop
        stop, size = stop - size, min(4 * size, _MAX_WINDOW_BYTES)
