"""Looks for deaths in what has just been written, and tells the sinks of each once."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from logsidecar.deaths import blaming, exits, owners
from logsidecar.deaths.finder import Files, Finder, Kind, kind_of
from logsidecar.deaths.merging import Known
from logsidecar.deaths.model import Death
from logsidecar.messages import Warnings
from logsidecar.names import StreamName
from logsidecar.sidecar import death_stream
from logsidecar.streams import Reader, Stale, Store, Stream, Unavailable, files, mounts
from logsidecar.streams.model import made_ns
from logsidecar.units import MIB, NS_PER_S

# What is found in one round was there in the last, so a crash and its reports are whole by then.
_ROUND_S = 1
_SHARE_OF_THE_LOOP = 0.1
_SLICE_S = 0.01
# Of a file that has grown by more in one round, the rest is passed over. A death ends its flood.
_STEP_BYTES, _WITNESS_BYTES = MIB, 64 * MIB
_KNOWN = _MAX_UNTOLD = 1000
_TRIES = 10
# Each telling takes a segment, so in a crash loop they come more rarely.
_TELLINGS_AN_HOUR, _THEN_EVERY_S = 120, 30
# The tracker may see a write this much later.
_LATE_NS = 60 * NS_PER_S


class DeathWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._finder = Finder(store.settings, Files(self._of, self._matching, self._has_writer))
        self._warnings = Warnings(__name__)
        self._saved = store.catalog.meta.setdefault("deaths", {"counts": {}, "told_until_ns": 0})
        earlier, self._told_until_ns = death_stream.read_back(
            store, self._saved["told_until_ns"], _KNOWN
        )
        self._known = Known()
        self._remember(earlier)
        self._changed = set(filter(self._may_be_news, store.catalog.streams.values()))
        # By stream: how far it is searched, and where it ended in the last round.
        self._positions: dict[str, tuple[int, int]] = {}
        self._dying: set[Stream] = set()  # their writers are still there
        self._found: list[tuple[Death, int]] = []  # each with how often it could not be read
        self._untold: list[Death] = []
        self._exits_seen: object = None
        self._tellings: deque[float] = deque(maxlen=_TELLINGS_AN_HOUR)
        self._written_bytes = 0
        self._is_finished = False
        self._busy = asyncio.Lock()
        store.catalog.listeners.append(self._changed.add)

    def _may_be_news(self, stream: Stream) -> bool:
        return max(stream.mtime_ns, stream.ctime_ns, made_ns(stream.id)) >= self._told_until_ns

    async def run(self) -> None:
        pause_s: float = _ROUND_S
        while True:
            await asyncio.sleep(pause_s)
            if self._is_finished:
                return
            pause_s = max(_ROUND_S, await self._round(None) / _SHARE_OF_THE_LOOP)

    async def finish(self, deadline: Callable[[], float]) -> bool:
        """Returns whether it told of any. It leaves half the time for delivering them."""
        before = dict(self._saved["counts"])
        started, self._is_finished = time.monotonic(), True
        await self._round(lambda: time.monotonic() - started > deadline() - time.monotonic())
        return self._saved["counts"] != before

    async def _round(self, is_out_of_time: Callable[[], bool] | None) -> float:
        """Returns how long it held the loop."""
        async with self._busy:
            now_ns, spent_s, resumed = time.time_ns(), 0.0, time.monotonic()
            for _ in self._steps(is_last=is_out_of_time is not None):
                if (held_s := time.monotonic() - resumed) > _SLICE_S:
                    if is_out_of_time and is_out_of_time():
                        break
                    await asyncio.sleep(0)
                    spent_s, resumed = spent_s + held_s, time.monotonic()
            if self._untold and (is_out_of_time or self._may_tell()):
                await self._tell()
            self._note_progress(now_ns)
            return spent_s

    def _steps(self, *, is_last: bool) -> Iterator[None]:
        """Gives way between any two, as a reader holds only until its stream next changes."""
        yield from self._read_exits()
        self._changed |= self._dying
        for stream in list(self._changed):
            self._changed.discard(stream)
            if kind := kind_of(self._reader(stream).stream):
                with self._guarded(partial(self._changed.add, stream)):
                    while self._look_at(stream, kind, is_last=is_last):
                        yield
            if not self._store.catalog.holds(stream):
                self._positions.pop(stream.id, None)
                self._changed.discard(stream)
            yield
        yield from self._explain()

    @contextlib.contextmanager
    def _guarded(self, try_later: Callable[[], object]) -> Iterator[None]:
        try:
            yield
        except (Stale, Unavailable, OSError):
            try_later()
        except Exception as error:  # no line of a log may stop rotation or delivery
            self._warnings.bug("looking for deaths failed", error)

    def _look_at(self, stream: Stream, kind: Kind, *, is_last: bool) -> bool:
        """Returns whether there is more to do in it now."""
        start, seen = self._positions.get(stream.id, (0, 0))
        is_quiet = is_last or stream.closed or seen == stream.end
        if start >= stream.end and stream not in self._dying:
            return False
        reader, goal = self._reader(stream), stream.end if is_quiet else min(seen, stream.end)
        start = max(start, goal - (_WITNESS_BYTES if kind == "witness" else _STEP_BYTES))
        stop, found = min(goal, start + _STEP_BYTES), []
        self._positions[stream.id] = start, seen
        self._dying.discard(stream)
        if is_quiet and stop == goal and self._finder.may_be_dying(reader, kind):
            if self._finder.has_ended(reader):
                found += self._finder.at_the_end(reader, kind)
            else:
                self._dying.add(stream)
        if start < stop:
            found += islice(self._finder.search(reader, kind, start, stop), _MAX_UNTOLD)
        is_old = made_ns(stream.id) < self._told_until_ns
        self._note([e for e in found if not (is_old and e.written_ns < self._told_until_ns)])
        self._positions[stream.id] = stop, seen if stop < goal else stream.end
        if stop < stream.end:
            self._changed.add(stream)
        return stop < goal

    def _read_exits(self) -> Iterator[None]:
        directory = self._store.settings.dir
        if (version := exits.version(directory)) == self._exits_seen:
            return
        known, self._exits_seen = self._finder.exits, version
        self._finder.exits = exits.read_exits(directory)
        for ended in self._finder.exits.values():
            if ended != known.get(ended.owner) and ended.time_ns >= self._told_until_ns:
                with self._guarded(self._read_exits_again):
                    self._note(self._finder.of_exit(ended))
                yield

    def _read_exits_again(self) -> None:
        self._exits_seen, self._finder.exits = None, {}

    def _note(self, deaths: list[Death]) -> None:
        for death in deaths:
            if len(self._found) + len(self._untold) < _MAX_UNTOLD - 1:
                self._found.append((death, 0))
            else:
                message = "deaths come too fast to tell of each; `logsidecar why` finds the rest"
                self._warnings.warn("too many", message)

    def _explain(self) -> Iterator[None]:
        found, tries, self._found = Known(), dict(self._found), []
        for death in tries:
            found.add(death)
        for death in found.deaths:
            whole = [death]
            if death.owner and not self._known.same_as(death) and tries[death] < _TRIES:
                with self._guarded(whole.clear):
                    whole = self._finder.explain(death)
            self._found += [] if whole else [(death, tries[death] + 1)]
            for each in whole:
                if self._known.add(each) is each:
                    self._untold.append(each)
            yield

    def _may_tell(self) -> bool:
        now, times = time.monotonic(), self._tellings
        is_busy_hour = len(times) == _TELLINGS_AN_HOUR and now - times[0] < 3600
        return not is_busy_hour or now - times[-1] >= _THEN_EVERY_S

    async def _tell(self) -> None:
        deaths = sorted(self._untold, key=lambda each: each.time_ns)
        blaming.find_leaders(deaths, self._known.deaths)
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
        self._store.state.save()
        self._remember(deaths)

    def _remember(self, told: list[Death]) -> None:
        for death in told:
            death.last_lines, death.is_told = [], True
            if death not in self._known.deaths:
                self._known.add(death)
        for death in list(self._known.deaths)[:-_KNOWN]:
            self._known.remove(death)

    def _note_progress(self, now_ns: int) -> None:
        """So that the next start searches only what is newer."""
        until_ns = now_ns - _LATE_NS
        if until_ns - self._saved["told_until_ns"] > _LATE_NS and not (self._found or self._untold):
            waiting = [each.mtime_ns for each in (*self._changed, *self._dying)]
            # An idle sidecar has no reason to write its state.
            if self._store.catalog.totals.written_bytes != self._written_bytes:
                self._written_bytes = self._store.catalog.totals.written_bytes
                self._saved["told_until_ns"] = max(min([until_ns, *waiting]), self._told_until_ns)

    # What the finder asks of the streams

    def _reader(self, stream: Stream) -> Reader:
        return self._store.readers.of(stream)

    def _of(self, pod: str, owner: str) -> list[Reader]:
        part = owner.rpartition("/")[2]
        likely = [each for each in self._store.catalog.streams.values() if part in each.file]
        own = [each for each in likely if owners.of_stream(self._reader(each).stream) == owner]
        for stream in own:
            self._store.live.refresh(stream)
        return list(map(self._reader, own))

    def _matching(self, wanted: Callable[[StreamName], bool]) -> list[Reader]:
        readers = map(self._reader, self._store.catalog.streams.values())
        return [reader for reader in readers if wanted(reader.stream)]

    def _has_writer(self, reader: Reader) -> bool | None:
        stream = self._store.catalog.streams[reader.stream.id]
        return mounts.has_any_writer(self._store.live.descriptor(stream))
