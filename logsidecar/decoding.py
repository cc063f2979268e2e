"""The one step from a stream's bytes to its records, for the sinks and for `logs` alike."""

import time
from collections.abc import Callable
from typing import NamedTuple

from logsidecar.names import StreamName
from logsidecar.records import CHUNK_BYTES, Context, Decoded, Pipeline, Timing
from logsidecar.records.filters import WithoutCopies
from logsidecar.records.patterns import Allowance
from logsidecar.streams import Chunk, Cursor, Missing, Reader


class Step(NamedTuple):
    chunk: Chunk
    context: Context  # at the chunk's start
    timing: Timing
    decoded: Decoded


class Decoder:
    # Given a chunk, what leaves out the copies in it. It reads other streams, so no thread may.
    copies: Callable[[StreamName, Chunk, Context], WithoutCopies | None] | None = None

    def __init__(self, pipeline: Pipeline, silent_since: float = float("-inf")) -> None:
        """No silence counts from before `silent_since`, which is monotonic."""
        self.pipeline = pipeline
        self._silent_since = silent_since
        self._held: dict[str, tuple[int, float]] = {}  # by stream: what is held back, since when

    def step(
        self, reader: Reader, cursor: Cursor, stop: int, size: int, *, final: bool
    ) -> Step | Missing:
        """Decodes `size` bytes, or more if they hold no whole record, but none from `stop` on.

        `final`: do not wait for a record to go on after `stop`.
        """
        start = cursor.offset
        while True:
            if isinstance(found := self._read(reader, cursor, stop, size, final), Missing):
                return found
            step = self.decode(reader, cursor.context, *found)
            is_all = start + len(step.chunk.data) >= stop or step.timing.final
            if step.decoded.end > start or is_all or size >= CHUNK_BYTES:
                self._note_held(reader.stream.id, step)
                return step
            size = min(4 * size, CHUNK_BYTES)

    def _read(
        self, reader: Reader, cursor: Cursor, stop: int, size: int, final: bool
    ) -> tuple[Chunk, Timing] | Missing:
        start = cursor.offset
        wanted = max(min(size, stop - start), 0)
        chunk = reader.read(start, wanted)
        if isinstance(chunk, Missing):
            if not cursor.waiting:
                return chunk
            chunk = Chunk(start, b"", [(start, reader.written_ns)])  # what waits goes first
        if start + len(chunk.data) < stop:
            return chunk, Timing(time.time_ns(), 0, 0, final=len(chunk.data) < wanted)
        return chunk, self._timing_at_the_end(reader, start, final or reader.finished)

    def _note_held(self, stream: str, step: Step) -> None:
        if step.decoded.end == step.chunk.offset + len(step.chunk.data):
            self.forget(stream)
        elif self._held.get(stream, (-1,))[0] != step.decoded.end:
            self._held[stream] = step.decoded.end, time.monotonic()

    def forget(self, stream: str) -> None:
        self._held.pop(stream, None)

    def _timing_at_the_end(self, reader: Reader, start: int, final: bool) -> Timing:
        now = time.monotonic()
        if reader.grew_at > now:
            return Timing(time.time_ns(), 0, 0, final)
        held_at, since = self._held.get(reader.stream.id, (-1, now))
        silent_s = now - max(reader.grew_at, self._silent_since)
        return Timing(time.time_ns(), silent_s, now - since if held_at == start else 0, final)

    def decode(self, reader: Reader, context: Context | None, chunk: Chunk, timing: Timing) -> Step:
        """The same arguments give the same records. A context of None is worked out."""
        context = self._context(reader, context, chunk.offset)
        return Step(chunk, context, timing, self._decode(reader, context, chunk, timing))

    async def decode_again(
        self, reader: Reader, context: Context | None, chunk: Chunk, timing: Timing
    ) -> Step:
        """For a replay, which needs this very chunk however long it takes."""
        return self.decode(reader, context, chunk, timing)

    def _context(self, reader: Reader, known: Context | None, offset: int) -> Context:
        if known is not None:
            return known
        return self._context_at(reader, offset) if offset else {}

    def _context_at(self, reader: Reader, offset: int) -> Context:
        return self.pipeline.context_at(reader.head, reader.markers_at(offset))

    def _decode(self, reader: Reader, context: Context, chunk: Chunk, timing: Timing) -> Decoded:
        return self._decode_within(None, reader, context, chunk, timing)

    def _decode_within(
        self,
        allowance: Allowance | None,
        reader: Reader,
        context: Context,
        chunk: Chunk,
        timing: Timing,
    ) -> Decoded:
        copies = self.copies(reader.stream, chunk, context) if self.copies else None
        return self.pipeline.decode(reader.stream, chunk, context, timing, allowance, copies)
