"""A local file. What an unfinished attempt wrote is taken back, so no record is there twice."""

import contextlib
import errno
import os
import re
import stat
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import aiofiles.os
import orjson

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request, Sink
from logsidecar.delivery.sinks.common import options
from logsidecar.delivery.sinks.stdout import DescriptorSink, LineSink
from logsidecar.output import append_whole
from logsidecar.settings import Settings, SinkSettings, values
from logsidecar.streams import files
from logsidecar.units import MIB

_MAX_SEARCHED = 16 * MIB  # several batches
_NOT_A_DIRECTORY = "the path of a file, not of a directory"
_OWN_DESCRIPTORS = {
    f"{directory}/{name}": number
    for number, word in ((1, "stdout"), (2, "stderr"))
    for directory, name in (("/dev", word), ("/dev/fd", number), ("/proc/self/fd", number))
}


class FileSink(LineSink):
    """Opens the file for each batch, and so follows whoever rotates or deletes it."""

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
        with contextlib.suppress(OSError):  # `send` will say why
            if not await aiofiles.os.path.exists(self._path, executor=self._thread):
                await self._thread.run(lambda: os.close(self._open()))
            status = await aiofiles.os.stat(self._path, executor=self._thread)
            return [status.st_ino, status.st_size] if stat.S_ISREG(status.st_mode) else None
        return None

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

    def _write(self, request: Request) -> None:
        if self._path.is_fifo() or self._path.is_char_device():
            self._write_to_own_pipe(request)
            return
        with files.closing(self._open()) as descriptor:
            if unwritten := _undo_earlier_attempt(descriptor, request.batch, request.body):
                size = os.fstat(descriptor).st_size
                is_torn = size and os.pread(descriptor, 1, size - 1) != b"\n"
                append_whole(descriptor, b"\n" + unwritten if is_torn else unwritten)
            os.fsync(descriptor)
            # A power cut must not take a new file away, with records already acknowledged.
            if (inode := os.fstat(descriptor).st_ino) != self._named_inode:
                with contextlib.suppress(OSError):
                    files.sync_directory(self._path.parent)
                self._named_inode = inode

    def _write_to_own_pipe(self, request: Request) -> None:
        if self._pipe is None:
            self._pipe = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            self._write_to_pipe(self._pipe, request)
        except OSError:  # its reader has gone, with whatever it was given
            self._close_pipe()
            request.written, self._is_in_a_line = 0, False
            raise

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def _undo_earlier_attempt(descriptor: int, batch: Batch, data: bytes) -> bytes:
    """Returns what of the batch is still to be written."""
    status = os.fstat(descriptor)
    inode, length = batch.position or (None, 0)
    if inode != status.st_ino or status.st_size <= length:
        return data
    # Inodes are reused and files are shared, so the bytes decide whether they are this batch's.
    max_bytes = 2 * len(data) + 4096
    tail = os.pread(descriptor, max_bytes, length)
    if len(tail) < max_bytes and (_is_part_of(tail, data) or _has_only_records_of(tail, batch)):
        os.ftruncate(descriptor, length)
        return data
    if tail.startswith(data):  # with others' lines after it
        return b""
    return _absent_from(os.pread(descriptor, _MAX_SEARCHED, length), data)


def _absent_from(tail: bytes, data: bytes) -> bytes:
    """The attempt may hold records that their source has since lost, so it has to stay."""
    written = defaultdict(list)
    for key, message in filter(None, map(_identify, tail.split(b"\n"))):
        written[key].append(message)

    def is_written(line: bytes) -> bool:
        row = _identify(line)
        # A power cut can tear the source's last line.
        return bool(row and any(message.startswith(row[1]) for message in written[row[0]]))

    return b"".join(line + b"\n" for line in data.split(b"\n")[:-1] if not is_written(line))


def _identify(line: bytes) -> tuple[tuple[str, int], str] | None:
    try:
        row = orjson.loads(line)
        return (str(row["stream"]), int(row["offset"])), str(row["message"])
    except (ValueError, KeyError, TypeError):
        return None


def _is_part_of(tail: bytes, data: bytes) -> bool:
    """A power cut can leave NULs where blocks were not yet written."""
    runs = list(re.finditer(rb"[^\0]+", tail))
    return any(all(d.startswith(run[0], run.start()) for run in runs) for d in (data, b"\n" + data))


def _has_only_records_of(tail: bytes, batch: Batch) -> bool:
    """The same records can be spelled otherwise after a restart: new labels, a renamed file."""
    known = {(each.common["stream"], offset) for each in batch.records for offset in each.offsets}
    rows = [_identify(line) for line in tail.split(b"\n")[:-1] if line]
    return bool(rows) and all(row and row[0] in known for row in rows)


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
