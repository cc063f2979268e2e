"""Where the text ends in a presized file: one that its writer sizes first, and then fills in place.

posix_fallocate and mmap are used so. The NULs after the text are its padding, and no part of the
stream. Neither the size nor the time stamp of such a file tells that it has been written to.
"""

import os
import time

from logsidecar.boms import utf16_encoding
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing import content
from logsidecar.units import KIB, MIB

PADDING = bytes(4)  # a character of UTF-16 can end in NULs, but not in this many
_SAMPLE_BYTES = 4 * KIB
# A copy into memory fills its bytes in any order, and threads fill theirs side by side. So NULs
# this near the end of the text may yet be filled, until they have stayed for a while.
_UNFILLED_BYTES = 4 * MIB
_FILL_S, _SHORT_FILL_S = 1, 0.05
_IDLE_S = 60
_SEARCH_S, _SEARCH_SHARE = 1, 0.001


def is_padded(fd: int, size: int) -> bool:
    return size >= len(PADDING) and os.pread(fd, len(PADDING), size - len(PADDING)) == PADDING


class TextEnd:
    """Follows the end of one file's text, for as long as no byte of the file moves."""

    def __init__(self) -> None:
        self._end = 0
        self._unfilled: tuple[int, float] | None = None  # an end with NULs before it, and when
        self._searched_size = 0
        self._search_at = 0.0

    def find(self, stream: Stream, fd: int, status: os.stat_result, *, thorough: bool) -> int:
        """The position before which no byte will change. A `thorough` look leaves no text out."""
        size, known = status.st_size, max(self._end, stream.layout.position(stream.end))
        if size <= known:
            return size
        end = self._after_last_text(fd, known, size, thorough=thorough)
        if utf16_encoding(bytes.fromhex(stream.head) or os.pread(fd, 2, 0)):
            end += end % 2
        elif not thorough:
            end = self._filled(fd, known, end)
        elif time.time() - status.st_mtime < _IDLE_S and _first_nul(fd, known, end) < end:
            time.sleep(_SHORT_FILL_S)
        self._end = min(end, size)
        return self._end

    def _after_last_text(self, fd: int, known: int, size: int, *, thorough: bool) -> int:
        """Padding can be long, so a restarted writer's text beyond it is sought less often."""
        now, reach = time.monotonic(), 0
        if not thorough and size == self._searched_size:
            while os.pread(fd, _SAMPLE_BYTES, known + reach).strip(b"\0"):
                reach = 2 * reach + _SAMPLE_BYTES
            if reach or now < self._search_at:
                return content.nuls_start(fd, min(known + reach, size), known)
        started = time.thread_time()
        end = content.text_end(fd, known, size)
        pause_s = max(_SEARCH_S, (time.thread_time() - started) / _SEARCH_SHARE)
        self._searched_size, self._search_at = size, now + pause_s
        return end

    def _filled(self, fd: int, known: int, end: int) -> int:
        now = time.monotonic()
        if self._unfilled and now - self._unfilled[1] >= _FILL_S:
            known = max(known, self._unfilled[0])
        end = max(end, known)
        filled = _first_nul(fd, known, end)
        if self._unfilled and filled >= self._unfilled[0]:
            self._unfilled = None
        if filled < end and not self._unfilled:
            self._unfilled = end, now
        return filled


def _first_nul(fd: int, known: int, end: int) -> int:
    """Where the first run of NULs that may yet be filled begins, or else `end`."""
    for start in range(max(known, end - _UNFILLED_BYTES), end, content.SCAN_BYTES):
        if (at := os.pread(fd, min(content.SCAN_BYTES, end - start), start).find(0)) >= 0:
            return start + at if at else content.text_end(fd, known, start)
    return end
