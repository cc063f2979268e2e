"""S3, GCS and Azure: the original bytes, compressed. A repeat writes the same keys again."""

import asyncio
import codecs
import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from obstore.store import ObjectStore

from logsidecar.delivery.sink import Batch, Excerpt, Outage, Receipt, Sink
from logsidecar.delivery.sinks.common.options import origin
from logsidecar.delivery.sinks.objects import bucket
from logsidecar.delivery.sinks.objects.bucket import PACKED, STORE_ERRORS, explain, open_store
from logsidecar.records.encoding import ndjson
from logsidecar.records.redaction import Redactor, redactor
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.streams.format import PieceHeader
from logsidecar.streams.segments import SegmentBuilder
from logsidecar.units import MIB

# A request costs money and a round trip whatever its size, so the rest of a batch is packed.
MAX_SEPARATE_OBJECTS = 64
_PARALLEL_UPLOADS = 16
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

_Range = list[Excerpt]  # of one stream, without a gap


class ObjectSink(Sink):
    raw = True
    batch_bytes = 8 * MIB
    batch_wait_s = 60

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        self._sink = sink
        self._store: ObjectStore | None = open_store(sink.url, sink.options)
        self._pod = bucket.pod_directory(origin(settings))
        self._compression = settings.compression
        self._redactor = redactor(sink.options)
        self._about = {"labels": settings.labels, "redacted": self._redactor is not None}

    def position(self) -> list[str]:
        """A volume can outlive its pod, and the next pod must repeat a batch under its old keys."""
        return [self._pod, self._compression]

    async def send(self, batch: Batch) -> Receipt:
        objects = self._objects(batch)

        async def upload(store: ObjectStore) -> None:
            for key, content in objects:
                # One request is atomic, and a killed multipart upload leaves parts that are billed.
                await store.put_async(key, content, use_multipart=False)

        with self._open() as store:
            uploads = [asyncio.create_task(upload(store)) for _ in range(_PARALLEL_UPLOADS)]
            try:
                await asyncio.gather(*uploads)
            finally:
                for task in uploads:
                    task.cancel()
        return Receipt()

    async def check(self) -> None:
        """Writes, since that is the one permission that the sink needs."""
        key = f"{self._pod}/check"
        with self._open() as store:
            await store.put_async(key, b"", use_multipart=False)
            with contextlib.suppress(*STORE_ERRORS):
                await store.delete_async(key)

    @contextlib.contextmanager
    def _open(self) -> Iterator[ObjectStore]:
        try:
            if self._store is None:
                self._store = open_store(self._sink.url, self._sink.options)
            yield self._store
        except (SettingsError, *STORE_ERRORS) as error:
            self._store = None  # the next one reads key files and certificates anew
            raise Outage(explain(error)) from None

    def _objects(self, batch: Batch) -> Iterator[tuple[str, bytes]]:
        pod, compression = batch.position or self.position()
        for ranges in _share_out(_ranges(batch.excerpts)):
            stream, chunk = ranges[0][0].stream, ranges[0][0].chunk
            session, name = bucket.session_and_name(stream)
            name = name if len(ranges) == 1 else PACKED
            key = bucket.segment_key(pod, session, name, stream.id, chunk.offset, compression)
            builder = SegmentBuilder(compression)
            pieces = [self._add_piece(builder, excerpts) for excerpts in ranges]
            yield key, b"".join(builder.finish(pieces, stream.root, batch.created_ns, self._about))
        if len(batch):
            yield bucket.notices_key(pod, batch.created_ns), ndjson(batch.records)

    def _add_piece(self, builder: SegmentBuilder, excerpts: _Range) -> PieceHeader:
        first, size = excerpts[0], 0
        head, markers = first.head, dict(first.markers)
        if self._redactor:
            # The header must not give away what the content hides.
            head = head[:2] if head[:2] in _UTF_16 else b""
            markers = {name: self._redactor.text(value) for name, value in markers.items()}
        for excerpt in excerpts:
            data = _redacted(excerpt, self._redactor) if self._redactor else excerpt.chunk.data
            builder.write(data)
            size += len(data)
        return PieceHeader(
            stream=first.stream.id,
            file=first.stream.file,
            start=first.chunk.offset,
            end=_end(excerpts),
            size=size,
            marks=sorted({mark for excerpt in excerpts for mark in excerpt.chunk.marks}),
            markers=markers,
            head=head.hex(),
        )


def _end(excerpts: _Range) -> int:
    return excerpts[-1].chunk.offset + len(excerpts[-1].chunk.data)


def _ranges(excerpts: Sequence[Excerpt]) -> list[_Range]:
    by_stream: dict[str, list[_Range]] = defaultdict(list)
    for excerpt in excerpts:
        ranges = by_stream[excerpt.stream.id]
        if ranges and _end(ranges[-1]) == excerpt.chunk.offset:
            ranges[-1].append(excerpt)
        elif excerpt.chunk.data:
            ranges.append([excerpt])
    return [each for ranges in by_stream.values() for each in ranges]


def _share_out(ranges: list[_Range]) -> list[list[_Range]]:
    """The largest get an object each, and the others one for each session."""
    ranges = sorted(ranges, key=lambda each: (each[0].chunk.offset - _end(each), each[0].stream.id))
    packs: dict[str, list[_Range]] = defaultdict(list)
    small = ranges[MAX_SEPARATE_OBJECTS:]
    for each in sorted(small, key=lambda each: (each[0].stream.id, each[0].chunk.offset)):
        packs[bucket.session_and_name(each[0].stream)[0]].append(each)
    return [*packs.values(), *([each] for each in ranges[:MAX_SEPARATE_OBJECTS])]


def _redacted(excerpt: Excerpt, redactor: Redactor) -> bytes:
    """Bytes that are not text, and halves of characters at either end, stay as they are."""
    data = excerpt.chunk.data
    if encoding := _UTF_16.get(excerpt.head[:2]):
        start = excerpt.chunk.offset % 2
        stop = len(data) - (len(data) - start) % 2
        text = redactor.text(data[start:stop].decode(encoding, "surrogatepass"))
        return data[:start] + text.encode(encoding, "surrogatepass") + data[stop:]
    return redactor.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def create(sink: SinkSettings, settings: Settings) -> Sink:
    try:
        return ObjectSink(sink, settings)
    except SettingsError as error:
        raise SettingsError(f"{sink.variable()}: {error}") from None
