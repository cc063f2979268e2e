"""Copies ranges of live files into the archive. Nothing here changes a live file."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from logsidecar import ray
from logsidecar.concurrency import on_disk_thread
from logsidecar.settings import Settings
from logsidecar.streams import LiveFiles, SegmentBuilder, StateDirectory, Stream, files
from logsidecar.streams.archive import Archive, segment_name
from logsidecar.streams.format import PieceHeader, live_document
from logsidecar.streams.model import Chunk, Fingerprint, Stale, Unavailable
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


@dataclass
class Copier:
    _settings: Settings
    _state: StateDirectory
    _live: LiveFiles
    _archive: Archive

    def __post_init__(self) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self.alive_at = time.monotonic()

    def read(self, stream: Stream, end: int, synced: int) -> Copy | None:
        """None if the file has changed under the stream. Nothing past `synced` is relied on."""
        try:
            chunk = self._live.read(stream, stream.archived, end)
            after = self._live.read(stream, end, min(end + content.FINGERPRINT_BYTES, synced))
        except Stale:
            self._live.repair(stream)
            return None
        return self.describe(stream, chunk, after.data)

    def describe(self, stream: Stream, chunk: Chunk, after: bytes) -> Copy:
        start, data, marks = chunk
        end, markers = start + len(data), dict(stream.markers)
        if ray.has_markers(f"{self._settings.dir}/{stream.file}"):
            markers = ray.markers_after(data, markers)
            if not data.endswith(b"\n"):  # the cut may run through a marker
                last_line = data[-ray.MAX_MARKER_BYTES :].rpartition(b"\n")[2]
                markers = ray.markers_after(last_line + after[: after.find(b"\n") + 1], markers)
        seam = content.fingerprint_of(end, after)
        last = data[-content.FINGERPRINT_BYTES :]
        tail = content.fingerprint_of(end - len(last), last)
        header = PieceHeader(stream.id, stream.file, start, end, len(data), list(marks))
        header.markers, header.head = dict(stream.markers), stream.head
        header.live = live_document(stream, tail, seam, markers)
        return Copy(stream, header, data, seam, markers)

    @contextlib.contextmanager
    def frozen(self, streams: Sequence[Stream]) -> Iterator[None]:
        """Nothing else changes these streams meanwhile."""
        for stream in streams:
            stream.freeze()
        self.idle.clear()
        try:
            yield
        finally:
            for stream in streams:
                stream.thaw()
                self._live.refresh(stream)
            self.idle.set()

    async def publish(self, copies: Sequence[Copy]) -> None:
        """Makes one durable segment of copies whose streams are frozen."""
        headers = [copy.header for copy in copies]
        name = segment_name(headers, self._settings.compression)
        self._state.confirm_ownership()
        disk_bytes = await on_disk_thread(self._write, name, copies)
        self._state.confirm_ownership()
        self._archive.index(name, disk_bytes, headers, time.time_ns())
        for copy in copies:
            copy.stream.go_on_after(copy.seam, copy.markers)
        self._state.save()  # readers in other processes must know before the bytes leave the file
        self.alive_at = time.monotonic()

    def _write(self, name: str, copies: Sequence[Copy]) -> int:
        builder = SegmentBuilder(self._settings.compression)
        for copy in copies:
            builder.write(copy.data)
        headers = [copy.header for copy in copies]
        parts = builder.finish(headers, str(self._settings.dir), time.time_ns())
        try:
            return self._archive.publish(name, parts)
        except OSError as error:
            if not (files.is_disk_full(error) and self._state.reserve.release()):
                raise
            return self._archive.publish(name, parts)

    async def archive_to_the_end(self, streams: Iterable[Stream]) -> None:
        """Small remainders share segments. A stream that cannot be read is left as it is."""
        max_bytes = self._state.segment_bytes
        shared: list[Stream] = []
        shared_bytes = 0
        for stream in streams:
            goal = stream.file_end
            while goal - stream.archived > max_bytes and await self._archive_next([stream]):
                pass
            if len(shared) == MAX_PIECES or shared_bytes + goal - stream.archived > max_bytes:
                await self._archive_next(shared)
                shared, shared_bytes = [], 0
            shared.append(stream)
            shared_bytes += goal - stream.archived
        await self._archive_next(shared)

    async def _archive_next(self, streams: Sequence[Stream]) -> bool:
        copies = []
        for stream in streams:
            end = min(stream.file_end, stream.archived + self._state.segment_bytes)
            if not stream.closed and stream.archived < end:
                with contextlib.suppress(OSError, Unavailable):
                    copies.append(self.read(stream, end, stream.file_end))
        if read := [copy for copy in copies if copy]:
            with self.frozen([copy.stream for copy in read]):
                await self.publish(read)
        return bool(read)
