"""Moves a stream into a copy of its file, so that what the copy holds is not sent again.

rsync puts a longer copy in a file's place. logrotate's copytruncate makes a backup, and then
empties the file. Equal content alone proves nothing: the stream must also have lost its own file.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from logsidecar.globs import original_name, without_compression
from logsidecar.messages import Warnings
from logsidecar.streams import files, mounts
from logsidecar.streams.model import Layout
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing import content
from logsidecar.streams.tailing.live import LiveFiles
from logsidecar.streams.tailing.selection import Selection

# logrotate syncs its copy before it truncates. A backup waits this long after it last grew.
WAIT_S = 5
_LONGEST_WAIT_S = 60
_MAX_WAITING = 32


class _Waiting(NamedTuple):
    fd: int  # held, as logrotate may compress and delete the copy at once
    size: int
    since: float
    until: float


def holds_start(stream: Stream, fd: int, layout: Layout) -> bool:
    return bool(stream.seam.length) and content.matches(fd, layout, stream.seam)


def holds_all(stream: Stream, fd: int, layout: Layout) -> bool:
    return holds_start(stream, fd, layout) and content.matches(fd, layout, stream.fingerprint)


def possible_layouts(stream: Stream) -> tuple[Layout, Layout]:
    """A copy from elsewhere has the head that cuts have taken here."""
    return stream.layout, Layout()


def _is_a_rerun(fd: int, old: int | None) -> bool:
    """A copy is whole when it takes a file's place. A program's own log is written there."""
    status = os.fstat(fd)
    was_last_written = status.st_mtime_ns == status.st_ctime_ns  # not renamed, nor given a date
    if old is not None and was_last_written and status.st_mtime_ns > os.fstat(old).st_ctime_ns:
        return True
    return mounts.has_local_writer(fd)


class Copies:
    def __init__(self, live: LiveFiles, selection: Selection) -> None:
        self._live, self._index = live, live.index
        self._selection = selection
        self._waiting: dict[str, _Waiting] = {}
        self._warnings = Warnings(__name__)
        live.find_backup = self._go_on_in_backup

    def replace(self, stream: Stream, fd: int) -> bool:
        """Given the file that is now at the path of a stream whose own is gone."""
        held = self._live.descriptors.peek(stream)
        if held is not None:
            self._live.refresh(stream)
            if mounts.has_local_writer(held):
                return False
        if stream.closed or stream.intent or stream.past_backup:
            return False
        # A cut makes rsync copy the file again, even if its source has not grown.
        least_end = stream.end if stream.freed else stream.end + 1
        for layout in possible_layouts(stream):
            is_long_enough = layout.end_for(os.fstat(fd).st_size) >= least_end
            if is_long_enough and holds_all(stream, fd, layout) and not _is_a_rerun(fd, held):
                self._live.change_file(stream, stream.path, fd, layout)
                return True
        return False

    def hold_back(self, path: str, fd: int, *, may_wait: bool) -> bool:
        """Whether a new file is, or may yet prove to be, the backup of a file that is truncated."""
        earlier = self._stop_waiting(path)
        original = self._index.stream_at(original_name(path))
        if original is None:
            return False
        size = os.fstat(fd).st_size
        is_alike = original.frozen or self._begins_with(original, fd, size)
        self._live.refresh(original)  # it may differ because it has just been truncated
        if self._index.stream_at(path) is original:
            return True
        now = time.monotonic()
        since = earlier.since if earlier else now
        until = earlier.until if earlier and earlier.size == size else now + WAIT_S
        has_room = len(self._waiting) < _MAX_WAITING
        if not (may_wait and is_alike and has_room and now < min(until, since + _LONGEST_WAIT_S)):
            return False
        self._waiting[path] = _Waiting(os.dup(fd), size, since, until)
        self._index.list_again(path)
        return True

    def _begins_with(self, stream: Stream, fd: int, size: int) -> bool:
        length = min(size, content.FINGERPRINT_BYTES)
        own = files.read_at(self._live.descriptor(stream), length, size - length)
        return own == files.read_at(fd, length, size - length)

    def _stop_waiting(self, path: str) -> _Waiting | None:
        if waiting := self._waiting.pop(path, None):
            os.close(waiting.fd)
        return waiting

    def forget(self, *, everything: bool = False) -> None:
        """Lets go of the backups that went away while they waited."""
        for path, waiting in list(self._waiting.items()):
            if everything or waiting.until + WAIT_S < time.monotonic():
                self._stop_waiting(path)

    def _go_on_in_backup(self, stream: Stream) -> bool:
        """Given a stream whose file has been truncated."""
        if stream.detached or stream.past_backup or stream in self._live.being_cut:
            return False
        for path, fd in self._new_backups(stream):
            # A backup lacks what was written between the copy and the truncate. Only one who saw
            # both happen can tell that from another run's log that begins alike.
            is_shorter = stream.layout.end_for(os.fstat(fd).st_size) < stream.end
            holds = holds_start if is_shorter and stream.examined else holds_all
            if holds(stream, fd, stream.layout):
                self._index.list_again(stream.path)
                self._live.change_file(stream, path, fd, stream.layout)
                self._stop_waiting(path)
                return True
        self._tell_of_unread_backups(stream)
        return False

    def _tell_of_unread_backups(self, stream: Stream) -> None:
        with contextlib.suppress(OSError):
            for path, entry in self._backups(stream):
                is_read = self._selection.wants(path) and path == without_compression(path)
                if not is_read and entry.stat().st_mtime_ns >= stream.mtime_ns:
                    lines = f"the last lines of {stream.path} may be only in {path}"
                    why = "backups are read only if INCLUDE takes them and they are not compressed"
                    self._warnings.warn(stream.path, f"{lines}: {why}")

    def _new_backups(self, stream: Stream) -> Iterator[tuple[str, int]]:
        """Each descriptor holds until the next is asked for."""
        for path, waiting in list(self._waiting.items()):
            if original_name(path) == stream.path:
                yield path, waiting.fd
        with contextlib.suppress(OSError):
            for path, _ in self._backups(stream):
                yield from self._if_new(path)

    def _backups(self, stream: Stream) -> Iterator[tuple[str, os.DirEntry[str]]]:
        directory, name = os.path.split(stream.path)
        beginning = name.partition(".")[0]
        for path, entry in self._selection.files_in(directory, []):
            is_related = entry.name != name and entry.name.startswith(beginning)
            if is_related and original_name(without_compression(path)) == stream.path:
                yield path, entry

    def _if_new(self, path: str) -> Iterator[tuple[str, int]]:
        if not self._selection.wants(path):
            return
        root = self._live.root
        with contextlib.suppress(OSError), files.closing(files.open_beneath(root, path)) as fd:
            identity = files.identify(fd)
            sharing = self._index.by_inode.get(identity.inode, ())
            if not any(each.identity == identity for each in sharing):
                yield path, fd
