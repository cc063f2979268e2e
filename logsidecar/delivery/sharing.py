"""Lets sinks that decode alike use the records that one of them still holds in a batch."""

from collections.abc import Hashable, Sized
from dataclasses import dataclass, fields
from operator import attrgetter
from weakref import WeakValueDictionary

from logsidecar.decoding import Decoder, Step
from logsidecar.names import is_deaths_file
from logsidecar.records import Context, Decoded, Pipeline, Timing
from logsidecar.streams import Chunk, Reader


@dataclass(kw_only=True)
class _Shared(Decoded):
    """With what it was decoded from, as a replay has to be given the same."""

    context_before: Context
    timing: Timing


_values = attrgetter(*(each.name for each in fields(Decoded)))
_held: WeakValueDictionary[Hashable, _Shared] = WeakValueDictionary()


class SharingDecoder(Decoder):
    def __init__(self, pipeline: Pipeline, silent_since: float, sinks: Sized) -> None:
        """`sinks` are all that there are, at any time."""
        super().__init__(pipeline, silent_since)
        self._sinks = sinks

    def decode(self, reader: Reader, context: Context | None, chunk: Chunk, timing: Timing) -> Step:
        """The step's timing is that of the sink that came first."""
        likeness = self.pipeline.likeness if len(self._sinks) > 1 else None
        # What a death quotes depends on the files that each sink leaves out.
        if likeness is None or self.copies or is_deaths_file(reader.stream.file):
            return super().decode(reader, context, chunk, timing)
        context, end = self._context(reader, context, chunk.offset), chunk.offset + len(chunk.data)
        has_waited = bool(timing.silent_s or timing.held_s)
        key = likeness, reader.stream, chunk.offset, end, *chunk.marks, has_waited, timing.final
        if (shared := _held.get(key)) and shared.context_before == context:
            return Step(chunk, context, shared.timing, shared)
        step = super().decode(reader, context, chunk, timing)
        if has_waited and step.decoded.end < end:  # what is held back is due at another time
            return step
        _held[key] = shared = _Shared(*_values(step.decoded), context_before=context, timing=timing)
        return step._replace(decoded=shared)

    async def decode_again(
        self, reader: Reader, context: Context | None, chunk: Chunk, timing: Timing
    ) -> Step:
        return super().decode(reader, context, chunk, timing)
