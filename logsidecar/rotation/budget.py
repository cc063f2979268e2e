"""Keeps live files, archive and state within DISK_BYTES, and frees room on a full disk."""

import time
from collections.abc import Awaitable, Callable, Iterator

from logsidecar.account import DiskUse
from logsidecar.messages import Warnings
from logsidecar.rotation import policy
from logsidecar.rotation.copier import MAX_PIECES
from logsidecar.rotation.finished import FinishedFiles
from logsidecar.rotation.retention import Retention
from logsidecar.streams.model import Stream
from logsidecar.streams.store import Store
from logsidecar.units import KIB, MIB, format_size

# Writers do not wait, so freeing starts short of the budget, and goes on far enough to last.
_ACT_ABOVE = 0.9
_FREE_DOWN_TO = 0.8
_MOST_SPARED = 8 * MIB
_LEAST_WORTH_A_CUT = 12 * KIB
# Looking for finished files opens each idle one.
_FRUITLESS_PAUSE_S = 2

# Cuts a stream early, leaving so many bytes. False if it failed.
CutEarly = Callable[[Stream, int], Awaitable[bool]]


class Budget:
    def __init__(
        self,
        store: Store,
        finished: FinishedFiles,
        cut_early: CutEarly,
        stopping: Callable[[], bool],
    ) -> None:
        self._store = store
        self._settings = store.settings
        self._finished = finished
        self._cut_early = cut_early
        self._stopping = stopping
        self._retention = Retention(store)
        self._warnings = Warnings(__name__)
        self._none_finished_until = 0.0
        self._aged_at = 0.0
        self.is_cutting = False  # and so much that it should have the CPU before delivery

    def use(self) -> DiskUse:
        """Files that the sidecar must leave alone are not its to budget."""
        return self._store.disk_use(sum(stream.disk_bytes for stream in self._changeable()))

    def _changeable(self) -> list[Stream]:
        settings = self._settings
        return [
            stream
            for stream in self._store.catalog.live()
            if policy.may_cut(settings, stream) or policy.may_remove(settings, stream)
        ]

    def _excess(self, share: float, reserves: int) -> int:
        """How far use is above a share of the budget, or free space below so many reserves."""
        store, allowed = self._store, int(self._settings.disk_bytes * share)
        excess = reserves * store.reserve.size - store.reserve.free_bytes()
        if not allowed:
            return excess
        at_most = store.disk_use(sum(stream.disk_bytes for stream in store.catalog.live())).total
        return max(excess, self.use().total - allowed) if at_most > allowed else excess

    def _is_pressed(self) -> bool:
        return not self._stopping() and self._excess(_ACT_ABOVE, 2) > 0

    def _wanted(self) -> int:
        return 0 if self._stopping() else self._excess(_FREE_DOWN_TO, 3)

    async def enforce(self) -> bool:
        """Returns whether there was pressure."""
        if time.monotonic() - self._aged_at >= min(max(self._settings.max_age / 10, 1), 60):
            self._aged_at = time.monotonic()
            self._retention.expire()
        pressed = self._is_pressed()
        if pressed:
            await self._relieve()
        most_files = self._settings.max_files
        if 0 < most_files < len(self._store.catalog.streams):
            surplus = len(self._store.catalog.live()) - most_files
            if surplus > 0:
                await self._remove_finished(count=surplus + most_files // 10)
        self._store.reserve.refill()
        return pressed

    async def _relieve(self) -> None:
        await self._cut_largest(spare=True)
        if (wanted := self._wanted()) > 0:
            await self._remove_finished(size=wanted)
        self._retention.delete_delivered(self._wanted())
        if not self._is_pressed():
            return
        self._retention.delete_damaged(self._wanted())
        await self._cut_largest(spare=False)
        self._retention.delete_delivered(self._wanted())
        if not self._is_pressed():
            return
        if self._settings.when_full == "drop-oldest":
            self._retention.drop_loudest(self._excess(_ACT_ABOVE, 1))
        self._warn_if_over()

    async def _cut_largest(self, *, spare: bool) -> None:
        """Ray's viewers read a file's newest part in place, so that is spared while it can be."""
        streams = [each for each in self._changeable() if policy.may_cut(self._settings, each)]
        share = self._settings.disk_bytes // (2 * len(streams) or 1) or _MOST_SPARED
        spared = min(_MOST_SPARED, share) // (1 if spare else 16)
        worth_it = spared + max(spared // 2, _LEAST_WORTH_A_CUT)
        wanted = self._wanted()
        for stream in sorted(streams, key=lambda each: -each.uncut_bytes):
            if wanted <= 0 or stream.uncut_bytes < worth_it or self._stopping():
                break
            self.is_cutting = wanted > max(self._settings.disk_bytes // 4, _MOST_SPARED)
            totals = self._store.catalog.totals
            freed, compressed = stream.freed, totals.compressed_bytes
            await self._cut_early(stream, spared)
            wanted -= stream.freed - freed - (totals.compressed_bytes - compressed)
        self.is_cutting = False

    async def _remove_finished(self, *, size: int = 0, count: int = 0) -> None:
        if time.monotonic() < self._none_finished_until:
            return
        for batch in self._finished_batches(size, count):
            try:
                await self._finished.remove(batch)
            except OSError as error:
                self._store.catalog.totals.rotation_errors += 1
                self._warnings.warn("remove", f"cannot archive finished files: {error}")
                break
            if self._stopping():
                break

    def _finished_batches(self, size: int, count: int) -> Iterator[list[Stream]]:
        """The longest idle first."""
        batch: list[Stream] = []
        for stream in sorted(self._store.catalog.live(), key=lambda each: each.mtime_ns):
            if size <= 0 and count <= 0:
                break
            if self._finished.is_removable(stream):
                batch.append(stream)
                size, count = size - stream.disk_bytes, count - 1
            if len(batch) == MAX_PIECES:
                yield batch
                batch = []
        else:
            self._none_finished_until = time.monotonic() + _FRUITLESS_PAUSE_S
        yield batch

    def _warn_if_over(self) -> None:
        budget, use = self._settings.disk_bytes, self.use()
        if self._store.reserve.free_bytes() < self._store.reserve.size:
            trouble = "the disk is full"
        elif budget and use.total > budget:
            trouble = f"{format_size(use.total)} are in use, over the {format_size(budget)} budget"
        else:
            return
        if self._store.catalog.segments and self._settings.when_full == "keep":
            why = f"{format_size(use.archive)} of archive are kept for a sink, as WHEN_FULL is keep"
        else:
            why = f"nothing more can be freed; live files take {format_size(use.live)}"
        self._warnings.warn("over", f"{trouble}: {why}")
