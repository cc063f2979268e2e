"""The delivery loop of one sink: note a batch, send it, and move the cursors."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from logsidecar import ray
from logsidecar.concurrency import on_disk_thread
from logsidecar.delivery import retrying, sender
from logsidecar.delivery.batching import Batcher, Draft
from logsidecar.delivery.pacing import Pace
from logsidecar.delivery.progress import Progress
from logsidecar.delivery.refusals import Refusals, count_refusals
from logsidecar.delivery.sink import Batch, LastingOutage, Outage, Sink
from logsidecar.globs import without_backup_number
from logsidecar.records import Pipeline
from logsidecar.records.filters import has_filters
from logsidecar.settings import SinkSettings
from logsidecar.streams import StateLost, Store, Stream
from logsidecar.streams.format import InFlight

_FILLING_STEP_S = 0.1
# While rotation is behind, delivery rests this many times as long as it worked, but not so long
# that a quiet file's line is late.
_YIELD_FACTOR, _LONGEST_YIELD_S = 10, 0.7
_NO_BACKLOG_BYTES = 4096
_SKIM_EVERY_S = 0.5


class Lag(NamedTuple):
    """What a sink lacks."""

    size: int
    files: int
    largest: str | None  # of those that are in memory


class Forwarder:
    def __init__(
        self, store: Store, settings: SinkSettings, sink: Sink, gives_way: Callable[[], bool]
    ) -> None:
        """`gives_way` says when rotation needs the CPU more."""
        self.name = settings.name
        self._root = store.settings.dir
        self._state = store.state
        self._catalog = store.catalog
        self._next_reads = store.live.next_reads
        self._sink = sink
        self._gives_way = gives_way
        self._saved = store.catalog.sink_document(self.name)
        self._totals = store.catalog.sinks[self.name]
        self._batcher = Batcher(store, self.name, sink, Pipeline(store.settings, settings))
        self._schedule = self._batcher.schedule
        self.backoff = retrying.Backoff(self.name, self._totals)
        self._sender = sender.Sender(sink, self.backoff)
        self._refusals = Refusals(store.settings, self.name)
        self._skims = has_filters(settings.options) and not sink.raw
        self._filling_since: float | None = None
        self._pace = Pace()
        self._draining = self.is_open = False

    async def run(self) -> None:
        """Returns once it is drained, or cannot be. Of all trouble it raises only StateLost."""
        skimming = asyncio.create_task(self._skim())
        self._next_reads[self.name] = 0
        try:
            await self._run()
        finally:
            self._next_reads.pop(self.name, None)
            skimming.cancel()

    async def _skim(self) -> None:
        """A sink that is down must not hold back what it would not be sent anyway."""
        while self._skims:
            passed = self._totals.failing and not self._gives_way() and self._batcher.skim()
            await asyncio.sleep(0 if passed else _SKIM_EVERY_S)

    async def _run(self) -> None:
        with contextlib.suppress(LastingOutage):
            while True:
                try:
                    with self._batcher.listening():
                        return await self._forward()
                except (LastingOutage, StateLost):
                    raise
                except Outage as outage:
                    await self.backoff.failed(outage)
                except Exception as error:
                    await self.backoff.failed(self.backoff.outage_for_bug(error))

    async def _forward(self) -> None:
        if in_flight := self._saved.get("in_flight"):
            await self._open()
            await self._deliver(await self._batcher.replay(in_flight))
        while (woke := self._wake()) or self._schedule or not self._draining:
            if not woke:
                await self._schedule.wait()
            await self._wait_for_a_batch(has_backlog=woke)
            started = time.monotonic()
            draft = Draft(time.time_ns())
            self._batcher.fill(draft)
            worked_s = time.monotonic() - started
            if not draft.is_full:
                self._filling_since = None
            self._pace.note(started, draft.cursors, is_full=draft.is_full)
            if draft.records or draft.excerpts:
                await self._open()
                with self.backoff.watching():
                    draft.position = await self._sink.position()
            await self._deliver(draft)
            behind = self._gives_way() and not self._draining
            await asyncio.sleep(min(_YIELD_FACTOR * worked_s, _LONGEST_YIELD_S) if behind else 0)

    def _wake(self) -> bool:
        try:
            return self._batcher.wake()
        except OSError as error:
            raise Outage(str(error)) from None

    async def _open(self) -> None:
        """A Secret that is mounted late brings a file that was missing at the start."""
        while not self.is_open:
            try:
                with self.backoff.watching():
                    await self._sink.open()
                self.is_open = True
            except Outage as outage:
                await self.backoff.failed(LastingOutage(f"it cannot be set up: {outage}"))

    def drain(self, goals: Mapping[str, int]) -> None:
        """Delivers live streams up to these offsets and closed ones whole, holding nothing back."""
        self._batcher.schedule_all()  # with --once, its task has not begun yet
        self._batcher.goals, self._draining = goals, True
        # Without a backlog, a traceback reads better after the output that led to it.
        has_backlog = self.lag().size > _NO_BACKLOG_BYTES or self._totals.failing
        self._schedule.hurry(lambda stream: self._tells_of_a_crash(stream) == has_backlog)
        self.backoff.hurry()

    def _tells_of_a_crash(self, stream: Stream) -> bool:
        role = ray.role(f"{self._root}/{stream.file}")
        return role is ray.Role.JOB_DRIVER or without_backup_number(stream.file).endswith(".err")

    async def _wait_for_a_batch(self, *, has_backlog: bool) -> None:
        if (wait_s := self._sink.limits.batch_wait_s) is None and not has_backlog:
            await self._fill_until(self._pace.next_batch_at(self._schedule.ready))
        elif wait_s and self._schedule.ready:
            self._filling_since = self._filling_since or time.monotonic()
            await self._fill_until(self._filling_since + wait_s)

    async def _fill_until(self, deadline: float) -> None:
        self._next_reads[self.name] = deadline
        while not self._draining and (left_s := deadline - time.monotonic()) > 0:
            ready = sum(each.lag_bytes(self.name) for each in self._schedule.ready)
            if ready >= self._sink.limits.batch_bytes:
                break
            await asyncio.sleep(min(left_s, _FILLING_STEP_S))
        self._next_reads[self.name] = 0

    async def _deliver(self, draft: Draft) -> None:
        def extend(but_not_of: frozenset[str]) -> Batch | None:
            added = self._batcher.extend(draft, but_not_of, in_flight.get("added", 0))
            if added is None:
                return None
            in_flight["added"] = added
            in_flight.update(draft.in_flight())
            self._state.save()
            return draft.batch()

        def got_through(count: int) -> None:
            in_flight["through"] = max(count, in_flight.get("through", 0))

        if draft.records or draft.excerpts:
            in_flight = self._note_in_flight(draft.in_flight())
            # On a full disk, forwarding matters more than knowing what to repeat.
            with contextlib.suppress(OSError):
                await self._state.save_durably()
            progress = Progress(draft.batch(), in_flight.get("through", 0))
            await self._sender.deliver(progress, extend, got_through)
            count_refusals(progress, draft.counts)
            await self._set_aside(progress)
        self._acknowledge(draft)

    def _note_in_flight(self, in_flight: InFlight) -> InFlight:
        earlier = self._saved.get("in_flight")
        # The same batch, replayed, unless another release or setting has grouped its lines anew.
        if earlier and all(earlier.get(key) == in_flight.get(key) for key in ("records", "starts")):
            in_flight = earlier | in_flight
        self._saved["in_flight"] = in_flight
        return in_flight

    def _acknowledge(self, draft: Draft) -> None:
        was_in_flight, self._saved["in_flight"] = self._saved.get("in_flight"), None
        self._totals.add(draft.counts)
        for stream, cursor in draft.cursors.items():
            stream.move_cursor(self.name, cursor)
        if was_in_flight and not self._schedule.ready:  # else it is saved with the next batch
            self._state.save()

    async def _set_aside(self, progress: Progress) -> None:
        while progress.refused or progress.unnamed_refusals:
            try:
                return await on_disk_thread(self._refusals.set_aside, progress)
            except OSError as error:
                await self.backoff.failed(Outage(f"cannot set a record aside: {error.strerror}"))

    @property
    def activity(self) -> tuple[int, ...]:
        """Changes whenever the sink gets on at all."""
        return *self._sender.activity, self._totals.filtered_bytes

    def lag(self) -> Lag:
        """Up to the drain's goals, if there are any."""
        behind = filter(self._batcher.is_behind, self._catalog.streams.values())
        end_of = self._batcher.end_of
        sizes = {each: max(end_of(each) - each.cursor(self.name).offset, 0) for each in behind}
        parked = self._catalog.parking.backlogs[self.name]
        largest = max(sizes, key=sizes.__getitem__).file if sizes else None
        return Lag(sum(sizes.values()) + parked.size, len(sizes) + parked.streams, largest)
