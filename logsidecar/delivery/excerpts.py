"""What a raw sink gets in place of records: a stream's own bytes."""

from logsidecar import ray
from logsidecar.decoding import Decoder, Step
from logsidecar.delivery.sink import Excerpt
from logsidecar.records import CHUNK_BYTES, Context, Decoded, Timing
from logsidecar.streams import Chunk, Reader

_HALF_LINE_S = 3


class WholeLines(Decoder):
    """Redaction and `grep` both work by line, so an excerpt ends with one if it can."""

    def _context_at(self, reader: Reader, offset: int) -> Context:
        return {"markers": dict(reader.markers_at(offset))}

    def _decode(self, reader: Reader, context: Context, chunk: Chunk, timing: Timing) -> Decoded:
        data, waited_s = chunk.data, max(timing.silent_s, timing.held_s)
        size = data.rfind(b"\n") + 1
        if timing.final or (not size and (len(data) >= CHUNK_BYTES or waited_s >= _HALF_LINE_S)):
            size = len(data)
        if size and ray.has_markers(reader.stream.first_path):
            context = {"markers": ray.markers_after(data[:size], context.get("markers", {}))}
        wake_after_s = None if size == len(data) else max(_HALF_LINE_S - waited_s, 0)
        return Decoded((), chunk.offset + size, context, wake_after_s)


def excerpt_of(reader: Reader, step: Step) -> Excerpt:
    (start, data, marks), end = step.chunk, step.decoded.end
    taken = Chunk(start, data[: end - start], [mark for mark in marks if mark[0] < end])
    return Excerpt(reader.stream, taken, reader.head, step.context.get("markers", {}))
