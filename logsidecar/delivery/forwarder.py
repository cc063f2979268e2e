"""The delivery loop of one sink: note a batch, send it, and move the cursors."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from logsidecar import ray
from logsidecar.delivery.batching import Batcher
from logsidecar.delivery.draft import Draft
from logsidecar.delivery.refusals import Refusals
from logsidecar.delivery.retrying import Backoff
from logsidecar.delivery.sender import Outcome, Sender
from logsidecar.delivery.sink import Batch, LastingOutage, Outage, Sink
from logsidecar.globs import without_backup_number
from logsidecar.messages import Warnings
from logsidecar.records.pipeline import Pipeline
from logsidecar.settings import SinkSettings
from logsidecar.streams.store import Store
from logsidecar.streams.stream import Stream

_COUNTS = (
    "delivered_bytes",
    "delivered_records",
    "filtered_bytes",
    "filtered_records",
    "refused_bytes",
    "refused_records",
    "dropped_bytes",
)
_FILLING_STEP_S = 0.1
# While rotation is behind, delivery rests this many times as long as it worked, but not so long
# that a quiet file's line is late.
_YIELD_FACTOR, _LONGEST_YIELD_S = 10, 0.7
_STREAMS_TIMED = 8
_NO_BACKLOG_BYTES = 4096


class Forwarder:
    def __init__(self, store: Store, settings: SinkSettings, sink: Sink) -> None:
        self.name = settings.name
        self._store = store
        self._sink = sink
        self._state = store.catalog.sink_document(self.name)
        self._totals = store.catalog.sinks[self.name]
        self.gives_way = bool
        self._batcher = Batcher(store, self.name, sink, Pipeline(store.settings, settings.options))
        self._schedule = self._batcher.schedule
        self._backoff = Backoff(self.name, self._totals)
        self._sender = Sender(sink, self._backoff)
        self._refusals = Refusals(store.settings, self.name)
        self._warnings = Warnings(__name__)
        self._filling_since: float | None = None
        self._draining = False

    async def run(self) -> None:
        """Returns once it is drained, or cannot be."""
        with contextlib.suppress(LastingOutage):
            await self._forward()

    async def _forward(self) -> None:
        if recipe := self._state["in_flight"]:
            await self._deliver(self._batcher.replay(recipe))
        while self._schedule or not self._draining:
            await self._schedule.wait()
            await self._wait_for_a_batch()
            started = time.monotonic()
            draft = Draft(time.time_ns())
            self._batcher.fill(draft)
            worked_s = time.monotonic() - started
            if not draft.is_full:
                self._filling_since = None
            if draft.records or draft.excerpts:
                draft.position = self._sink.position()
            await self._deliver(draft)
            behind = self.gives_way() and not self._draining
            await asyncio.sleep(min(_YIELD_FACTOR * worked_s, _LONGEST_YIELD_S) if behind else 0)

    def drain(self, goals: Mapping[Stream, int]) -> None:
        """Delivers up to these offsets, holding nothing back, and then ends."""
        self._batcher.goals, self._draining = dict(goals), True
        # Without a backlog, a traceback reads better after the output that led to it.
        has_backlog = sum(self.lacking().values()) > _NO_BACKLOG_BYTES or self._totals.failing
        self._schedule.hurry(lambda stream: self._tells_of_a_crash(stream) == has_backlog)
        self._backoff.hurry()

    def _tells_of_a_crash(self, stream: Stream) -> bool:
        role = ray.role(f"{self._store.settings.dir}/{stream.file}")
        return role is ray.Role.JOB_DRIVER or without_backup_number(stream.file).endswith(".err")

    async def _wait_for_a_batch(self) -> None:
        if not (self._sink.batch_wait_s and self._schedule.ready):
            return
        self._filling_since = self._filling_since or time.monotonic()
        while not self._draining:
            left_s = self._filling_since + self._sink.batch_wait_s - time.monotonic()
            ready = sum(each.end - each.cursor(self.name).offset for each in self._schedule.ready)
            if left_s <= 0 or ready >= self._sink.batch_bytes:
                return
            await asyncio.sleep(min(left_s, _FILLING_STEP_S))

    async def _deliver(self, draft: Draft) -> None:
        def extend(but_not_of: frozenset[str]) -> Batch:
            self._batcher.fill(draft, but_not_of)
            note.update(draft.in_flight())
            self._store.state.save()
            return draft.batch()

        if draft.records or draft.excerpts:
            note, earlier = draft.in_flight(), self._state["in_flight"] or {}
            if earlier.get("records") == note["records"]:  # the same batch, after a restart
                note["through"] = earlier.get("through", 0)
            self._state["in_flight"] = note
            # On a full disk, forwarding matters more than knowing what to repeat.
            with contextlib.suppress(OSError):
                await self._store.state.save_durably()
            outcome = await self._sender.deliver(draft.batch(), extend, note)
            await self._account_for_refusals(draft, outcome)
        self._acknowledge(draft)

    def _acknowledge(self, draft: Draft) -> None:
        totals, was_in_flight = self._totals, self._state["in_flight"] is not None
        for name in _COUNTS:
            setattr(totals, name, getattr(totals, name) + getattr(draft.counts, name))
        self._state["in_flight"] = None
        for stream, cursor in draft.cursors.items():
            stream.move_cursor(self.name, cursor)
        if was_in_flight and not self._schedule.ready:  # else the next batch's note saves it
            self._store.state.save()

    async def _account_for_refusals(self, draft: Draft, outcome: Outcome) -> None:
        counts = draft.counts
        rows = [
            {**next(outcome.batch.slice(index, index + 1).records[0].rows()), "reason": reason}
            for index, reason in sorted(outcome.refused.items())
        ]
        refused_bytes = sum(len(row["message"].encode(errors="replace")) + 1 for row in rows)
        counts.refused_bytes = min(refused_bytes, max(counts.delivered_bytes, 0))
        counts.refused_records = len(rows) + outcome.unnamed_refusals
        counts.delivered_bytes -= counts.refused_bytes
        counts.delivered_records = max(counts.delivered_records - counts.refused_records, 0)
        if outcome.unnamed_refusals:
            # Any of the batch's records may be one of them.
            reason = (
                f"one of a batch of which {outcome.unnamed_refusals} were refused: "
                f"{outcome.unnamed_reason}"
            )
            rows += [{**row, "reason": reason} for run in draft.records for row in run.rows()]
        while rows:
            try:
                await asyncio.to_thread(self._refusals.set_aside, rows)
            except OSError as error:
                await self._backoff.failed(Outage(f"cannot set a record aside: {error.strerror}"))
                continue
            self._warnings.warn(
                "refused",
                f"sink {self.name} refused a record of {rows[0]['file']} ({rows[0]['reason']}); "
                f"it is set aside in {self._refusals.path}",
            )
            return

    @property
    def progress(self) -> tuple[int, ...]:
        """Changes whenever the sink takes anything, even a part of a batch."""
        totals = self._totals
        return self._sender.accepted_sends, self._sink.bytes_taken, totals.filtered_bytes

    def lacking(self) -> dict[Stream, int]:
        """How many bytes of each stream, up to the drain's goals if there are any."""
        streams, goals = self._store.catalog.streams.values(), self._batcher.goals
        return {
            each: max((each.end if goals is None else goals.get(each, 0)) - offset, 0)
            for each in streams
            for offset in [each.cursor(self.name).offset]
            if self._batcher.is_behind(each)
        }
