"""Picks the files that were written last from those that wait for room.

However many dead files wait, a running worker's file has to be read and cut.
"""

import contextlib
import heapq
import os
import time

_PICKED = 200
_SHARE = 0.05  # of the time, at most, goes to asking files for their time stamps


class Newest:
    def __init__(self) -> None:
        self._heap: list[tuple[int, str, int]] = []
        self.is_due, self._due_at, self._began_at = True, 0.0, 0.0

    def begin_listing(self) -> None:
        self._heap, self._began_at = [], time.thread_time()
        self.is_due = time.monotonic() >= self._due_at

    def offer(self, path: str, entry: os.DirEntry[str]) -> None:
        if self.is_due:
            with contextlib.suppress(OSError):
                found = entry.stat(follow_symlinks=False).st_mtime_ns, path, entry.inode()
                push = heapq.heappush if len(self._heap) < _PICKED else heapq.heappushpop
                push(self._heap, found)

    def take(self, room: int) -> list[tuple[str, int]]:
        """Paths and inodes."""
        if self._heap:
            self._due_at = time.monotonic() + (time.thread_time() - self._began_at) / _SHARE
        return [(path, inode) for _, path, inode in heapq.nlargest(room, self._heap)]
