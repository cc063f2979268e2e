"""Keeps a stream from growing over bytes that a shared filesystem has yet to show.

Another host's writes can reach the server out of order, and this host may have cached a page
while the file ended inside it. Either way, text reads as NULs for a moment.
"""

import contextlib
import os
import time
from typing import NamedTuple

from logsidecar.boms import utf16_encoding
from logsidecar.streams import files, mounts
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing import content, padding
from logsidecar.units import KIB, MIB

# NULs that last this long are the file's own.
WAIT_S = 10
# More than a host has on its way to the server.
_UNDER_WAY_BYTES = 16 * MIB
_STEP_BYTES = 256 * KIB
_PAGE_BYTES = 64 * KIB  # the largest in use


class Wait(NamedTuple):
    size: int  # of the file when the wait began
    until: float


class Unsettled:
    def __init__(self) -> None:
        self.waiting: dict[Stream, Wait] = {}
        self._has_own_nuls: set[Stream] = set()
        self._is_shared: dict[int, bool] = {}

    def forget(self, stream: Stream) -> None:
        self.waiting.pop(stream, None)
        self._has_own_nuls.discard(stream)

    def sign(self, stream: Stream, fd: int, status: os.stat_result) -> bytes | None:
        """What text that is under way reads as in this file. None if there can be no such text."""
        if status.st_dev not in self._is_shared:
            self._is_shared[status.st_dev] = mounts.is_shared(fd)
        if not self._is_shared[status.st_dev] or stream.presized:
            return None
        head = bytes.fromhex(stream.head) or os.pread(fd, 2, 0)
        return padding.PADDING if stream in self._has_own_nuls or utf16_encoding(head) else b"\0"

    def size(self, stream: Stream, fd: int, status: os.stat_result) -> int:
        """The file's size, or where the first new NULs begin that may yet turn into text."""
        size, known = status.st_size, stream.layout.position(stream.end)
        wait, now = self.waiting.pop(stream, None), time.monotonic()
        if size <= known or not (nuls := self.sign(stream, fd, status)):
            return size
        if size - known <= _UNDER_WAY_BYTES and _find(fd, nuls, known, size) == size:
            return size
        _forget_cached(fd, known)
        # Writes that are out of order leave no NULs at the end. A writer that presizes does.
        if padding.is_padded(fd, size):
            return size
        first = _first_run(fd, nuls, known, size)
        if wait and first < wait.size and now >= wait.until:
            self._has_own_nuls.add(stream)
            first = _first_run(fd, padding.PADDING, min(wait.size, size), size)
        if first < size:
            self.waiting[stream] = wait if wait and first < wait.size else Wait(size, now + WAIT_S)
        return first


def _first_run(fd: int, nuls: bytes, start: int, size: int) -> int:
    """Where it begins. Of a large range, only the start and what may be under way are read."""
    if files.read_at(fd, len(nuls), start) == nuls:
        return start
    first = _find(fd, nuls, max(start, size - _UNDER_WAY_BYTES), size)
    return content.nuls_start(fd, first, start) if first < size else size


def _find(fd: int, nuls: bytes, start: int, stop: int) -> int:
    """`stop` if they are not there."""
    for at in range(start, stop, _STEP_BYTES):
        data = files.read_at(fd, min(_STEP_BYTES + len(nuls), stop - at), at)
        if (found := data.find(nuls)) >= 0:
            return at + found
    return stop


def _forget_cached(fd: int, start: int) -> None:
    with contextlib.suppress(OSError):
        os.posix_fadvise(fd, start - start % _PAGE_BYTES, 0, os.POSIX_FADV_DONTNEED)
