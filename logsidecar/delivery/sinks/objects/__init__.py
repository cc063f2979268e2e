"""S3, GCS and Azure: the original bytes, compressed. A repeat writes the same keys again."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

from obstore.exceptions import AlreadyExistsError, PermissionDeniedError
from obstore.store import ObjectStore

from logsidecar.boms import utf16_encoding
from logsidecar.concurrency import Threads
from logsidecar.delivery.sink import Batch, Excerpt, Limits, Outage, Receipt, Request, Sink
from logsidecar.delivery.sinks.objects import bucket
from logsidecar.delivery.sinks.objects.bucket import PACKED, STORE_ERRORS, explain, open_store
from logsidecar.delivery.sinks.objects.reading import reading_settings
from logsidecar.names import is_deaths_file
from logsidecar.records import ndjson
from logsidecar.records.patterns import reading
from logsidecar.records.redaction import Redactor, redactor
from logsidecar.records.told_deaths import as_upload
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.streams import SegmentBuilder
from logsidecar.streams.format import Document, PieceHeader
from logsidecar.units import MIB

# A request costs money and a round trip whatever its size, so the rest of a batch is packed.
MAX_SEPARATE_OBJECTS = 64
_PARALLEL_UPLOADS = 16

_Excerpts = list[Excerpt]  # of one stream, without a gap


class ObjectSink(Sink):
    raw = True
    limits = Limits(batch_bytes=8 * MIB, batch_wait_s=60)

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        self._sink = sink
        self._store: ObjectStore | None = None
        self._thread = Threads(1, "sink")
        self._pod = bucket.pod_directory(settings)
        self._compression = settings.compression
        self._redactor = redactor(sink)
        self._about: Document = {"labels": settings.labels, "redacted": self._redactor is not None}
        self._about["reading"] = reading_settings(settings)
        self._started_ns = time.time_ns()
        self._batch_ns = 0  # of the batch in flight
        self._tried: set[str] = set()  # of its keys
        self._stored: set[str] = set()
        self._may_replace = True

    async def open(self) -> None:
        try:
            self._store = await self._thread.run(open_store, self._sink.url, self._sink.options)
        except SettingsError as error:
            raise Outage(f"{self._sink.variable()}: {error}") from None

    async def position(self) -> list[str]:
        """A volume can outlive its pod, and the next pod must repeat a batch under its old keys."""
        return [self._pod, self._compression]

    def encode(self, batch: Batch) -> Request:
        """Each object is compressed only when its turn comes, to spare memory."""
        return Request(batch, self._objects(batch), 0)

    async def send(self, request: Request) -> Receipt:
        async def upload(store: ObjectStore) -> None:
            # On the thread, as REDACT_PATTERN may take long.
            while made := await self._thread.run(next, request.body, None):
                key, content = made
                if key not in self._stored:
                    is_repeat = key in self._tried or self._batch_ns < self._started_ns
                    self._tried.add(key)
                    await self._put(store, key, content, is_repeat=is_repeat)
                    self._stored.add(key)

        if request.batch.created_ns != self._batch_ns:
            self._batch_ns, self._tried, self._stored = request.batch.created_ns, set(), set()
        async with self._opened() as store:
            uploads = [asyncio.create_task(upload(store)) for _ in range(_PARALLEL_UPLOADS)]
            try:
                await asyncio.gather(*uploads)
            finally:
                for task in uploads:
                    task.cancel()
                await asyncio.wait(uploads)
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        """Writes, since that is the one permission that the sink needs."""
        key = f"{self._pod}/check"
        async with self._opened() as store:
            await self._put(store, key, b"", is_repeat=True)
            with contextlib.suppress(*STORE_ERRORS):
                await store.delete_async(key)

    async def _put(self, store: ObjectStore, key: str, content: bytes, *, is_repeat: bool) -> None:
        """A bucket may let objects be made, but never replaced."""
        # One request is atomic, and a killed multipart upload leaves parts that are billed.
        put = partial(store.put_async, file=content, use_multipart=False)
        with contextlib.suppress(PermissionDeniedError, AlreadyExistsError):
            if self._may_replace:
                await put(key)
                return
        try:
            await put(key, mode="create")
            self._may_replace = False
            return
        except AlreadyExistsError:
            if is_repeat and await _size_of(store, key) in (None, len(content)):
                return
        except PermissionDeniedError:
            self._may_replace = True
        # What is there may be a shorter range, from before the state was lost.
        await put(bucket.another_key(key, time.time_ns()), mode="create")

    @contextlib.asynccontextmanager
    async def _opened(self) -> AsyncIterator[ObjectStore]:
        while self._store is None:
            await self.open()
        try:
            yield self._store
        except STORE_ERRORS as error:
            self._store = None  # the next one reads key files and certificates anew
            raise Outage(explain(error)) from None

    def _objects(self, batch: Batch) -> Iterator[tuple[str, bytes]]:
        pod, compression = batch.position or (self._pod, self._compression)
        for ranges in _share_out(_ranges(batch.excerpts)):
            stream, chunk = ranges[0][0].stream, ranges[0][0].chunk
            session, name = bucket.session_and_name(stream)
            name = name if len(ranges) == 1 else PACKED
            key = bucket.segment_key(pod, session, name, stream.id, chunk.offset, compression)
            if self.is_guest:  # the sidecar's object of that key may hold a longer range
                key = bucket.another_key(key, batch.created_ns)
            builder = SegmentBuilder(compression)
            pieces = []
            for excerpts in ranges:
                with reading(excerpts[0].stream.file):
                    pieces.append(self._add_piece(builder, excerpts))
            about = self._about | {"host": stream.host}
            yield key, b"".join(builder.finish(pieces, stream.root, batch.created_ns, about))
        if len(batch):
            yield bucket.notices_key(pod, batch.created_ns), ndjson(batch.records)

    def _add_piece(self, builder: SegmentBuilder, excerpts: _Excerpts) -> PieceHeader:
        first, size = excerpts[0], 0
        head, markers = first.head, dict(first.markers)
        if self._redactor:
            # The header must not give away what the content hides.
            head = head[:2] if utf16_encoding(head) else b""
            markers = {name: self._redactor.text(value) for name, value in markers.items()}
        for excerpt in excerpts:
            data = _redacted(excerpt, self._redactor) if self._redactor else excerpt.chunk.data
            if is_deaths_file(first.stream.file) and (self._redactor or self._sink.options.exclude):
                data = as_upload(excerpt.chunk.data, self._sink.options.exclude, self._redactor)
            builder.write(data)
            size += len(data)
        (stream, file, *_), start = first.stream, first.chunk.offset
        marks = sorted({mark for excerpt in excerpts for mark in excerpt.chunk.marks})
        return PieceHeader(stream, file, start, _end(excerpts), size, marks, markers, head.hex())


async def _size_of(store: ObjectStore, key: str) -> int | None:
    """None without the permission to read."""
    with contextlib.suppress(PermissionDeniedError):
        return (await store.head_async(key))["size"]
    return None


def _end(excerpts: _Excerpts) -> int:
    return excerpts[-1].chunk.offset + len(excerpts[-1].chunk.data)


def _ranges(excerpts: Sequence[Excerpt]) -> list[_Excerpts]:
    by_stream: dict[str, list[_Excerpts]] = defaultdict(list)
    for excerpt in excerpts:
        ranges = by_stream[excerpt.stream.id]
        if ranges and _end(ranges[-1]) == excerpt.chunk.offset:
            ranges[-1].append(excerpt)
        elif excerpt.chunk.data:
            ranges.append([excerpt])
    return [each for ranges in by_stream.values() for each in ranges]


def _share_out(ranges: list[_Excerpts]) -> list[list[_Excerpts]]:
    """The largest get an object each, and the others one for each session."""
    ranges = sorted(ranges, key=lambda each: (each[0].chunk.offset - _end(each), each[0].stream.id))
    packs: dict[str, list[_Excerpts]] = defaultdict(list)
    small = ranges[MAX_SEPARATE_OBJECTS:]
    for each in sorted(small, key=lambda each: (each[0].stream.id, each[0].chunk.offset)):
        packs[bucket.session_and_name(each[0].stream)[0]].append(each)
    return [*packs.values(), *([each] for each in ranges[:MAX_SEPARATE_OBJECTS])]


def _redacted(excerpt: Excerpt, redactor: Redactor) -> bytes:
    """Bytes that are not text, and halves of characters at either end, stay as they are."""
    data = excerpt.chunk.data
    if encoding := utf16_encoding(excerpt.head):
        start = excerpt.chunk.offset % 2
        stop = len(data) - (len(data) - start) % 2
        text = redactor.lines(data[start:stop].decode(encoding, "surrogatepass"))
        return data[:start] + text.encode(encoding, "surrogatepass") + data[stop:]
    return redactor.lines(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
