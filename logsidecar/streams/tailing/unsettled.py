"""Keeps a stream from growing over bytes that a shared filesystem has yet to show.

Another host's writes can reach the server out of order, and this host may have cached a page
while the file ended inside it. Either way, text reads as NULs for a moment.
"""

import contextlib
import os
import time

from logsidecar.streams import files, mounts
from logsidecar.streams.stream import Stream
from logsidecar.units import KIB, MIB

# NULs that last this long are the file's own.
WAIT_S = 10
# More than a host has on its way to the server.
_UNDER_WAY_BYTES = 16 * MIB
_STEP_BYTES = 256 * KIB
_PAGE_BYTES = 64 * KIB  # the largest in use


class Unsettled:
    def __init__(self) -> None:
        # Until when each waits, and the size that is then taken as it is.
        self.waiting: dict[Stream, tuple[float, int]] = {}
        self._is_shared: dict[int, bool] = {}

    def size(self, stream: Stream, fd: int, status: os.stat_result, *, last: bool) -> int:
        """The file's size, or the position of the first new NUL that may yet turn into text."""
        if status.st_dev not in self._is_shared:
            self._is_shared[status.st_dev] = mounts.is_shared(fd)
        size, start = status.st_size, stream.layout.position(stream.end)
        earlier = self.waiting.pop(stream, None)
        if stream.presized or size <= start or not self._is_shared[status.st_dev]:
            return size
        if size - start > _UNDER_WAY_BYTES:
            _forget_cached(fd, start)
            start = size - _UNDER_WAY_BYTES
        if earlier and earlier[0] <= time.monotonic():
            start, earlier = max(start, earlier[1]), None
        if (first := _first_nul(fd, start, size)) < size:
            _forget_cached(fd, first)
            first = _first_nul(fd, first, size)
        if first == size or last:
            return size
        self.waiting[stream] = earlier or (time.monotonic() + WAIT_S, size)
        return first


def _first_nul(fd: int, start: int, stop: int) -> int:
    """`stop` if there is none."""
    for at in range(start, stop, _STEP_BYTES):
        if (found := files.read_at(fd, min(_STEP_BYTES, stop - at), at).find(b"\0")) >= 0:
            return at + found
    return stop


def _forget_cached(fd: int, start: int) -> None:
    with contextlib.suppress(OSError):
        os.posix_fadvise(fd, start - start % _PAGE_BYTES, 0, os.POSIX_FADV_DONTNEED)
