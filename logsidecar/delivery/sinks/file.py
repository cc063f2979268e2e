"""A local file. What an unfinished attempt wrote is taken back, so no record is there twice."""

import contextlib
import errno
import os
import re
import stat
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import orjson

from logsidecar.delivery.sink import Batch, Outage, Receipt, Sink
from logsidecar.delivery.sinks.common.options import (
    Encoder,
    chosen_format,
    invalid_url,
    line_encoder,
)
from logsidecar.delivery.sinks.common.pipes import ResumingWriter, WriterThread
from logsidecar.delivery.sinks.stdout import DescriptorSink
from logsidecar.settings import Settings, SinkSettings, values
from logsidecar.units import MIB

_MAX_SEARCHED = 16 * MIB  # several batches
_OWN_DESCRIPTORS = {
    f"{directory}/{name}": number
    for number, word in ((1, "stdout"), (2, "stderr"))
    for directory, name in (("/dev", word), ("/dev/fd", number), ("/proc/self/fd", number))
}


class FileSink(Sink):
    """Opens the file for each batch, and so follows whoever rotates or deletes it."""

    def __init__(self, path: Path, encode: Encoder) -> None:
        self.output_path = self._path = path
        self._encode = encode
        self._thread = WriterThread()
        self._named_inode: int | None = None  # of the file whose directory entry is durable
        self._pipe: int | None = None  # stays open: closing it would end its reader
        self._pipe_writer = ResumingWriter(encode)

    def position(self) -> list[int] | None:
        try:
            if not self._path.exists():
                os.close(self._open())
            status = self._path.stat()
        except OSError:
            return None  # `send` will say why
        return [status.st_ino, status.st_size] if stat.S_ISREG(status.st_mode) else None

    async def send(self, batch: Batch) -> Receipt:
        try:
            await self._thread.run(lambda: self._write(batch))
        except OSError as error:
            reason = "nothing reads it" if error.errno == errno.ENXIO else error.strerror
            raise Outage(f"cannot write {self._path}: {reason}") from error
        self._pipe_writer.forget()
        return Receipt()

    async def check(self) -> None:
        nearest = next(path for path in (self._path, *self._path.parents) if os.path.exists(path))
        if nearest.is_dir() == (nearest == self._path):
            kind = "a directory" if nearest.is_dir() else "not a directory"
            raise Outage(f"cannot write {self._path}: {nearest} is {kind}")
        if not os.access(nearest, os.W_OK):
            raise Outage(f"cannot write {self._path}: uid {os.getuid()} may not write {nearest}")

    async def close(self) -> None:
        self._thread.close(last_job=self._close_pipe)

    def _open(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)

    def _write(self, batch: Batch) -> None:
        if self._path.is_fifo() or self._path.is_char_device():
            self._write_to_pipe(batch)
            return
        data = self._encode(batch.records)
        descriptor = self._open()
        try:
            if lacking := _undo_earlier_attempt(descriptor, batch, data):
                _append(descriptor, lacking)
            os.fsync(descriptor)
            self._sync_name(os.fstat(descriptor).st_ino)
        finally:
            os.close(descriptor)

    def _sync_name(self, inode: int) -> None:
        # Otherwise a power cut could take a new file away, with records already acknowledged.
        if inode != self._named_inode:
            with contextlib.suppress(OSError):  # not every filesystem can
                directory = os.open(self._path.parent, os.O_RDONLY)
                try:
                    os.fsync(directory)
                finally:
                    os.close(directory)
            self._named_inode = inode

    def _write_to_pipe(self, batch: Batch) -> None:
        if self._pipe is None:
            self._pipe = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            self._pipe_writer.write(self._pipe, batch)
        except OSError:
            self._close_pipe()
            self._pipe_writer.forget()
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
    most = 2 * len(data) + 4096
    tail = os.pread(descriptor, most, length)
    if len(tail) < most and (_is_part_of(tail, data) or _has_only_records_of(tail, batch)):
        os.ftruncate(descriptor, length)
        return data
    if tail.startswith(data):  # with others' lines after it
        return b""
    return _lacking_from(os.pread(descriptor, _MAX_SEARCHED, length), data)


def _lacking_from(tail: bytes, data: bytes) -> bytes:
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
    return any(
        all(whole.startswith(run[0], run.start()) for run in re.finditer(rb"[^\0]+", tail))
        for whole in (data, b"\n" + data)
    )


def _has_only_records_of(tail: bytes, batch: Batch) -> bool:
    """The same records can be spelled otherwise after a restart: new labels, a renamed file."""
    known = {(each.common["stream"], offset) for each in batch.records for offset in each.offsets}
    try:
        rows = [orjson.loads(line) for line in tail.split(b"\n")[:-1] if line]
        return bool(rows) and all((row["stream"], row["offset"]) in known for row in rows)
    except (ValueError, KeyError, TypeError):
        return False


def _append(descriptor: int, data: bytes) -> None:
    length = os.fstat(descriptor).st_size
    if length and os.pread(descriptor, 1, length - 1) != b"\n":
        data = b"\n" + data
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, memoryview(data)[written:])
    except OSError:
        # A full disk must not leave half a line for readers, however long it stays full.
        if written and os.fstat(descriptor).st_size == length + written:
            os.ftruncate(descriptor, length)
        raise


def create(sink: SinkSettings, settings: Settings) -> Sink:
    text = unquote(re.sub(r"^file://(localhost(?=/))?", "", sink.url), errors="surrogateescape")
    if not text.startswith(("/", "./", "../", "~/")) or "\0" in text:
        raise invalid_url(sink, "file:///absolute/path, with three slashes, or file://./path")
    path = values.path(text)
    if text.endswith("/") or os.path.isdir(path):
        raise invalid_url(sink, "the path of a file, not of a directory")
    encode = line_encoder(chosen_format(sink, "json", "text"))
    if str(path) in _OWN_DESCRIPTORS:
        return DescriptorSink(_OWN_DESCRIPTORS[str(path)], encode)
    return FileSink(Path(os.path.realpath(path)), encode)
