"""Whose turn it is: the streams that one sink is behind on."""

import asyncio
import bisect
import heapq
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter

from logsidecar.concurrency import wait_until_set
from logsidecar.globs import without_backup_number
from logsidecar.streams import Stream

# How long a new file waits for the last line of the one that it replaced.
_PREDECESSOR_WAIT_S = 5
_PREDECESSOR_POLL_S = 0.05
_HANDOVER_S = 1
_NAMESAKES_ASKED = 32
_id = attrgetter("id")


class Schedule:
    """Takes turns, so that a flood cannot hold up a quiet file."""

    def __init__(
        self, is_behind: Callable[[Stream], bool], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._now = now
        self._is_behind = is_behind
        self.ready: OrderedDict[Stream, None] = OrderedDict()
        self._timers: dict[Stream, float] = {}
        self._due: list[tuple[float, int, Stream]] = []  # a heap, which may hold outdated timers
        self._tie_breakers = itertools.count()
        self._by_name: dict[str, list[Stream]] = {}  # oldest first
        self._is_urgent: Callable[[Stream], bool] | None = None
        self._changed = asyncio.Event()
        self._started_at = self._now()

    def __bool__(self) -> bool:
        return bool(self.ready or self._timers)

    def add(self, stream: Stream) -> None:
        self._timers.pop(stream, None)
        if stream not in self.ready:
            self.ready[stream] = None
            namesakes, at = self._place_of(stream)
            if not namesakes:  # a list that is made whole has no spare room
                self._by_name[without_backup_number(stream.file)] = [stream]
            elif stream not in namesakes[at : at + 1]:
                namesakes.insert(at, stream)
            if self._is_urgent and self._is_urgent(stream):
                self.ready.move_to_end(stream, last=False)
        self._changed.set()

    def add_after(self, stream: Stream, delay_s: float) -> None:
        self.ready.pop(stream, None)
        self._timers[stream] = due = self._now() + delay_s
        heapq.heappush(self._due, (due, next(self._tie_breakers), stream))

    def remove(self, stream: Stream) -> None:
        self.ready.pop(stream, None)
        self._timers.pop(stream, None)
        namesakes, at = self._place_of(stream)
        if namesakes == [stream]:
            del self._by_name[without_backup_number(stream.file)]
        elif stream in namesakes[at : at + 1]:
            del namesakes[at]
        self._changed.set()

    def _place_of(self, stream: Stream) -> tuple[list[Stream], int]:
        namesakes = self._by_name.get(without_backup_number(stream.file), [])
        return namesakes, bisect.bisect_left(namesakes, stream.id, key=_id)

    def hurry(self, is_urgent: Callable[[Stream], bool]) -> None:
        """From now on urgent streams go first, each to its end."""
        self._is_urgent = is_urgent
        for stream in list(self._timers):
            self.add(stream)
        for stream in reversed([each for each in self.ready if is_urgent(each)]):
            self.ready.move_to_end(stream, last=False)
        self._changed.set()

    def take(self) -> Stream | None:
        """The caller then adds the stream again, or removes it."""
        self._fire_timers()
        while self.ready:
            first = next(iter(self.ready))
            stream = self._oldest_of_its_name(first)
            if stream in self.ready:
                self.ready.move_to_end(first)
                del self.ready[stream]
                return stream
            self.add_after(first, _PREDECESSOR_POLL_S)
        return None

    def _oldest_of_its_name(self, stream: Stream) -> Stream:
        """A writer that rotates its own file expects its lines to stay in order."""
        namesakes, at = self._place_of(stream)
        older = namesakes[: min(at, _NAMESAKES_ASKED)]
        return next((each for each in older if self._precedes(each, stream)), stream)

    def _precedes(self, other: Stream, stream: Stream) -> bool:
        found_at = stream.found_at or self._started_at
        if other.grew_at > found_at + _HANDOVER_S:
            return False  # it has a writer of its own, as in train.log.0 and train.log.1
        is_new = self._now() - found_at < _PREDECESSOR_WAIT_S
        return other in self.ready or (is_new and other in self._timers and self._is_behind(other))

    def _fire_timers(self) -> None:
        while self._due and self._due[0][0] <= self._now():
            due, _, stream = heapq.heappop(self._due)
            if self._timers.get(stream) == due:
                self.add(stream)

    async def wait(self) -> None:
        """Until there may be a turn to take."""
        self._changed.clear()
        self._fire_timers()
        if not self.ready:
            delay_s = self._due[0][0] - self._now() if self._timers else None
            await wait_until_set(self._changed, delay_s)
