"""Answers a query from many logs, merged by time."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.logs.scan import Scan, Scanner
from logsidecar.inspection.logs.tail import last_records
from logsidecar.records import CHUNK_BYTES
from logsidecar.seeking import DISORDER_NS, SMALL_CHUNK_BYTES
from logsidecar.streams import Reader
from logsidecar.units import MIB

# Of log text, shared out among the logs that are being merged.
_DECODED_BYTES = 4 * MIB
_MAX_EAGER_READERS = _DECODED_BYTES // SMALL_CHUNK_BYTES
_POLL_S = 0.1


class Place(Protocol):
    """A volume or a bucket."""

    where: str
    unreadable: set[str]

    def readers(self, wanted: Callable[[Reader], bool] = ...) -> Sequence[Reader]: ...

    def expired_until_ns(self) -> int: ...

    def close(self) -> None: ...


def search(scanner: Scanner, readers: Sequence[Reader]) -> Iterator[Entry]:
    for reader in readers:
        reader.finish_line()
    bounds = {each: span for each, span in _bounds(scanner, readers).items() if span[0] < span[1]}
    chunk_bytes = _chunk_bytes(len(bounds))

    def entries(reader: Reader) -> Iterator[Entry]:
        start, stop = bounds[reader]
        return Scan(scanner, reader, start, chunk_bytes).entries(stop)

    if len(bounds) <= _MAX_EAGER_READERS:
        return merged(map(entries, bounds))
    return merged(_lazily(entries, reader) for reader in bounds)


def follow(scanner: Scanner, place: Place) -> Iterator[Iterator[Entry]]:
    """What is there, and then what has been written since, for ever or up to `until`."""
    readers = place.readers(scanner.filter.wants)
    bounds = _bounds(scanner, readers)
    chunk_bytes = _chunk_bytes(sum(start < stop for start, stop in bounds.values()))
    scans = {each: Scan(scanner, each, start, chunk_bytes) for each, (start, _) in bounds.items()}
    until_ns = scanner.query.until_ns
    for readers in polled(place, scanner.filter.wants):
        last = until_ns is not None and time.time_ns() > until_ns + DISORDER_NS
        scans = {reader: scans.get(reader) or Scan(scanner, reader, 0) for reader in readers}
        behind = [reader for reader in readers if not scans[reader].caught_up]
        yield merged(scans[reader].entries(reader.end, final=last) for reader in behind)
        if last:
            return


def polled(place: Place, wanted: Callable[[Reader], bool]) -> Iterator[Sequence[Reader]]:
    while True:
        started = time.monotonic()
        readers = place.readers(wanted)
        looking_s = time.monotonic() - started
        yield readers
        # Among very many files, looking takes a small share of a core.
        time.sleep(max(0, started + max(_POLL_S, 5 * looking_s) - time.monotonic()))


def _bounds(scanner: Scanner, readers: Sequence[Reader]) -> dict[Reader, tuple[int, int]]:
    bounds = {reader: scanner.bounds(reader) for reader in readers}
    tail = scanner.query.tail
    return bounds if tail is None else last_records(scanner, bounds, tail)


def _chunk_bytes(readers: int) -> int:
    return max(SMALL_CHUNK_BYTES, min(CHUNK_BYTES, _DECODED_BYTES // max(readers, 1)))


def _lazily(entries: Callable[[Reader], Iterator[Entry]], reader: Reader) -> Iterator[Entry | int]:
    """Gives the first time alone, and holds nothing until the merge has come that far."""
    if (first_ns := next((entry.time_ns for entry in entries(reader)), None)) is not None:
        yield first_ns
        yield from entries(reader)


def merged(sources: Iterable[Iterator[Entry | int]]) -> Iterator[Entry]:
    """Each source keeps its own order, whatever its times say."""
    items = heapq.merge(*sources, key=lambda each: each if isinstance(each, int) else each.time_ns)
    return (each for each in items if not isinstance(each, int))
