"""The rotation loop: cuts files as they reach their limit, and keeps to the disk budget."""

import asyncio
import contextlib
import errno
import os
import sys
import time

from logsidecar.messages import Warnings
from logsidecar.rotation import policy
from logsidecar.rotation.budget import Budget
from logsidecar.rotation.copier import Copier
from logsidecar.rotation.cuts import Cutter
from logsidecar.rotation.filesystems import Filesystems
from logsidecar.rotation.finished import FinishedFiles
from logsidecar.streams import files
from logsidecar.streams.model import Stream, Unavailable
from logsidecar.streams.store import Store
from logsidecar.units import MIB, format_size

_TICK_S = 1
_IDLE_BUDGET_CHECK_S = 10
_PRESSED_TICK_S = 0.25
_RETRY_S = 2
_REFUSED_RETRY_S = 10
_BUDGET_CHECKS_PER_FILL = 64
# Small limits are overrun in the time that any cut takes; that is not falling behind.
_MIN_OVERRUN = 16 * MIB
_WARN_BEHIND_AFTER_S = 5


class Rotator:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = settings = store.settings
        self.filesystems = Filesystems(settings)
        self._copier = Copier(store)
        self._cutter = Cutter(store, self._copier, self.filesystems, lambda: self._stopping)
        self.finished = FinishedFiles(store, self._copier, self.filesystems)
        self.uncuttable: set[Stream] = set()
        self.budget = Budget(
            store, self.finished, self._cut, self.uncuttable, lambda: self._stopping
        )
        self._warnings = Warnings(__name__)
        self._threshold = settings.rotate_bytes - policy.slack(settings.rotate_bytes)
        self._large: set[Stream] = set()
        self._detached: set[Stream] = set()
        self._not_before: dict[Stream, float] = {}
        self._wake = asyncio.Event()
        self._ending = self._stopping = self._pressed = False
        self._budget_checked_at = self._overrun_noted_at = 0.0
        self._caught_up_at = time.monotonic()
        self._max_overrun = max(settings.disk_bytes // 8 or sys.maxsize, _MIN_OVERRUN)
        self._budget_checked_bytes = -1
        self._budget_step = (settings.disk_bytes or 1024 * MIB) // _BUDGET_CHECKS_PER_FILL
        store.catalog.listeners.append(self._on_change)
        for stream in store.catalog.live():
            self._on_change(stream)

    @property
    def alive_at(self) -> float:
        return self._copier.alive_at

    def _on_change(self, stream: Stream) -> None:
        if stream.closed:
            for group in (self._large, self._detached, self.uncuttable):
                group.discard(stream)
            self._not_before.pop(stream, None)
            return
        if stream.detached:
            self._detached.add(stream)
        self._note_overrun()
        if self._threshold and stream.uncut_bytes > self._threshold:
            self._large.add(stream)
            self._wake.set()
        elif self._unbudgeted_bytes() > self._budget_step:
            self._wake.set()

    def _unbudgeted_bytes(self) -> int:
        return self._store.catalog.totals.written_bytes - self._budget_checked_bytes

    async def run(self) -> None:
        """Returns after `end` or `stop`."""
        self.finished.put_back()
        while not self._stopping:
            last_round = self._ending
            self._wake.clear()
            await self._round(last_round)
            if last_round:
                break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PRESSED_TICK_S if self._pressed else _TICK_S):
                    await self._wake.wait()
        self._store.rotation_behind = False
        await self._let_go(exiting=True)

    async def end_of_step(self) -> None:
        await self._copier.thawed.wait()

    def end(self) -> None:
        """Asks for one last round, which takes in all that the files hold now."""
        self._ending = True
        self._wake.set()

    def stop(self) -> None:
        """Asks it to go no further than the segment in hand."""
        self._stopping = True
        self._wake.set()

    async def _round(self, last: bool) -> None:
        self._copier.alive_at = time.monotonic()
        due = {stream: stream.end for stream in list(self._large) if self._is_due(stream)}
        self._note_overrun()
        for stream in sorted(due, key=lambda each: -each.uncut_bytes):
            limit = policy.limit(self._settings, stream)
            slack = policy.slack(limit)
            while await self._cut(stream, limit - 2 * slack):
                await self._check_budget()
                if not last or due[stream] - stream.freed <= limit - slack:
                    break
        await self._let_go(exiting=False)
        await self._check_budget(now=last)

    def _is_due(self, stream: Stream) -> bool:
        settings = self._settings
        limit = policy.limit(settings, stream)
        if stream.uncut_bytes <= limit - policy.slack(limit):
            self._large.discard(stream)
            self.uncuttable.discard(stream)
            return False
        if not policy.may_cut(settings, stream):
            self._large.discard(stream)
            return False
        waits = policy.is_too_new(settings, stream) and not self._ending
        return not waits and time.monotonic() >= self._not_before.get(stream, 0)

    def _note_overrun(self) -> None:
        """A full disk evicts the pod, so rotation then gets the CPU before delivery."""
        settings, now = self._settings, time.monotonic()
        if now - self._overrun_noted_at < _PRESSED_TICK_S:
            return
        self._overrun_noted_at = now
        overrun = sum(
            max(stream.uncut_bytes - policy.limit(settings, stream), 0)
            for stream in self._large - self.uncuttable
            if policy.may_cut(settings, stream)
        )
        behind = overrun > min(settings.rotate_bytes + _MIN_OVERRUN, self._max_overrun)
        self._store.rotation_behind = behind or self.budget.is_cutting
        if not behind:
            self._caught_up_at = now
        elif now - self._caught_up_at > _WARN_BEHIND_AFTER_S:
            message = f"rotation is behind: files are {format_size(overrun)} over their limit"
            self._warnings.warn("behind", message)

    async def _cut(self, stream: Stream, keep: int) -> bool:
        """Returns whether anything was freed. One bad file never stops the others."""
        if self._stopping or time.monotonic() < self._not_before.get(stream, 0):
            return False
        freed = stream.freed
        try:
            await self._cutter.cut(stream, keep)
        except (OSError, Unavailable) as error:
            self._failed(stream, error)
            return False
        self.uncuttable.discard(stream)
        self._not_before.pop(stream, None)
        return stream.freed > freed

    def _failed(self, stream: Stream, error: Exception) -> None:
        if stream.closed:
            return
        self._not_before[stream] = time.monotonic() + _RETRY_S
        if not isinstance(error, OSError) or files.is_absent(error):
            return  # it is being moved
        self._store.catalog.totals.rotation_errors += 1
        self.uncuttable.add(stream)
        message = f"cannot cut {stream.path}: {error.strerror or error}"
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EMLINK):
            self._not_before[stream] = time.monotonic() + _REFUSED_RETRY_S
            message += self._how_to_allow(stream, error)
        elif files.is_disk_full(error):
            self._not_before[stream] = time.monotonic() + _PRESSED_TICK_S
            self._budget_checked_at = 0
        self._warnings.warn(error.errno, f"{message}. It is still forwarded")

    def _how_to_allow(self, stream: Stream, error: OSError) -> str:
        if error.errno == errno.EROFS:
            return "; mount the volume writable, or set LOGSIDECAR_ROTATE_BYTES=0"
        with contextlib.suppress(OSError):
            owner = os.lstat(self._settings.dir / stream.path).st_uid
            if error.errno != errno.EMLINK:
                fix = f"run it as uid {owner} (runAsUser) or " if owner != os.geteuid() else ""
                return (
                    f". It belongs to uid {owner} and logsidecar runs as uid {os.geteuid()}; "
                    f"{fix}make the file writable"
                )
        return ""

    async def _check_budget(self, *, now: bool = False) -> None:
        written, since_s = self._unbudgeted_bytes(), time.monotonic() - self._budget_checked_at
        pause_s = max(_TICK_S, self.budget.pause_s / 4) if written else _IDLE_BUDGET_CHECK_S
        if self._pressed:
            pause_s = _PRESSED_TICK_S if self.budget.is_gaining else self.budget.pause_s
        if self._settings.max_age:
            pause_s = min(pause_s, max(self._settings.max_age / 10, _TICK_S))
        if now or written > self._budget_step or since_s >= pause_s:
            self._budget_checked_bytes += written
            try:
                self._pressed = await self.budget.enforce()
            except OSError as error:
                self._store.catalog.totals.rotation_errors += 1
                self._warnings.warn("budget", f"cannot free disk space: {error}")
            self._budget_checked_at = time.monotonic()

    async def _let_go(self, *, exiting: bool) -> None:
        self._detached = {stream for stream in self._detached if stream.detached}
        try:
            await self.finished.let_go(list(self._detached), exiting=exiting)
        except OSError as error:
            self._store.catalog.totals.rotation_errors += 1
            self._warnings.warn("deleted", f"cannot archive a file that was deleted: {error}")
