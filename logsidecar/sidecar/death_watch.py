"""Looks for deaths in what has just been written, and tells the sinks of each once.

The loop only searches for hints. What they lead to is read on a thread, however long that takes.
"""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from logsidecar.concurrency import Threads
from logsidecar.deaths import blaming, exits, floods
from logsidecar.deaths.finder import Finder, Kind, has_hints, kind_of
from logsidecar.deaths.merging import Known
from logsidecar.deaths.model import Death
from logsidecar.messages import Warnings
from logsidecar.sidecar import death_stream
from logsidecar.sidecar.lent_streams import LentStreams
from logsidecar.streams import Stale, Store, Stream, Unavailable, files
from logsidecar.streams.model import made_ns
from logsidecar.units import MIB, NS_PER_S

# What is found in one round was there in the last, so a crash and its reports are whole by then.
_ROUND_S = 1
_SHARE_OF_THE_CPU, _LONGEST_PAUSE_S = 0.1, 5
_SLICE_S = 0.01
# Of a file that has grown by more in one round, the rest is passed over. A death ends its flood.
_STEP_BYTES, _WITNESS_BYTES = MIB, 64 * MIB
_MAX_DEATHS = 1000  # that wait to be told, and that are remembered
_TRIES = 10
# Each telling takes a segment, so in a crash loop they come more rarely.
_TELLINGS_AN_HOUR, _THEN_EVERY_S = 120, 30
# The tracker may see a write this much later.
_LATE_NS = 60 * NS_PER_S


class DeathWatch:
    def __init__(self, store: Store) -> None:
        self._store, self._streams = store, LentStreams(store)
        self._finder = Finder(store.settings, self._streams.files)
        self._thread = Threads(1, "deaths")
        self._warnings = Warnings(__name__)
        self._saved = store.catalog.meta.setdefault("deaths", {"counts": {}, "told_until_ns": 0})
        self._earlier, self._told_until_ns = death_stream.read_back(
            store, self._saved["told_until_ns"], _MAX_DEATHS
        )
        self._changed = set(filter(self._may_be_news, store.catalog.streams.values()))
        # By stream: how far it is searched, and where it ended in the last round.
        self._positions: dict[str, tuple[int, int]] = {}
        self._dying: set[Stream] = set()  # their writers are still there
        self._exits_seen = 0
        self._found: dict[Death, int] = {}  # each with how often its files could not be read
        self._known, self._untold = Known(), list[Death]()
        self._tellings: deque[float] = deque(maxlen=_TELLINGS_AN_HOUR)
        self._written_bytes, self._spent_s = 0, 0.0
        self._is_finished = False
        self._busy = asyncio.Lock()
        store.catalog.listeners.append(self._changed.add)

    def _may_be_news(self, stream: Stream) -> bool:
        return max(stream.mtime_ns, stream.ctime_ns, made_ns(stream.id)) >= self._told_until_ns

    async def run(self) -> None:
        while True:
            pause_s, self._spent_s = min(self._spent_s / _SHARE_OF_THE_CPU, _LONGEST_PAUSE_S), 0
            await asyncio.sleep(max(pause_s, _ROUND_S))
            if self._is_finished:
                return
            await self._round(is_last=False)

    async def finish(self, deadline: Callable[[], float]) -> bool:
        """Returns whether it told of any. It leaves half the time for delivering them."""
        before, self._is_finished = dict(self._saved["counts"]), True
        started, last = time.monotonic(), asyncio.create_task(self._round(is_last=True))
        try:
            while not last.done() and time.monotonic() - started < deadline() - time.monotonic():
                await asyncio.wait([last], timeout=_SLICE_S * 10)
        finally:
            last.cancel()
        if last.done():
            last.result()
        else:
            self._warnings.warn("time", "no time to look for deaths; `logsidecar why` finds them")
        return self._saved["counts"] != before

    async def _round(self, *, is_last: bool) -> None:
        async with self._busy:
            now_ns = time.time_ns()
            with self._guarded(lambda: None):
                await self._read_exits()
            await self._look_at_changes(is_last=is_last)
            if self._found:
                with self._guarded(lambda: None):
                    await self._thread.run(self._timed, self._explain)
            if self._untold and (is_last or self._may_tell()):
                await self._tell()
            self._note_progress(now_ns)

    async def _read_exits(self) -> None:
        directory = self._store.settings.dir
        if (version := exits.version(directory)) == self._exits_seen:
            return
        known, self._exits_seen = self._finder.exits, version
        self._finder.exits = now = await self._thread.run(exits.read_exits, directory)
        for owner, ended in list(now.items()):
            if ended != known.get(owner) and ended.time_ns >= self._told_until_ns:
                with self._guarded(partial(self._read_again, now, owner)):
                    await self._find(partial(self._finder.of_exit, ended), 0)

    def _read_again(self, known: dict[str, exits.Exit], owner: str) -> None:
        self._exits_seen = 0
        del known[owner]

    async def _look_at_changes(self, *, is_last: bool) -> None:
        self._changed |= self._dying
        resumed = time.monotonic()
        for stream in list(self._changed):
            self._changed.discard(stream)
            if kind := kind_of(self._store.readers.of(stream).stream):
                with self._guarded(partial(self._changed.add, stream)):
                    while await self._look_at(stream, kind, is_last=is_last):
                        await asyncio.sleep(0)
            if not self._store.catalog.holds(stream):
                self._positions.pop(stream.id, None)
                self._changed.discard(stream)
            if time.monotonic() - resumed > _SLICE_S:
                await asyncio.sleep(0)
                resumed = time.monotonic()

    async def _look_at(self, stream: Stream, kind: Kind, *, is_last: bool) -> bool:
        """Returns whether there is more to do in it now."""
        start, seen = self._positions.get(stream.id, (0, 0))
        end, finder = stream.end, self._finder
        if start >= end and stream not in self._dying:
            return False
        is_quiet = is_last or stream.closed or seen == end
        reader, goal = self._store.readers.of(stream), end if is_quiet else min(seen, end)
        start = max(start, goal - (_WITNESS_BYTES if kind == "witness" else _STEP_BYTES))
        stop = min(goal, start + _STEP_BYTES)
        is_dying = is_quiet and stop == goal and finder.may_be_dying(reader, kind)
        has_ended = is_dying and finder.has_ended(reader)
        may_tell = start < stop and has_hints(reader, kind, start, stop)
        if has_ended or may_tell:
            lent = self._streams.lend(stream)
            since_ns = self._told_until_ns * (made_ns(stream.id) < self._told_until_ns)
            if has_ended:
                await self._find(partial(finder.at_the_end, lent, kind), since_ns)
            if may_tell:
                await self._find(partial(finder.search, lent, kind, start, stop), since_ns)
        (self._dying.add if is_dying and not has_ended else self._dying.discard)(stream)
        self._positions[stream.id] = stop, seen if stop < goal else end
        if stop < end:
            self._changed.add(stream)
        return stop < goal

    async def _find(self, search: Callable[[], Iterable[Death]], since_ns: int) -> None:
        room, found = max(_MAX_DEATHS - len(self._untold), 0), list(self._found)

        def work() -> None:
            found.extend(islice((e for e in search() if e.written_ns >= since_ns), 2 * _MAX_DEATHS))

        await self._thread.run(self._timed, work)
        kept = reversed(floods.thinned(found[::-1], room, floods.sort_of))
        self._found = {each: self._found.get(each, 0) for each in kept}
        if len(found) > room:
            message = "deaths come too fast to tell of each; `logsidecar why` finds the rest"
            self._warnings.warn("too many", message)

    @contextlib.contextmanager
    def _guarded(self, try_later: Callable[[], object]) -> Iterator[None]:
        try:
            yield
        except (Stale, Unavailable, OSError):
            try_later()
        except Exception as error:  # no line of a log may stop rotation or delivery
            self._warnings.bug("looking for deaths failed", error)

    def _may_tell(self) -> bool:
        now, times = time.monotonic(), self._tellings
        is_busy_hour = len(times) == _TELLINGS_AN_HOUR and now - times[0] < 3600
        return not is_busy_hour or now - times[-1] >= _THEN_EVERY_S

    async def _tell(self) -> None:
        deaths = sorted(self._untold, key=lambda each: each.time_ns)
        self._tellings.append(time.monotonic())
        try:
            await death_stream.publish(self._store, deaths)
        except OSError as error:
            message = f"cannot tell of {deaths[0].who}'s death yet: {files.reason(error)}"
            self._warnings.warn("publish", message)
            return
        counts, self._untold = self._saved["counts"], []
        for death in deaths:
            counts[death.cause] = counts.get(death.cause, 0) + 1
            death.last_lines, death.is_told = [], True
        self._store.state.save()

    def _note_progress(self, now_ns: int) -> None:
        """So that the next start searches only what is newer. An idle sidecar writes nothing."""
        until_ns, written_bytes = now_ns - _LATE_NS, self._store.catalog.totals.written_bytes
        is_due = until_ns - self._saved["told_until_ns"] > _LATE_NS
        if is_due and written_bytes != self._written_bytes and not (self._found or self._untold):
            waiting = min((e.mtime_ns for e in (*self._changed, *self._dying)), default=math.inf)
            self._saved["told_until_ns"] = max(int(min(until_ns, waiting)), self._told_until_ns)
            self._written_bytes = written_bytes

    # On the thread

    def _timed(self, work: Callable[[], object]) -> None:
        started = time.thread_time()
        work()
        self._spent_s += time.thread_time() - started

    def _explain(self) -> None:
        while self._earlier:
            self._known.add(self._earlier.pop(0))
        found, tries, self._found = Known(), self._found, {}
        for death in tries:
            found.add(death)
        for death in found.deaths:
            whole = [death]
            if death.owner and not self._known.same_as(death) and tries[death] < _TRIES:
                whole = []
                with self._guarded(partial(self._found.__setitem__, death, tries[death] + 1)):
                    whole = self._finder.explain(death)
            self._untold += (each for each in whole if self._known.add(each) is each)
        among = list(self._known.deaths)
        for death in among[:-_MAX_DEATHS]:
            self._known.remove(death)
        blaming.find_leaders(self._untold, among)
