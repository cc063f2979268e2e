"""The records of one log that answer a query, read with as little decoding as can be."""

from collections import deque
from collections.abc import Callable, Iterator

from logsidecar.inspection.logs.entries import Entries, Entry
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.prefilter import Prefilter
from logsidecar.inspection.logs.query import Filter, Query
from logsidecar.records import CHUNK_BYTES, RECORD_SPAN_BYTES, Pipeline
from logsidecar.seeking import DISORDER_NS, narrowed
from logsidecar.streams import Reader


class Scanner:
    """What the scans of one query share."""

    def __init__(self, pipeline: Pipeline, query: Query, gaps: Gaps) -> None:
        self.pipeline = pipeline
        self.query = query
        self.gaps = gaps
        self.filter = Filter(query)
        self.prefilter = Prefilter.of(query.grep) if query.grep else None

    def bounds(self, reader: Reader) -> tuple[int, int]:
        """The offsets between which the records of the time asked for start."""
        since, until = self.query.since_ns, self.query.until_ns
        if since is not None and reader.written_ns < since - DISORDER_NS:
            return reader.end, reader.end
        start, stop = reader.oldest(), reader.end
        if since is not None:
            first = since - DISORDER_NS
            start, _ = self._bisect(reader, start, stop, lambda ns: bool(ns) and max(ns) < first)
        if until is not None:
            last = until + DISORDER_NS
            _, stop = self._bisect(reader, start, stop, lambda ns: not ns or min(ns) <= last)
            stop = min(stop + CHUNK_BYTES, reader.end)
        return start, stop

    def _bisect(
        self, reader: Reader, low: int, high: int, is_early: Callable[[list[int]], bool]
    ) -> tuple[int, int]:
        return narrowed(self.pipeline, reader, (low, high), is_early)


class Scan:
    def __init__(
        self, scanner: Scanner, reader: Reader, start: int, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        self._scanner = scanner
        self._reader = reader
        self._start = start
        self._entries = Entries(scanner.pipeline, reader, scanner.gaps, chunk_bytes)
        self._begun = False
        self._before: deque[Entry] = deque(maxlen=scanner.query.before)
        self._after_left = 0
        self._hit = -1

    @property
    def caught_up(self) -> bool:
        return max(self._start, self._entries.position) >= self._reader.end

    def entries(self, stop: int, *, final: bool = True) -> Iterator[Entry]:
        """Those that start before `stop`. Unless `final`, a later call goes on from there."""
        source = self._entries
        while max(self._start, source.position) < stop:
            if not self._skip(stop, final) or (entries := source.read(final=final)) is None:
                return
            if final and source.position > stop:
                entries = [entry for entry in entries if entry.offset < stop]
            yield from self._grepped(self._scanner.filter.select(entries))

    def _skip(self, stop: int, final: bool) -> bool:
        """Moves on to where the next match could be. False if there is none."""
        scanner, reader = self._scanner, self._reader
        # The records that may be shown before a match, and the one that it is in.
        reach = (1 + scanner.query.before) * RECORD_SPAN_BYTES
        position = max(self._start, self._entries.position)
        target = self._start if scanner.query.before == 0 else self._start - reach
        if scanner.prefilter and reader.seekable and not self._after_left and position > self._hit:
            far = min(stop + RECORD_SPAN_BYTES, reader.end)
            hit = scanner.prefilter.find(reader, position, far, scanner.gaps)
            if hit is None and final:
                return False
            self._hit = reader.end if hit is None else hit
            target = max(target, self._hit - reach)
        if not self._begun or target > self._entries.position:
            self._begun = True
            self._before.clear()
            self._entries.skip_to(target)
        return True

    def _grepped(self, entries: list[Entry]) -> Iterator[Entry]:
        query, greps = self._scanner.query, self._scanner.filter.greps
        if not (query.before or query.after):
            yield from filter(greps, entries) if query.grep else entries
            return
        for entry in entries:
            if entry.offset >= self._start and greps(entry):
                yield from (each._replace(is_context=True) for each in self._before)
                yield entry
                self._before.clear()
                self._after_left = query.after
            elif self._after_left:
                yield entry._replace(is_context=True)
                self._after_left -= 1
            else:
                self._before.append(entry)
