"""Keeps a stream from growing over bytes that a shared filesystem has yet to show.

Another host's writes can reach the server out of order, and this host may have cached a page
while the file ended inside it. Either way, text reads as NULs for a moment.
"""

import contextlib
import os
import time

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


def has_nuls_by_nature(stream: Stream, fd: int) -> bool:
    head = bytes.fromhex(stream.head) or os.pread(fd, 2, 0)
    return bool(stream.presized or utf16_encoding(head))


class Unsettled:
    def __init__(self) -> None:
        self.waiting: dict[Stream, tuple[int, float]] = {}  # at which position, and until when
        self._is_shared: dict[int, bool] = {}

    def size(self, stream: Stream, fd: int, status: os.stat_result, *, last: bool) -> int:
        """The file's size, or where the first new NULs begin that may yet turn into text."""
        if status.st_dev not in self._is_shared:
            self._is_shared[status.st_dev] = mounts.is_shared(fd)
        size, known = status.st_size, stream.layout.position(stream.end)
        position, until = self.waiting.pop(stream, (-1, 0))
        if size <= known or not self._is_shared[status.st_dev] or has_nuls_by_nature(stream, fd):
            return size
        if size - known > _UNDER_WAY_BYTES or _first_nul(fd, known, size) < size:
            _forget_cached(fd, known)
            # Writes that are out of order leave no NULs at the end. A writer that presizes does.
            first = size if last or padding.is_padded(fd, size) else _first_nuls(fd, known, size)
            until = until if first == position else time.monotonic() + WAIT_S
            if first < size and time.monotonic() < until:
                self.waiting[stream] = first, until
                return first
        return size


def _first_nuls(fd: int, known: int, size: int) -> int:
    """Where they begin. Of a large range, only the start and what may be under way are read."""
    if files.read_at(fd, 1, known) == b"\0":
        return known
    first = _first_nul(fd, max(known, size - _UNDER_WAY_BYTES), size)
    return content.nuls_start(fd, first, known) if first < size else size


def _first_nul(fd: int, start: int, stop: int) -> int:
    """`stop` if there is none."""
    for at in range(start, stop, _STEP_BYTES):
        if (found := files.read_at(fd, min(_STEP_BYTES, stop - at), at).find(b"\0")) >= 0:
            return at + found
    return stop


def _forget_cached(fd: int, start: int) -> None:
    with contextlib.suppress(OSError):
        os.posix_fadvise(fd, start - start % _PAGE_BYTES, 0, os.POSIX_FADV_DONTNEED)
