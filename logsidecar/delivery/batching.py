"""Reads streams from one sink's cursors into batches."""

import contextlib
import logging
import math
import time
import zlib
from array import array
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from logsidecar.account import SinkTotals
from logsidecar.decoding import Step
from logsidecar.delivery.copies.finder import copy_finder
from logsidecar.delivery.excerpts import WholeLines, excerpt_of
from logsidecar.delivery.schedule import Schedule
from logsidecar.delivery.sharing import SharingDecoder
from logsidecar.delivery.sink import Batch, Excerpt, Sink
from logsidecar.delivery.sizing import memory_bytes
from logsidecar.delivery.slow_chunks import GuardedDecoder, NotYet
from logsidecar.messages import Warnings
from logsidecar.records import CHUNK_BYTES, Decoded, Pipeline, Records, Timing, zones
from logsidecar.records.clock import time_ns
from logsidecar.records.patterns import Allowance
from logsidecar.streams import Chunk, Cursor, Missing, Reader, Stale, Store, Stream, Unavailable
from logsidecar.streams.format import InFlight
from logsidecar.streams.state.parking import AWAKE
from logsidecar.units import MIB

logger = logging.getLogger(__name__)
_zones_told: set[float] = set()  # by any sink

_MAX_RECORDS = 8000
_MAX_MOVES = 1200  # each takes about 2.5 KiB
_MAX_TURNS = 4000
_COSTLY_FILL_S = 0.05  # with users' patterns or DEDUPLICATE
_UNAVAILABLE_S = 0.02
_UNREADABLE_S = 1
# What a search for a refused record may add to a batch, and one chunk more. Half of it is kept for
# other files, so that one with nothing but refused records cannot shut them out.
_MAX_ADDED_BYTES = 8 * MIB
# More than a search for a refused record adds to a batch.
_REPLAYED_EXTRA_BYTES, _REPLAYED_EXTRA_RECORDS = 16 * MIB, 80_000


class Move(NamedTuple):
    """One move of one cursor. Clocks decide where a record ends, so their readings are kept."""

    stream: str
    kind: Literal["read", "missing", "racy"]
    start: int
    end: int
    detail: Any  # read: the Timing; missing: the reason; racy: the stream's count of such cuts


@dataclass(slots=True)
class Draft:
    """A batch in the making, and the moves from which the same batch can be made again."""

    created_ns: int
    position: Any = None
    moves: list[Move] = field(default_factory=list)
    records: list[Records] = field(default_factory=list)
    decoded: list[Decoded] = field(default_factory=list)  # held for other sinks to share
    excerpts: list[Excerpt] = field(default_factory=list)
    cursors: dict[Stream, Cursor] = field(default_factory=dict)  # once it is acknowledged
    counts: SinkTotals = field(default_factory=SinkTotals)
    record_count: int = 0
    passed_bytes: int = 0  # which gave no record, and so wait for no acknowledgement
    is_full: bool = False

    def add_records(self, records: Records) -> None:
        if len(records):
            self.records.append(records)
            self.record_count += len(records)

    def batch(self) -> Batch:
        return Batch(self.records[:], self.created_ns, self.excerpts[:], self.position)

    def in_flight(self) -> InFlight:
        created_ns, position, count = self.created_ns, self.position, self.record_count
        offsets = b"".join(array("q", run.offsets) for run in self.records)
        return InFlight(
            created_ns=created_ns,
            position=position,
            steps=self.moves,
            records=count,
            starts=zlib.crc32(offsets),
        )


def _look_at_the_zone(stream: Stream, run: Records) -> None:
    hours = run.times and zones.hours_behind(time_ns(run.times[-1]), stream.mtime_ns)
    if hours and hours not in _zones_told:
        _zones_told.add(hours)
        logger.warning("; ".join(zones.advice(stream.file, hours)))


class Batcher:
    def __init__(self, store: Store, name: str, sink: Sink, pipeline: Pipeline) -> None:
        self._catalog = store.catalog
        self._live = store.live
        self._readers = store.readers
        self._name = name
        self._sink = sink
        self._pipeline = pipeline
        self._totals = store.catalog.sinks[name]
        self._max_records = max(_MAX_RECORDS, sink.limits.batch_bytes // 128)
        self._woken: set[str] = set()  # for this sink, and not yet read
        self._wanted: set[str] = set()  # found by skimming to go on with a record
        is_guarded = pipeline.has_user_patterns and not sink.raw
        sharing = partial(SharingDecoder, sinks=store.catalog.sinks)
        decoder = GuardedDecoder if is_guarded else WholeLines if sink.raw else sharing
        self._decoder = decoder(pipeline, time.monotonic())
        self._decoder.copies = copy_finder(store, pipeline)
        self._fill_s = _COSTLY_FILL_S if is_guarded or self._decoder.copies else math.inf
        self._warnings = Warnings(__name__)
        self.goals: Mapping[str, int] | None = None  # where each live stream ends, while draining
        self.schedule = Schedule(lambda each: each.lag_bytes(name) > 0 or self._is_hidden(each))

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Meanwhile the schedule has every stream that the sink is behind on."""
        self.schedule_all()
        self._catalog.listeners.append(self._on_change)
        try:
            yield
        finally:
            self._catalog.listeners.remove(self._on_change)

    def schedule_all(self) -> None:
        for stream in self._catalog.streams.values():
            self._on_change(stream)

    def _on_change(self, stream: Stream) -> None:
        if not self._catalog.holds(stream):
            self._unschedule(stream)
        elif not (self.is_behind(stream) or self._is_hidden(stream)):
            self._woken.discard(stream.id)
        elif stream in self.schedule.ready or stream.merged or self._pipeline.wants(stream.file):
            self.schedule.add(stream)
        else:  # at once, so that a sink that is down holds back only the files that it wants
            self._totals.filtered_bytes += stream.lag_bytes(self._name)
            stream.move_cursor(self._name, Cursor(stream.end, None, stream.racy_cuts))

    def _unschedule(self, stream: Stream) -> None:
        self.schedule.remove(stream)
        self._decoder.forget(stream.id)
        self._woken.discard(stream.id)
        self._wanted.discard(stream.id)

    def wake(self) -> bool:
        """Schedules more of the parked streams, if few are left. Raises OSError."""
        parking = self._catalog.parking
        woken = parking.wake_next(self._name) if len(self._woken) < AWAKE // 2 else []
        self._woken.update(each.id for each in woken if each in self.schedule.ready)
        parking.claims[self._name] = set(self._woken)
        if not self.schedule.ready:
            self._catalog.light_sinks.add(self._name)
        return bool(woken)

    def _is_hidden(self, stream: Stream) -> bool:
        """A file that is renamed during a cut may have last lines that nobody has seen yet."""
        return stream.frozen and stream.path != stream.file and self.goals is None

    def is_behind(self, stream: Stream) -> bool:
        return not stream.is_through(self._name, self.end_of(stream))

    def end_of(self, stream: Stream) -> int:
        if self.goals is None:
            return stream.end
        return min(stream.end, self.goals.get(stream.id, stream.end if stream.closed else 0))

    def fill(self, draft: Draft) -> None:
        """Adds up to one batch's worth."""
        self._catalog.light_sinks.discard(self._name)
        self._fill(draft, (), self._max_records)
        if self._sink.raw or not draft.is_full:
            self._catalog.light_sinks.add(self._name)
        self._claim(draft)

    def _share(self) -> float:
        """Of a whole batch, so that memory does not grow with the sinks that have a backlog."""
        if self._sink.raw or self._pipeline.sink.options.batch_bytes:
            return 1
        working = {name for name, totals in self._catalog.sinks.items() if not totals.failing}
        return 1 / len(working - self._catalog.light_sinks | {self._name})

    def extend(self, draft: Draft, but_not_of: Container[str], added: int) -> int | None:
        """Adds a chunk's records. Returns the memory `added` so far, or None if it is too much."""
        if added >= (_MAX_ADDED_BYTES if but_not_of else _MAX_ADDED_BYTES // 2):
            return None
        runs, read = len(draft.records), draft.counts.delivered_bytes
        self._fill(draft, but_not_of, 1)
        self._claim(draft)
        return added + max(memory_bytes(draft.records[runs:]), draft.counts.delivered_bytes - read)

    def _claim(self, draft: Draft) -> None:
        """Its streams stay in memory until the next `wake`."""
        self._catalog.parking.claims[self._name].update(each.id for each in draft.cursors)
        self._wanted.clear()

    def skim(self) -> bool:
        """During an outage, passes over what the filters leave out. False if there was none."""
        draft, claimed = Draft(time.time_ns()), self._catalog.parking.claims[self._name]
        self._fill(draft, claimed | self._wanted, self._max_records)
        for stream in draft.cursors:
            self._wanted.add(stream.id)
            self.schedule.add(stream)
        return draft.passed_bytes > 0

    def _fill(self, draft: Draft, but_not_of: Container[str], records: int) -> None:
        share = self._share()
        max_bytes = share * self._sink.limits.batch_bytes
        room = draft.counts.delivered_bytes + max_bytes - min(CHUNK_BYTES, max_bytes // 2)
        max_records = draft.record_count + share * records
        max_moves, max_filtered = len(draft.moves) + _MAX_MOVES, 4 * max_bytes
        draft.is_full, passed_over, allowance = True, [], Allowance(self._fill_s)
        for _ in range(_MAX_TURNS):
            if (stream := self.schedule.take()) is None:
                draft.is_full = False
                break
            if stream.id in but_not_of:
                passed_over.append(stream)
                continue
            self._take_turn(draft, stream)
            filtered = draft.counts.filtered_bytes + draft.passed_bytes
            if draft.counts.delivered_bytes > room or filtered > max_filtered:
                break
            if (
                draft.record_count >= max_records
                or len(draft.moves) >= max_moves
                or allowance.is_spent
            ):
                break
        for stream in passed_over:
            self.schedule.add(stream)

    def _take_turn(self, draft: Draft, stream: Stream) -> None:
        try:
            try:
                again_after_s = self._advance(draft, stream)
            except Stale as stale:
                self._readers.repair(stream, stale)
                again_after_s = 0
        except NotYet as wait:
            again_after_s = wait.again_after_s
        except Unavailable as error:
            again_after_s = _UNREADABLE_S if error.args else _UNAVAILABLE_S
            if error.args:
                self._warnings.warn("read", f"{error}; it is tried again")
        except Exception as error:  # one bad file never stops the others
            again_after_s = _UNREADABLE_S
            self._warnings.bug(f"cannot decode {stream.file}", error)
            self._warnings.warn("decode", f"cannot decode {stream.file}; it is tried again")
        if again_after_s is None or not self._catalog.holds(stream):
            self._unschedule(stream)
        elif again_after_s <= 0:
            self.schedule.add(stream)
        else:
            self.schedule.add_after(stream, again_after_s)

    def _advance(self, draft: Draft, stream: Stream) -> float | None:
        """Takes one step. Returns how soon the stream needs another; None if it is caught up."""
        cursor = self._cursor(draft, stream)
        if self._owes_racy_notice(cursor, stream):
            move = Move(stream.id, "racy", cursor.offset, cursor.offset, stream.racy_cuts)
            self._tell(draft, stream, move)
            return 0
        if self.end_of(stream) - cursor.offset < CHUNK_BYTES and self.goals is None:
            self._live.refresh(stream)  # so that silence means silence
        if cursor.offset >= self.end_of(stream) and not cursor.waiting:
            return _UNAVAILABLE_S if self._is_hidden(stream) else None
        again_after_s = self._read(draft, stream, cursor)
        return 0 if self._owes_racy_notice(self._cursor(draft, stream), stream) else again_after_s

    def _owes_racy_notice(self, cursor: Cursor, stream: Stream) -> bool:
        """It takes the offset of the line end before the cursor, where no text begins."""
        has_room = cursor.offset > 0 or not self.end_of(stream)
        return cursor.racy_cuts < stream.racy_cuts and has_room

    def _read(self, draft: Draft, stream: Stream, cursor: Cursor) -> float | None:
        reader, start, stop = self._readers.of(stream), cursor.offset, self.end_of(stream)
        size = min(CHUNK_BYTES, self._sink.limits.batch_bytes // 2)
        step = self._decoder.step(reader, cursor, stop, size, final=self.goals is not None)
        if isinstance(step, Missing):
            move = Move(stream.id, "missing", start, min(step.end, stop), step.reason)
            self._tell(draft, stream, move)
            return 0
        self._add(draft, stream, reader, step)
        decoded, end = step.decoded, start + len(step.chunk.data)
        if decoded.end == stream.end and decoded.records:
            _look_at_the_zone(stream, decoded.records[-1])
        if end < stop or (start < decoded.end < end and decoded.wake_after_s is None):
            return 0
        if decoded.wake_after_s is None or (step.timing.final and decoded.end == end):
            return None
        return 0 if step.timing.final else max(decoded.wake_after_s, 0.001)

    def _add(self, draft: Draft, stream: Stream, reader: Reader, step: Step) -> None:
        cursor, ((start, data, _), context, timing, decoded) = self._cursor(draft, stream), step
        waiting = decoded.wake_after_s is not None and not timing.final
        moved = Cursor(decoded.end, decoded.context, cursor.racy_cuts, waiting)
        if decoded.end == start and not decoded.records and decoded.context == context:
            if cursor.waiting and not waiting:
                draft.cursors[stream] = moved
            return
        if self._sink.raw:
            draft.excerpts.append(excerpt_of(reader, step))
        if self._sink.raw or stream in draft.cursors or any(map(len, decoded.records)):
            draft.moves.append(Move(stream.id, "read", start, start + len(data), timing))
            draft.cursors[stream], counts = moved, draft.counts
            draft.decoded.append(decoded)
        else:
            stream.move_cursor(self._name, moved)
            draft.passed_bytes, counts = draft.passed_bytes + decoded.end - start, self._totals
        counts.delivered_bytes += decoded.end - start - decoded.filtered_bytes
        counts.filtered_bytes += decoded.filtered_bytes
        counts.filtered_records += decoded.filtered_records
        for records in decoded.records:
            draft.add_records(records)
            counts.delivered_records += len(records)

    def _tell(self, draft: Draft, stream: Stream, move: Move) -> None:
        """Puts a loss into the stream, where its reader will see it."""
        cursor, size = self._cursor(draft, stream), move.end - move.start
        name = stream.file.encode(errors="replace").decode()
        name += f" and {stream.merged} other files" if stream.merged else ""
        if move.kind == "missing":
            message = f"logsidecar: {size} bytes of {name} were dropped: {move.detail}"
            offset, fields = move.start, {"dropped_bytes": size}
            draft.counts.dropped_bytes += size
            draft.cursors[stream] = Cursor(move.end, None, cursor.racy_cuts)
        else:
            count = move.detail - cursor.racy_cuts
            cuts = f"{name} was cut by truncate ({count} more, {move.detail} in all)"
            message = f"logsidecar: {cuts}; lines written in that instant may be lost"
            offset, fields = max(move.start - 1, 0), {"racy_cuts": count}
            draft.cursors[stream] = cursor._replace(racy_cuts=move.detail)
        draft.moves.append(move)
        about = self._readers.of(stream).stream
        draft.add_records(self._pipeline.notice(about, offset, draft.created_ns, message, **fields))

    async def replay(self, in_flight: InFlight) -> Draft:
        """The batch that was in flight, as far as its bytes are still there and fit in memory."""
        draft = Draft(in_flight["created_ns"], in_flight["position"])
        max_bytes = self._sink.limits.batch_bytes + _REPLAYED_EXTRA_BYTES
        max_records = self._max_records + _REPLAYED_EXTRA_RECORDS
        for move in map(Move._make, in_flight["steps"]):
            if draft.counts.delivered_bytes > max_bytes or draft.record_count > max_records:
                break
            stream = self._catalog.streams.get(move.stream)
            if not stream or self._cursor(draft, stream).offset != move.start:
                continue
            if move.kind != "read":
                self._tell(draft, stream, move)
                continue
            with contextlib.suppress(Unavailable):
                await self._read_again(draft, stream, move)
        return draft

    async def _read_again(self, draft: Draft, stream: Stream, move: Move) -> None:
        reader, timing = self._readers.of(stream), Timing(*move.detail)
        try:
            if isinstance(chunk := reader.read(move.start, move.end - move.start), Chunk):
                if len(chunk.data) < move.end - move.start:  # a power cut took the rest
                    timing = timing._replace(final=True)
                context = self._cursor(draft, stream).context
                step = await self._decoder.decode_again(reader, context, chunk, timing)
                self._add(draft, stream, reader, step)
        except Stale as stale:
            self._readers.repair(stream, stale)
            await self._read_again(draft, stream, move)

    def _cursor(self, draft: Draft, stream: Stream) -> Cursor:
        return draft.cursors.get(stream) or stream.cursor(self._name)
