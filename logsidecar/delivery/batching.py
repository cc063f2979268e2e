"""Reads streams from one sink's cursors into batches."""

import time
from typing import Any

from logsidecar import ray
from logsidecar.delivery.draft import Draft, Step
from logsidecar.delivery.schedule import Schedule
from logsidecar.delivery.sink import Excerpt, Sink
from logsidecar.messages import Warnings
from logsidecar.names import StreamName
from logsidecar.records.model import CHUNK_BYTES, Context, Decoded, Timing
from logsidecar.records.pipeline import Pipeline
from logsidecar.streams.model import Chunk, Cursor, Missing, Stream, Unavailable
from logsidecar.streams.store import Store

_MAX_RECORDS = 8000
_MAX_STEPS = 2000
_MAX_TURNS = 4000
_UNAVAILABLE_S = 0.02
_UNREADABLE_S = 1
_RAW_HALF_LINE_S = 3


class Batcher:
    def __init__(self, store: Store, name: str, sink: Sink, pipeline: Pipeline) -> None:
        self._store = store
        self._name = name
        self._sink = sink
        self._pipeline = pipeline
        self._root = str(store.settings.dir)
        self._warnings = Warnings(__name__)
        self._started_at = time.monotonic()
        self._held: dict[Stream, tuple[int, float]] = {}  # the offset held back, and since when
        self.goals: dict[Stream, int] | None = None  # where each stream ends, while draining
        self.schedule = Schedule(lambda stream: stream.cursor(name).offset < stream.end)
        store.catalog.listeners.append(self._on_change)
        for stream in store.catalog.streams.values():
            self._on_change(stream)

    def _on_change(self, stream: Stream) -> None:
        if self.lacks(stream):
            self.schedule.add(stream)

    def lacks(self, stream: Stream) -> bool:
        cursor = stream.cursor(self._name)
        behind = cursor.offset < self._end_of(stream)
        return behind or cursor.waiting or cursor.racy_cuts < stream.racy_cuts

    def _end_of(self, stream: Stream) -> int:
        return stream.end if self.goals is None else min(stream.end, self.goals.get(stream, 0))

    def fill(self, draft: Draft, but_not_of: frozenset[str] = frozenset()) -> None:
        """Adds up to one batch's worth."""
        max_bytes = self._sink.batch_bytes
        room = draft.counts.delivered_bytes + max_bytes - min(CHUNK_BYTES, max_bytes // 2)
        max_records = draft.record_count + max(_MAX_RECORDS, max_bytes // 128)
        max_steps, max_filtered = len(draft.steps) + _MAX_STEPS, 4 * max_bytes
        draft.is_full, passed_over = True, []
        for _ in range(_MAX_TURNS):
            if (stream := self.schedule.take()) is None:
                draft.is_full = False
                break
            if stream.id in but_not_of:
                passed_over.append(stream)
                continue
            self._take_turn(draft, stream)
            counts = draft.counts
            if counts.delivered_bytes > room or counts.filtered_bytes > max_filtered:
                break
            if draft.record_count >= max_records or len(draft.steps) >= max_steps:
                break
        for stream in passed_over:
            self.schedule.add(stream)

    def _take_turn(self, draft: Draft, stream: Stream) -> None:
        try:
            again_after_s = self._advance(draft, stream)
        except Unavailable as error:
            again_after_s = _UNREADABLE_S if error.args else _UNAVAILABLE_S
            if error.args:
                self._warnings.warn("read", f"{error}; it is tried again")
        except Exception as error:  # one bad file never stops the others
            again_after_s = _UNREADABLE_S
            self._warnings.warn("decode", f"cannot decode {stream.file}: {error!r}")
        if again_after_s is None:
            self.schedule.remove(stream)
        elif again_after_s <= 0:
            self.schedule.add(stream)
        else:
            self.schedule.add_after(stream, again_after_s)

    def _advance(self, draft: Draft, stream: Stream) -> float | None:
        """Takes one step. Returns how soon the stream needs another; None if it is caught up."""
        cursor = self._cursor(draft, stream)
        if stream.id not in self._store.catalog.streams:
            return None
        if not self._pipeline.wants(self._source(stream)):
            draft.counts.filtered_bytes += stream.end - cursor.offset
            draft.cursors[stream] = Cursor(stream.end, None, stream.racy_cuts)
            return None
        if cursor.racy_cuts < stream.racy_cuts:
            step = Step(stream.id, "racy", cursor.offset, cursor.offset, stream.racy_cuts)
            self._tell(draft, stream, step)
            return 0
        if self._end_of(stream) - cursor.offset < CHUNK_BYTES and self.goals is None:
            self._store.discovery.refresh(stream)  # so that silence means silence
        if cursor.offset >= self._end_of(stream) and not cursor.waiting:
            self._held.pop(stream, None)
            return None
        return self._read(draft, stream, cursor)

    def _read(self, draft: Draft, stream: Stream, cursor: Cursor) -> float | None:
        start, size = cursor.offset, min(CHUNK_BYTES, self._sink.batch_bytes // 2)
        while True:
            wanted = max(min(size, self._end_of(stream) - start), 0)
            chunk = self._store.reader.read(stream, start, wanted)
            if isinstance(chunk, Missing) and not cursor.waiting:
                end = min(chunk.end, self._end_of(stream))
                self._tell(draft, stream, Step(stream.id, "missing", start, end, chunk.reason))
                return 0
            if isinstance(chunk, Missing):
                chunk = Chunk(start, b"", [(start, stream.last_mark[1])])
            end = start + len(chunk.data)
            more = end < self._end_of(stream)
            timing = self._timing(stream, start, more, before_gap=len(chunk.data) < wanted)
            decoded = self._decode(draft, stream, chunk, timing)
            if decoded.end > start or not more or timing.final or size >= CHUNK_BYTES:
                break
            size = min(4 * size, CHUNK_BYTES)
        if decoded.end == end:
            self._held.pop(stream, None)
        elif self._held.get(stream, (-1,))[0] != decoded.end:
            self._held[stream] = decoded.end, time.monotonic()
        if more or (start < decoded.end < end and decoded.wake_after_s is None):
            return 0
        if decoded.wake_after_s is None or (timing.final and decoded.end == end):
            return None
        return 0 if timing.final else max(decoded.wake_after_s, 0.001)

    def _timing(self, stream: Stream, start: int, more: bool, *, before_gap: bool) -> Timing:
        final = before_gap or (not more and (stream.closed or self.goals is not None))
        if more or stream.frozen:
            return Timing(time.time_ns(), 0, 0, final)
        now = time.monotonic()
        held_at, since = self._held.get(stream, (-1, now))
        held_s = now - since if held_at == start else 0
        return Timing(time.time_ns(), now - max(stream.grew_at, self._started_at), held_s, final)

    def _decode(self, draft: Draft, stream: Stream, chunk: Chunk, timing: Timing) -> Decoded:
        cursor, source = self._cursor(draft, stream), self._source(stream)
        start, data, marks = chunk
        context = self._context(stream, cursor)
        if self._sink.raw:
            decoded = _whole_lines(chunk, context, timing)
            if taken := data[: decoded.end - start]:
                within = [mark for mark in marks if mark[0] < decoded.end]
                head, markers = bytes.fromhex(stream.head), context.get("markers", {})
                draft.excerpts.append(Excerpt(source, Chunk(start, taken, within), head, markers))
                if ray.locate(source.path):
                    decoded.context = {"markers": ray.markers_after(taken, markers)}
        else:
            decoded = self._pipeline.decode(source, start, data, marks, context, timing)
        waiting = decoded.wake_after_s is not None and not timing.final
        moved = Cursor(decoded.end, decoded.context, cursor.racy_cuts, waiting)
        if decoded.end == start and not decoded.records and decoded.context == context:
            if cursor.waiting and not waiting:
                draft.cursors[stream] = moved
            return decoded
        draft.steps.append(Step(stream.id, "read", start, start + len(data), timing))
        draft.cursors[stream], counts = moved, draft.counts
        counts.delivered_bytes += decoded.end - start - decoded.filtered_bytes
        counts.filtered_bytes += decoded.filtered_bytes
        counts.filtered_records += decoded.filtered_records
        for records in decoded.records:
            draft.add_records(records)
            counts.delivered_records += len(records)
        return decoded

    def _context(self, stream: Stream, cursor: Cursor) -> Context:
        if cursor.context is not None or not cursor.offset:
            return cursor.context or {}
        markers = self._store.reader.markers_at(stream, cursor.offset)
        if self._sink.raw:
            return {"markers": dict(markers)}
        return self._pipeline.context_at(bytes.fromhex(stream.head), markers)

    def _tell(self, draft: Draft, stream: Stream, step: Step) -> None:
        """Puts a loss into the stream, where its reader will see it."""
        cursor, size = self._cursor(draft, stream), step.end - step.start
        name = self._source(stream).file.encode(errors="replace").decode()
        if step.kind == "missing":
            message = f"logsidecar: {size} bytes of {name} were dropped: {step.detail}"
            fields = {"dropped_bytes": size}
            draft.counts.dropped_bytes += size
            draft.cursors[stream] = Cursor(step.end, None, cursor.racy_cuts)
        else:
            count = step.detail - cursor.racy_cuts
            message = (
                f"logsidecar: {name} was cut by truncate ({count} more, {step.detail} in all); "
                "lines written in that instant may be lost"
            )
            fields = {"racy_cuts": count}
            draft.cursors[stream] = cursor._replace(racy_cuts=step.detail)
        draft.steps.append(step)
        source, time_ns = self._source(stream), draft.created_ns
        draft.add_records(self._pipeline.notice(source, step.start, time_ns, message, **fields))

    def replay(self, recipe: dict[str, Any]) -> Draft:
        """The batch that was in flight, as far as its bytes are still there."""
        draft = Draft(recipe["created_ns"], recipe["position"])
        for step in map(Step._make, recipe["steps"]):
            stream = self._store.catalog.streams.get(step.stream)
            if not stream or self._cursor(draft, stream).offset != step.start:
                continue
            if step.kind != "read":
                self._tell(draft, stream, step)
                continue
            try:
                chunk = self._store.reader.read(stream, step.start, step.end - step.start)
            except Unavailable:
                continue
            if isinstance(chunk, Chunk):
                timing = Timing(*step.detail)
                if len(chunk.data) < step.end - step.start:  # a power cut took the rest
                    timing = timing._replace(final=True)
                self._decode(draft, stream, chunk, timing)
        return draft

    def _cursor(self, draft: Draft, stream: Stream) -> Cursor:
        return draft.cursors.get(stream) or stream.cursor(self._name)

    def _source(self, stream: Stream) -> StreamName:
        return StreamName(stream.id, stream.file, self._root)


def _whole_lines(chunk: Chunk, context: Context, timing: Timing) -> Decoded:
    """Redaction and `grep` both work by line, so a raw sink's excerpt ends with one if it can."""
    data, end = chunk.data, chunk.offset + len(chunk.data)
    waited_s = max(timing.silent_s, timing.held_s)
    size = data.rfind(b"\n") + 1
    endless = not size and len(data) >= CHUNK_BYTES
    if timing.final or size == len(data) or endless or (not size and waited_s >= _RAW_HALF_LINE_S):
        return Decoded((), end, context)
    return Decoded((), chunk.offset + size, context, max(_RAW_HALF_LINE_S - waited_s, 0))
