"""The rotation loop: cuts files as they reach their limit, and keeps to the disk budget."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator

from logsidecar.concurrency import wait_until_set
from logsidecar.messages import Warnings
from logsidecar.rotation import attempts, budget, copier, cuts, filesystems, finished, policy
from logsidecar.rotation.holes import Holes
from logsidecar.rotation.uncut import UncutFiles
from logsidecar.streams import Store, Stream
from logsidecar.units import MIB, format_size

_TICK_S = 1
_IDLE_BUDGET_CHECK_S = 10
_PRESSED_TICK_S = 0.25
_BUDGET_CHECKS_PER_FILL = 64
_MIN_BUDGET_STEP = MIB // 4
# Small limits are overrun in the time that any cut takes; that is not falling behind.
_MIN_OVERRUN = 16 * MIB
_WARN_BEHIND_AFTER_S = 5


class Rotator:
    def __init__(self, store: Store, now: Callable[[], float] = time.monotonic) -> None:
        self._store, self._now, self._totals = store, now, store.catalog.totals
        self.filesystems = filesystems.Filesystems(store.settings)
        self.is_behind = False  # delivery gives way while this is set
        self._warnings = Warnings(__name__)
        self._detached: set[Stream] = set()
        self._wake = asyncio.Event()
        self._ending = self._pressed = False
        self._overrun_noted_at = 0.0
        self._caught_up_at = time.monotonic()
        self._take_settings()
        store.catalog.listeners.append(self._on_change)

    def _take_settings(self) -> None:
        """Only between two rounds, so that each cut and each removal runs under one set."""
        store, now = self._store, self._now
        settings, state, live, archive = store.settings, store.state, store.live, store.archive
        self._settings = settings
        self.filesystems.change_settings(settings)
        self._copier = copier.Copier(settings, state, live, archive)
        parts = settings, state, live, self._copier, self.filesystems
        cutter = cuts.Cutter(*parts, lambda: self.attempts.stopping)
        self.attempts: attempts.Attempts = attempts.Attempts(settings.dir, self._totals, cutter.cut)
        self.finished = finished.FinishedFiles(*parts, now)
        self.budget = budget.Budget(
            store, self.attempts, self.finished, self.filesystems, self._cut_due_files, now
        )
        self.uncut = UncutFiles(store, self.attempts, now)
        self._holes = Holes(store, cutter, self.attempts, self.finished)
        self._threshold = settings.rotate_bytes - policy.slack(settings.rotate_bytes)
        self._large: set[Stream] = set()
        self._budget_checked_at = 0.0
        self._max_overrun = max(settings.disk_bytes // 8 or sys.maxsize, _MIN_OVERRUN)
        self._budget_checked_bytes = -1
        self._budget_step = (settings.disk_bytes or 1024 * MIB) // _BUDGET_CHECKS_PER_FILL
        for stream in store.catalog.live():
            self._on_change(stream)

    @property
    def alive_at(self) -> float:
        return self._copier.alive_at

    def _on_change(self, stream: Stream) -> None:
        self._holes.note(stream)
        if stream.closed:
            self._large.discard(stream)
            self._detached.discard(stream)
            self.attempts.forget(stream)
            self.budget.forget(stream)
            return
        if stream.detached:
            self._detached.add(stream)
        self._note_overrun()
        if self._threshold and stream.uncut_bytes > self._threshold:
            self._large.add(stream)
            self.uncut.watch(stream)
            self._wake.set()
        elif self._is_budget_due():
            self._wake.set()

    def _unbudgeted_bytes(self) -> int:
        return self._totals.written_bytes - self._budget_checked_bytes

    def _is_budget_due(self) -> bool:
        """Before its time, that is."""
        step = min(self._budget_step, max(self.budget.headroom_bytes // 4, _MIN_BUDGET_STEP))
        if self._pressed and not self.budget.is_gaining:
            step = self._budget_step
        return self._unbudgeted_bytes() > step or self.budget.has_files_to_remove

    async def run(self) -> None:
        """Returns after `end` or `stop`."""
        self.finished.put_back()
        while not self.attempts.stopping:
            if self._settings is not self._store.settings:
                self._take_settings()
            last_round = self._ending
            self._wake.clear()
            await self._round(last_round)
            if last_round:
                break
            await wait_until_set(self._wake, _PRESSED_TICK_S if self._pressed else _TICK_S)
        self.is_behind = False
        await self._let_go(exiting=True)

    async def end_of_step(self) -> None:
        await self._copier.idle.wait()

    def end(self) -> None:
        """Asks for one last round, which takes in all that the files hold now."""
        self._ending = True
        self._wake.set()

    def stop(self) -> None:
        """Asks it to go no further than the segment in hand."""
        self.attempts.stopping = True
        self._wake.set()

    async def _round(self, last: bool) -> None:
        for stream, end in self._due_files():
            limit = policy.limit(self._settings, stream)
            while await self.attempts.cut(stream, policy.kept(limit)):
                await self._check_budget()
                if not last or end - stream.freed <= limit - policy.slack(limit):
                    break
        await self._holes.close()
        await self._let_go(exiting=False)
        await self._check_budget(now=last)
        self.uncut.review(now=last)

    async def _cut_due_files(self) -> None:
        """Writers do not wait while the budget removes thousands of files."""
        for stream, _ in self._due_files():
            await self.attempts.cut(stream, policy.kept(policy.limit(self._settings, stream)))

    def _due_files(self) -> Iterator[tuple[Stream, int]]:
        """Largest first, each with the end that it had at the start."""
        self._copier.alive_at = time.monotonic()
        due = {stream: stream.end for stream in list(self._large) if self._is_due(stream)}
        self._note_overrun()
        for stream in sorted(due, key=lambda each: -each.uncut_bytes):
            if self._is_due(stream):  # the budget may have cut it meanwhile
                yield stream, due[stream]

    def _is_due(self, stream: Stream) -> bool:
        settings = self._settings
        limit = policy.limit(settings, stream)
        if stream.uncut_bytes <= limit - policy.slack(limit):
            self._large.discard(stream)
            self.attempts.forget(stream)
            return False
        if not policy.may_cut(settings, stream):
            self._large.discard(stream)
            return False
        waits = policy.is_too_new(settings, stream) and not self._ending
        return not waits and self.attempts.may_try(stream)

    def _note_overrun(self) -> None:
        """A full disk evicts the pod, so rotation then gets the CPU before delivery."""
        settings, now = self._settings, time.monotonic()
        if now - self._overrun_noted_at < _PRESSED_TICK_S:
            return
        self._overrun_noted_at = now
        large = (
            s for s in self._large - self.attempts.failures.keys() if policy.may_cut(settings, s)
        )
        overrun = sum(max(s.uncut_bytes - policy.limit(settings, s), 0) for s in large)
        behind = overrun > min(settings.rotate_bytes + _MIN_OVERRUN, self._max_overrun)
        needs_cpu = behind or self.budget.is_cutting
        self.is_behind = needs_cpu and not self.budget.slow_sinks.are_on_trial
        if not behind:
            self._caught_up_at = now
        elif now - self._caught_up_at > _WARN_BEHIND_AFTER_S:
            message = f"rotation is behind: files are {format_size(overrun)} over their limit"
            self._warnings.warn("behind", message)

    async def _check_budget(self, *, now: bool = False) -> None:
        written, since_s = self._unbudgeted_bytes(), time.monotonic() - self._budget_checked_at
        pause_s = max(_TICK_S, self.budget.pause_s / 4) if written else _IDLE_BUDGET_CHECK_S
        if self._pressed:
            pause_s = _PRESSED_TICK_S if self.budget.is_gaining else self.budget.pause_s
        if self._settings.max_age:
            pause_s = min(pause_s, max(self._settings.max_age / 10, _TICK_S))
        if now or self.attempts.met_full_disk or self._is_budget_due() or since_s >= pause_s:
            self.attempts.met_full_disk = False
            self._budget_checked_bytes += written
            try:
                self._pressed = await self.budget.enforce()
            except OSError as error:
                self._totals.rotation_errors += 1
                self._warnings.warn("budget", f"cannot free disk space: {error}")
            self._budget_checked_at = time.monotonic()

    async def _let_go(self, *, exiting: bool) -> None:
        self._detached = {stream for stream in self._detached if stream.detached}
        try:
            await self.finished.let_go(list(self._detached), exiting=exiting)
        except OSError as error:
            self._totals.rotation_errors += 1
            self._warnings.warn("deleted", f"cannot archive a file that was deleted: {error}")
