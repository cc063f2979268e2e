"""Looks for lines in a few originals, from where the last ones were found.

All of it is bounded. What is not found is sent, so a search that fails costs only a repeat.
"""

import contextlib
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from logsidecar.delivery.copies.rules import stamp_and_text
from logsidecar.records import CHUNK_BYTES, Decoded, Pipeline, Timing
from logsidecar.records.filters import has_filters
from logsidecar.records.patterns import Allowance, OutOfTime
from logsidecar.records.text import with_details
from logsidecar.streams import NOTHING, Missing, Reader, Unavailable
from logsidecar.units import KIB, NS_PER_S

_FIRST_BYTES, _STEP_BYTES = 4 * KIB, 64 * KIB
_FAR_BYTES = 512 * KIB
_LEAST_BYTES = KIB  # a read costs about as much as decoding this many
_BEHIND_BYTES = 16 * KIB
_PATTERNS_S = 0.03


@dataclass(slots=True)
class Need:
    """One line of a copy."""

    spellings: tuple[str, ...]
    in_any_order: bool
    is_found: bool = False


@dataclass(slots=True)
class Budget:
    left: int  # bytes to decode
    allowance: Allowance  # for what bytes do not measure, such as opening many segments

    @property
    def is_spent(self) -> bool:
        return self.left <= 0 or self.allowance.is_spent


class Search:
    """Each line of an original answers for one line of the copy."""

    def __init__(
        self, pipeline: Pipeline, needs: Sequence[Need], budget: Budget, *, by_stamp: bool
    ) -> None:
        """`pipeline` has the sink's filters, since a line that they leave out is no original."""
        self.places: dict[str, int] = {}  # by stream: the offset after what was last found
        self._pipeline = pipeline
        self._needs = needs
        self._budget = budget
        self._by_stamp = by_stamp
        self._missing = len(needs)
        self._wanted: defaultdict[str, deque[Need]] = defaultdict(deque)

    @property
    def _is_over(self) -> bool:
        return not self._missing or self._budget.is_spent

    def run(self, originals: Iterable[tuple[Reader, int]], copied_ns: int) -> None:
        """Each original comes with its place. `copied_ns` is when the copy was written."""
        size, starts = self._missing_bytes(), {}
        self._want_all()
        # Usually the lines are just the next ones, and the search ends here.
        for reader, place in originals:
            starts[reader] = self._compare(reader, max(place, reader.oldest()), size)
            if self._is_over:
                return
        for reader, start in starts.items():
            self._scan(reader, start, start + size + _LEAST_BYTES, past_others=False)
            starts[reader] = self.places.get(reader.stream.id, start)
        if not self._is_over:
            self._look_further(starts, copied_ns)

    def _missing_bytes(self) -> int:
        return sum(len(need.spellings[0]) + 1 for need in self._needs if not need.is_found)

    def _look_further(self, starts: Mapping[Reader, int], copied_ns: int) -> None:
        size, reached = self._missing_bytes(), {}
        for reader, start in starts.items():
            reached[reader] = self._scan(reader, start, start + 2 * size + _LEAST_BYTES)
        # A line that two files have may have led too far in the wrong one.
        if self._want_those_in_any_order():
            for behind in (_FIRST_BYTES, 4 * size + _BEHIND_BYTES):
                for reader, start in starts.items():
                    self._scan_before(reader, start, behind, reader.oldest())
        self._want_all()
        for _ in range(max(_FAR_BYTES // _STEP_BYTES // max(len(starts), 1), 1)):
            for reader, start in reached.items():
                reached[reader] = self._scan(reader, start, start + _STEP_BYTES)
        # The copy may have begun late, or have left out a long stretch.
        for reader, start in reached.items():
            if start < reader.end and not self._is_over:
                self._scan_before(reader, _offset_at(reader, start, copied_ns), _FAR_BYTES, start)

    def _want_all(self) -> None:
        self._wanted.clear()
        for need in self._needs:
            for spelling in () if need.is_found else need.spellings:
                self._wanted[spelling].append(need)

    def _want_those_in_any_order(self) -> bool:
        self._wanted.clear()
        for need in self._needs:
            if need.in_any_order and not need.is_found:
                self._wanted[need.spellings[0]].append(need)
        return bool(self._wanted)

    def _compare(self, reader: Reader, start: int, size: int) -> int:
        """Takes the next lines as they were written, which spares decoding. Returns the place."""
        if has_filters(self._pipeline.sink.options) or not reader.seekable:
            return start  # only decoding tells which of its lines the sink gets
        with contextlib.suppress(Unavailable):
            found = reader.read(start, min(size + _LEAST_BYTES, _STEP_BYTES))
            end = start
            for line in () if isinstance(found, Missing) else found.data.split(b"\n")[:-1]:
                end += len(line) + 1
                if self._take(line.decode(errors="replace")):
                    self.places[reader.stream.id] = start = end
                elif line:
                    break
        return start

    def _scan_before(self, reader: Reader, stop: int, size: int, first: int) -> None:
        """Of the offsets, only `first` is known to begin a line."""
        if self._is_over:
            return
        start = max(stop - size, first)
        with contextlib.suppress(Unavailable):
            if start > first and not isinstance(found := reader.read(start, _STEP_BYTES), Missing):
                start += found.data.find(b"\n") + 1
            self._scan(reader, start, stop)

    def _scan(self, reader: Reader, start: int, stop: int, *, past_others: bool = True) -> int:
        """Returns how far it got."""
        size = _STEP_BYTES if past_others else _FIRST_BYTES
        while start < min(stop, reader.end) and not self._is_over:
            try:
                decoded = self._decode(reader, start, min(stop - start, size))
            except Unavailable:
                return reader.end
            except OutOfTime:
                self._budget.left = 0
                break
            if not self._match(reader.stream.id, decoded, past_others):
                break
            start, size = max(decoded.end, start + 1), min(2 * size, _STEP_BYTES)
        return start

    def _decode(self, reader: Reader, start: int, size: int) -> Decoded:
        context, size = self._pipeline.context_at(reader.head, NOTHING), max(size, _LEAST_BYTES)
        while not isinstance(chunk := reader.read(start, size), Missing):
            self._budget.left -= max(len(chunk.data), _LEAST_BYTES)
            is_all = len(chunk.data) < size or start + size >= reader.end
            timing, allowance = Timing(time.time_ns(), 0, 0, is_all), Allowance(_PATTERNS_S)
            decoded = self._pipeline.decode(reader.stream, chunk, context, timing, allowance)
            if decoded.end > start or is_all or size >= CHUNK_BYTES:
                return decoded
            size = min(4 * size, CHUNK_BYTES)
        return Decoded((), chunk.end, context)

    def _match(self, stream: str, decoded: Decoded, past_others: bool) -> bool:
        """False once it has met a line that is not wanted, unless it may go past those."""
        offsets = [offset for run in decoded.records for offset in run.offsets] + [decoded.end]
        messages = (
            with_details(message, run.extras[at]) if at in run.extras else message
            for run in decoded.records
            for at, message in enumerate(run.messages)
        )
        for index, message in enumerate(messages):
            is_begun = is_whole = False
            for line in message.split("\n"):
                is_whole = self._take(line)
                is_begun |= is_whole
            if is_begun:  # the rest of a trace may be in the copy's next chunk
                self.places[stream] = offsets[index + is_whole]
            elif message and not past_others:
                return False
            if not self._missing:
                break
        return True

    def _take(self, line: str) -> bool:
        waiting = self._wanted.get(stamp_and_text(line) if self._by_stamp else line)
        while waiting:
            if not (need := waiting.popleft()).is_found:
                need.is_found, self._missing = True, self._missing - 1
                return True
        return False


def _offset_at(reader: Reader, start: int, time_ns: int) -> int:
    """About where the stream ended a second after that time."""
    offsets = range(start, reader.end, _STEP_BYTES)
    index = bisect_right(offsets, time_ns + NS_PER_S, key=reader.time_ns_at)
    return offsets[index] if index < len(offsets) else reader.end
