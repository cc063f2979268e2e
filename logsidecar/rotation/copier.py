"""Copies ranges of live files into the archive. Nothing here changes a live file."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from logsidecar import ray
from logsidecar.rotation import policy
from logsidecar.streams import files
from logsidecar.streams.archive import segment_name
from logsidecar.streams.model import Chunk, Fingerprint, Stream, Unavailable
from logsidecar.streams.segments import PieceHeader, SegmentBuilder
from logsidecar.streams.state import recovery
from logsidecar.streams.store import Store
from logsidecar.streams.tailing import content

# Keeps a shared segment's header, which is read whole, small.
MAX_PIECES = 1000


class Copy(NamedTuple):
    """The next range of a stream, read and found to be the stream's own."""

    stream: Stream
    header: PieceHeader
    data: bytes
    seam: Fingerprint
    markers: dict[str, str]  # in force at its end


class Copier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.thawed = asyncio.Event()
        self.thawed.set()
        self.alive_at = time.monotonic()

    def read(self, stream: Stream, end: int, most: int) -> Copy | None:
        """None if the file has changed under the stream. Nothing past `most` is relied on."""
        live, start = self._store.live, stream.archived
        chunk = live.read(stream, start, end)
        after = chunk and live.read(stream, end, min(end + content.FINGERPRINT_BYTES, most))
        return self.describe(stream, chunk, after.data) if chunk and after else None

    def describe(self, stream: Stream, chunk: Chunk, after: bytes) -> Copy:
        start, data, marks = chunk
        end, markers = start + len(data), dict(stream.markers)
        if policy.role(self._store.settings, stream) is ray.Role.FOLLOWED:
            markers = ray.markers_after(data, markers)
            if not data.endswith(b"\n"):  # the cut may run through a marker
                last_line = data[-ray.MAX_MARKER_BYTES :].rpartition(b"\n")[2]
                markers = ray.markers_after(last_line + after[: after.find(b"\n") + 1], markers)
        seam = content.fingerprint_of(end, after)
        last = data[-content.FINGERPRINT_BYTES :]
        tail = content.fingerprint_of(end - len(last), last)
        header = PieceHeader(
            stream=stream.id,
            file=stream.file,
            start=start,
            end=end,
            size=len(data),
            marks=list(marks),
            markers=dict(stream.markers),
            head=stream.head,
            live=recovery.live_note(stream, tail, seam, markers),
        )
        return Copy(stream, header, data, seam, markers)

    @contextlib.contextmanager
    def frozen(self, streams: Sequence[Stream]) -> Iterator[None]:
        """Nothing else changes these streams meanwhile."""
        for stream in streams:
            stream.frozen = True
        self.thawed.clear()
        try:
            yield
        finally:
            for stream in streams:
                stream.frozen = False
                self._store.discovery.refresh(stream)
            self.thawed.set()

    async def publish(self, copies: Sequence[Copy]) -> None:
        """Makes one durable segment of copies whose streams are frozen."""
        store, headers = self._store, [copy.header for copy in copies]
        name = segment_name(headers, store.settings.compression)
        store.confirm_ownership()
        disk_bytes = await asyncio.to_thread(self._write, name, copies)
        store.confirm_ownership()
        for copy in copies:
            stream = copy.stream
            stream.seam, stream.markers = copy.seam, copy.markers
            if stream.fingerprint.start < copy.header.end and copy.seam.length:
                stream.fingerprint = copy.seam
        store.archive.index(name, disk_bytes, headers)
        store.save()  # readers in other processes must know before the bytes leave the file
        self.alive_at = time.monotonic()

    def _write(self, name: str, copies: Sequence[Copy]) -> int:
        store = self._store
        builder = SegmentBuilder(store.settings.compression)
        for copy in copies:
            builder.write(copy.data)
        headers = [copy.header for copy in copies]
        parts = builder.finish(headers, str(store.settings.dir), time.time_ns())
        try:
            return store.archive.publish(name, parts)
        except OSError as error:
            if not (files.is_disk_full(error) and store.reserve.release()):
                raise
            return store.archive.publish(name, parts)

    async def archive_to_the_end(self, streams: Iterable[Stream]) -> None:
        """Small remainders share segments. A stream that cannot be read is left as it is."""
        most = self._store.segment_bytes
        shared: list[Stream] = []
        shared_bytes = 0
        for stream in streams:
            goal = stream.end
            while goal - stream.archived > most and await self._archive([stream], most):
                pass
            if len(shared) == MAX_PIECES or shared_bytes + goal - stream.archived > most:
                await self._archive(shared, most)
                shared, shared_bytes = [], 0
            shared.append(stream)
            shared_bytes += goal - stream.archived
        await self._archive(shared, most)

    async def _archive(self, streams: Sequence[Stream], most: int) -> bool:
        copies = []
        for stream in streams:
            end = min(stream.end, stream.archived + most)
            if not stream.closed and stream.archived < end:
                with contextlib.suppress(OSError, Unavailable):
                    copies.append(self.read(stream, end, stream.end))
        if read := [copy for copy in copies if copy]:
            with self.frozen([copy.stream for copy in read]):
                await self.publish(read)
        return bool(read)
