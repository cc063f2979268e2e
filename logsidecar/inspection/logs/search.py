"""Answers a query from many logs, merged by time."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from logsidecar.inspection.logs.entries import SMALL_CHUNK_BYTES, Entry
from logsidecar.inspection.logs.scan import DISORDER_NS, Scan, Scanner
from logsidecar.inspection.logs.tail import last_records
from logsidecar.inspection.places.place import Log
from logsidecar.records.model import CHUNK_BYTES
from logsidecar.units import MIB

# Of log text, shared out among the logs that are being merged.
_DECODED_BYTES = 4 * MIB
_MAX_EAGER_LOGS = _DECODED_BYTES // SMALL_CHUNK_BYTES
_POLL_S = 0.1


class Place(Protocol):
    """A volume or a bucket."""

    where: str
    unreadable: set[str]

    def logs(self, wanted: Callable[[Log], bool] = ...) -> Sequence[Log]: ...

    def close(self) -> None: ...


def search(scanner: Scanner, logs: Sequence[Log]) -> Iterator[Entry]:
    for log in logs:
        log.finish_line()
    bounds = {log: span for log, span in _bounds(scanner, logs).items() if span[0] < span[1]}
    chunk_bytes = _chunk_bytes(len(bounds))

    def entries(log: Log) -> Iterator[Entry]:
        start, stop = bounds[log]
        return Scan(scanner, log, start, chunk_bytes).entries(stop)

    if len(bounds) <= _MAX_EAGER_LOGS:
        return merged(map(entries, bounds))
    return merged(_lazily(entries, log) for log in bounds)


def follow(scanner: Scanner, place: Place) -> Iterator[Iterator[Entry]]:
    """What is there, and then what has been written since, for ever or up to `until`."""
    logs = place.logs(scanner.filter.wants_log)
    bounds = _bounds(scanner, logs)
    chunk_bytes = _chunk_bytes(sum(start < stop for start, stop in bounds.values()))
    scans = {log: Scan(scanner, log, start, chunk_bytes) for log, (start, _) in bounds.items()}
    until_ns = scanner.query.until_ns
    for logs in polled(place, scanner.filter.wants_log):
        last = until_ns is not None and time.time_ns() > until_ns + DISORDER_NS
        scans |= {log: Scan(scanner, log, 0) for log in logs if log not in scans}
        behind = [log for log in logs if not scans[log].caught_up]
        yield merged(scans[log].entries(log.end, final=last) for log in behind)
        if last:
            return


def polled(place: Place, wanted: Callable[[Log], bool]) -> Iterator[Sequence[Log]]:
    while True:
        started = time.monotonic()
        logs = place.logs(wanted)
        looking_s = time.monotonic() - started
        yield logs
        # Among very many files, looking takes a small share of a core.
        time.sleep(max(0, started + max(_POLL_S, 5 * looking_s) - time.monotonic()))


def _bounds(scanner: Scanner, logs: Sequence[Log]) -> dict[Log, tuple[int, int]]:
    bounds = {log: scanner.bounds(log) for log in logs}
    tail = scanner.query.tail
    return bounds if tail is None else last_records(scanner, bounds, tail)


def _chunk_bytes(logs: int) -> int:
    return max(SMALL_CHUNK_BYTES, min(CHUNK_BYTES, _DECODED_BYTES // max(logs, 1)))


def _lazily(entries: Callable[[Log], Iterator[Entry]], log: Log) -> Iterator[Entry | int]:
    """Gives the first time alone, and holds nothing until the merge has come that far."""
    first_ns = next((entry.time_ns for entry in entries(log)), None)
    if first_ns is not None:
        yield first_ns
        yield from entries(log)


def merged(sources: Iterable[Iterator[Entry | int]]) -> Iterator[Entry]:
    """Each source keeps its own order, whatever its times say."""
    heap = []
    for index, source in enumerate(sources):
        if (first := next(source, None)) is not None:
            heap.append((first if isinstance(first, int) else first.time_ns, index, first, source))
    heapq.heapify(heap)
    while heap:
        _, index, item, source = heapq.heappop(heap)
        rival = heap[0][:2] if heap else (1 << 80, 0)
        if not isinstance(item, int):
            yield item
        for entry in source:
            assert not isinstance(entry, int)
            if (entry.time_ns, index) > rival:
                heapq.heappush(heap, (entry.time_ns, index, entry, source))
                break
            yield entry
