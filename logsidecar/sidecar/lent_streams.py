"""Lets a thread read the sidecar's streams. Each read is made on the loop, which owns them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from logsidecar.deaths import owners
from logsidecar.deaths.finder import Files
from logsidecar.names import StreamName
from logsidecar.streams import Chunk, Missing, Piece, Reader, Store, Stream, mounts

T = TypeVar("T")


class LentStreams:
    def __init__(self, store: Store) -> None:
        self._store, self._loop = store, asyncio.get_running_loop()
        self.files = Files(self._of, self._matching, self._has_writer)

    def lend(self, stream: Stream) -> Reader:
        """Call it on the loop. The reader ends where the stream does now."""
        return _LentReader(self, self._store, stream)

    def on_loop(self, work: Callable[[], T]) -> T:
        async def run() -> T:
            return work()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _of(self, pod: str, owner: str) -> list[Reader]:
        def find() -> list[Reader]:
            part = owner.rpartition("/")[2]
            likely = [each for each in self._store.catalog.streams.values() if part in each.file]
            for stream in likely:
                self._store.live.refresh(stream)
            return [r for r in map(self.lend, likely) if owners.of_stream(r.stream) == owner]

        return self.on_loop(find)

    def _matching(self, wanted: Callable[[StreamName], bool]) -> list[Reader]:
        root = str(self._store.settings.dir)
        streams = self.on_loop(lambda: list(self._store.catalog.streams.values()))
        chosen = [each for each in streams if wanted(StreamName(each.id, each.file, root))]
        return self.on_loop(lambda: list(map(self.lend, chosen)))

    def _has_writer(self, reader: Reader) -> bool | None:
        """Only this is called on the loop."""
        stream = self._store.catalog.streams[reader.stream.id]
        return mounts.has_any_writer(self._store.live.descriptor(stream))


class _LentReader(Reader):
    def __init__(self, lender: LentStreams, store: Store, stream: Stream) -> None:
        now = store.readers.of(stream)
        super().__init__(now.stream, store.archive.segments)
        self.end, self.head, self.written_ns = now.end, now.head, now.written_ns
        self.finished, self._oldest = now.finished, now.oldest()
        self._lender, self._anew = lender, partial(store.readers.of, stream)

    def pieces(self) -> Sequence[Piece]:
        return self._lender.on_loop(lambda: list(self._anew().pieces()))

    def oldest(self) -> int:
        return self._oldest

    def read_some(self, offset: int, size: int) -> Chunk | Missing:
        return self._lender.on_loop(lambda: self._anew().read_some(offset, size))

    def markers_at(self, offset: int) -> Mapping[str, str]:
        return self._lender.on_loop(lambda: self._anew().markers_at(offset))
