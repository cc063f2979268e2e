"""Tries cuts, and remembers which files could not be cut and when to try them again."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from logsidecar.account import Totals
from logsidecar.messages import Warnings
from logsidecar.rotation.diagnosis import diagnose
from logsidecar.streams import Stream, Unavailable, files

_RETRY_S = 2
_OBSTACLE_RETRY_S = 10
_DISK_FULL_RETRY_S = 0.25


class Attempts:
    def __init__(
        self, root: Path, totals: Totals, cut: Callable[[Stream, int], Awaitable[None]]
    ) -> None:
        self.failures: dict[Stream, str] = {}  # why the last cut failed
        self.stopping = False
        self.met_full_disk = False
        self._root = root
        self._totals = totals
        self._cut = cut
        self._not_before: dict[Stream, float] = {}
        self._warnings = Warnings(__name__)

    def may_try(self, stream: Stream) -> bool:
        return not self.stopping and time.monotonic() >= self._not_before.get(stream, 0)

    def forget(self, stream: Stream) -> None:
        self.failures.pop(stream, None)
        self._not_before.pop(stream, None)

    async def cut(self, stream: Stream, keep: int) -> bool:
        """Returns whether it got any further. One bad file never stops the others."""
        if not self.may_try(stream):
            return False
        freed, backlog = stream.freed, stream.unarchived_bytes
        try:
            await self._cut(stream, keep)
        except (OSError, Unavailable) as error:
            if not stream.closed:
                self._not_before[stream] = time.monotonic() + self._failed(stream, error)
            return False
        self.forget(stream)
        return stream.freed > freed or stream.unarchived_bytes < backlog

    def _failed(self, stream: Stream, error: Exception) -> float:
        """Returns how soon to try again."""
        if not isinstance(error, OSError) or files.is_absent(error):
            return _RETRY_S  # it is being moved
        self._totals.rotation_errors += 1
        self.failures[stream] = files.reason(error)
        message, retry_s = f"cannot cut {stream.path}: {files.reason(error)}", _RETRY_S
        with contextlib.suppress(OSError):
            if obstacle := diagnose(error, os.lstat(self._root / stream.path).st_uid):
                message += f". {obstacle.cause.capitalize()}; {obstacle.fix}"
                retry_s = _OBSTACLE_RETRY_S
        self._warnings.warn(error.errno, f"{message}. It is still forwarded")
        self.met_full_disk |= files.is_disk_full(error)
        return _DISK_FULL_RETRY_S if files.is_disk_full(error) else retry_s
