"""A local file. What an unfinished attempt wrote is taken back, so no record is there twice."""

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import aiofiles.os

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request, Sink
from logsidecar.delivery.sinks.common import options
from logsidecar.delivery.sinks.leftovers import Leftovers
from logsidecar.delivery.sinks.stdout import DescriptorSink, LineSink
from logsidecar.delivery.sizing import fitting_parts
from logsidecar.output import append_whole
from logsidecar.settings import Settings, SinkSettings, values
from logsidecar.streams import files

_NOT_A_DIRECTORY = "the path of a file, not of a directory"
_OWN_DESCRIPTORS = {
    f"{directory}/{name}": number
    for number, word in ((1, "stdout"), (2, "stderr"))
    for directory, name in (("/dev", word), ("/dev/fd", number), ("/proc/self/fd", number))
}


class FileSink(LineSink):
    """Opens the file for each batch, and so follows whoever rotates or deletes it."""

    splits_itself = True  # only a whole batch can be taken back

    def __init__(self, sink: SinkSettings, path: Path, encode: options.Encoder) -> None:
        super().__init__(encode)
        self._sink = sink
        self._path, self.output_path = path, str(path)
        self._named_inode: int | None = None  # of the file whose directory entry is durable
        self._pipe: int | None = None  # stays open: closing it would end its reader

    async def open(self) -> None:
        self._path = Path(await self._thread.run(os.path.realpath, str(self._path)))
        self.output_path = str(self._path)
        if await aiofiles.os.path.isdir(self._path, executor=self._thread):
            raise Outage(str(self._sink.invalid_url(_NOT_A_DIRECTORY)))

    async def position(self) -> list[int] | None:
        if self.is_guest:
            return None
        with contextlib.suppress(OSError):  # `send` will say why
            if not await aiofiles.os.path.exists(self._path, executor=self._thread):
                await self._thread.run(lambda: os.close(self._open()))
            status = await aiofiles.os.stat(self._path, executor=self._thread)
            return [status.st_ino, status.st_size] if stat.S_ISREG(status.st_mode) else None
        return None

    def encode(self, batch: Batch) -> Request:
        return Request(batch, None, 0)

    async def send(self, request: Request) -> Receipt:
        try:
            await self._thread.run(self._write, request)
        except OSError as error:
            reason = "nothing reads it" if error.errno == errno.ENXIO else error.strerror
            raise Outage(f"cannot write {self._path}: {reason}") from error
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        nearest = await self._thread.run(files.nearest, self._path)
        is_directory = await aiofiles.os.path.isdir(nearest, executor=self._thread)
        if is_directory == (nearest == self._path):
            kind = "a directory" if is_directory else "not a directory"
            raise Outage(f"cannot write {self._path}: {nearest} is {kind}")
        if not await self._thread.run(os.access, nearest, os.W_OK):
            raise Outage(f"cannot write {self._path}: uid {os.getuid()} may not write {nearest}")

    async def close(self) -> None:
        self._thread.submit(self._close_pipe)

    def _open(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)

    def _encoded(self, batch: Batch) -> Iterator[bytes]:
        parts = list(fitting_parts(batch, self.limits.batch_bytes))
        if len(parts) > 1:  # text is padded to the widest name, and each attempt must be the same
            self._encode([run.slice(0, 0) for run in batch.records])
        return (self._encode(part.records) for part in parts)

    def _write(self, request: Request) -> None:
        if self._path.is_fifo() or self._path.is_char_device():
            self._write_to_own_pipe(request)
            return
        with files.closing(self._open()) as descriptor:
            # Nothing that `logsidecar send` appends may come between a look and a truncate.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            leftovers = Leftovers(descriptor, request.batch)
            for data in self._encoded(request.batch):
                if unwritten := leftovers.unwritten(data):
                    size = os.fstat(descriptor).st_size
                    is_torn = size and os.pread(descriptor, 1, size - 1) != b"\n"
                    append_whole(descriptor, b"\n" + unwritten if is_torn else unwritten)
                os.fsync(descriptor)  # so that a power cut damages only the last part
            # A power cut must not take a new file away, with records already acknowledged.
            if (inode := os.fstat(descriptor).st_ino) != self._named_inode:
                with contextlib.suppress(OSError):
                    files.sync_directory(self._path.parent)
                self._named_inode = inode

    def _write_to_own_pipe(self, request: Request) -> None:
        if self._pipe is None:
            self._pipe = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            self._write_to_pipe(self._pipe, request, self._encoded(request.batch))
        except OSError:  # its reader has gone, with whatever it was given
            self._close_pipe()
            request.written, self._is_in_a_line = 0, False
            raise

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def create(sink: SinkSettings, settings: Settings) -> Sink:
    text = unquote(re.sub(r"^file://(localhost(?=/))?", "", sink.url), errors="surrogateescape")
    if not text.startswith(("/", "./", "../", "~/")) or "\0" in text:
        raise sink.invalid_url("file:///absolute/path, with three slashes, or file://./path")
    path = values.path(text)
    if text.endswith("/"):
        raise sink.invalid_url(_NOT_A_DIRECTORY)
    encode = options.line_encoder(options.chosen_format(sink, "json", "text"))
    if str(path) in _OWN_DESCRIPTORS:
        return DescriptorSink(_OWN_DESCRIPTORS[str(path)], encode)
    return FileSink(sink, path, encode)
