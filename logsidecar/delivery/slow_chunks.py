"""Decodes with users' patterns. A chunk that they are slow on goes to a thread, off the loop."""

import contextlib
from concurrent.futures import Future

from logsidecar.concurrency import Threads
from logsidecar.decoding import Decoder, Step
from logsidecar.names import StreamName
from logsidecar.records import CHUNK_BYTES, Context, Decoded, Pipeline, Timing
from logsidecar.records.patterns import Allowance, OutOfTime
from logsidecar.streams import Chunk, Cursor, Missing, Reader
from logsidecar.units import KIB

_ON_THE_LOOP_S = 0.03
# Once the thread has some records, it spends this long on getting more.
_FOR_MORE_S = 0.5
_FIRST_BYTES = KIB
# Each job holds a chunk. Further streams wait, and the more there are, the more rarely each asks.
_MAX_JOBS = 4
_JOB_POLL_S, _QUEUE_POLL_S, _QUEUE_POLLS_PER_S = 0.02, 0.25, 1000


class NotYet(Exception):
    def __init__(self, again_after_s: float) -> None:
        self.again_after_s = again_after_s


class GuardedDecoder(Decoder):
    def __init__(self, pipeline: Pipeline, silent_since: float) -> None:
        super().__init__(pipeline, silent_since)
        self._thread = Threads(1, "patterns")
        self._jobs: dict[str, Future[Step]] = {}  # by stream
        self._queued: set[str] = set()

    def step(
        self, reader: Reader, cursor: Cursor, stop: int, size: int, *, final: bool
    ) -> Step | Missing:
        """Raises NotYet while the thread has the stream's next step, or has no room for it."""
        stream = reader.stream.id
        if step := self._finished(stream, cursor):
            if final and step.decoded.wake_after_s:
                step.decoded.wake_after_s = 0  # the drain may have begun meanwhile
            self._note_held(stream, step)
            return step
        if stream not in self._queued:
            try:
                return super().step(reader, cursor, stop, size, final=final)
            except OutOfTime:
                pass
        self._take_room(stream)
        if isinstance(found := self._read(reader, cursor, stop, CHUNK_BYTES, final), Missing):
            return found
        context = self._context(reader, cursor.context, cursor.offset)
        self._jobs[stream] = self._thread.submit(self._some, reader.stream, context, *found, size)
        raise NotYet(_JOB_POLL_S)

    def forget(self, stream: str) -> None:
        super().forget(stream)
        self._queued.discard(stream)
        if job := self._jobs.pop(stream, None):
            job.cancel()

    async def decode_again(
        self, reader: Reader, context: Context | None, chunk: Chunk, timing: Timing
    ) -> Step:
        with contextlib.suppress(OutOfTime):
            if self.copies:  # which the thread cannot look for
                return self.decode(reader, context, chunk, timing)
        context = self._context(reader, context, chunk.offset)
        decoded = await self._thread.run(
            self.pipeline.decode, reader.stream, chunk, context, timing
        )
        return Step(chunk, context, timing, decoded)

    def _decode(self, reader: Reader, context: Context, chunk: Chunk, timing: Timing) -> Decoded:
        return self._decode_within(Allowance(_ON_THE_LOOP_S), reader, context, chunk, timing)

    def _finished(self, stream: str, cursor: Cursor) -> Step | None:
        if stream not in self._jobs:
            return None
        if not self._jobs[stream].done():
            raise NotYet(_JOB_POLL_S)
        step = self._jobs.pop(stream).result()
        fits = step.chunk.offset == cursor.offset and cursor.context in (None, step.context)
        return step if fits else None

    def _take_room(self, stream: str) -> None:
        is_full = sum(not job.done() for job in self._jobs.values()) >= _MAX_JOBS
        if is_full or (self._queued and stream not in self._queued):
            self._queued.add(stream)
            raise NotYet(max(_QUEUE_POLL_S, len(self._queued) / _QUEUE_POLLS_PER_S))
        self._queued.discard(stream)

    def _some(
        self, stream: StreamName, context: Context, chunk: Chunk, timing: Timing, wanted: int
    ) -> Step:
        """Tries ever longer starts of the chunk, so that a file of slow lines gets on by a few.

        Otherwise it would keep the thread from other files, and lose all its work at an exit.
        """
        best: Step | None = None
        size = min(_FIRST_BYTES, wanted)
        while True:
            is_all = size >= len(chunk.data)
            part = chunk._replace(data=chunk.data[:size])
            when = timing if is_all else Timing(timing.now_ns, 0, 0, final=False)
            try:
                allowance = Allowance(_FOR_MORE_S) if best else None
                decoded = self.pipeline.decode(stream, part, context, when, allowance)
            except OutOfTime:
                assert best
                return best
            step = Step(part, context, when, decoded)
            best = step if decoded.end > chunk.offset else None
            if is_all or (best and size >= wanted):
                return step
            size = min(4 * size, wanted) if size < wanted else 4 * size
