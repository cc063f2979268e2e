"""Keeps live files, archive and state within DISK_BYTES, and frees room on a full disk."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from logsidecar.account import DiskUse
from logsidecar.messages import Warnings
from logsidecar.rotation import attempts, copier, finished, policy, retention
from logsidecar.rotation.disk_use import budgeted_bytes, disk_use
from logsidecar.settings import Settings
from logsidecar.streams import StateDirectory, Stream
from logsidecar.streams.tailing.index import FileIndex
from logsidecar.units import KIB, MIB, format_size

# Writers do not wait, so freeing starts short of the budget, and goes on far enough to last.
_ACT_ABOVE = 0.9
_FREE_DOWN_TO = 0.8
_MAX_SPARED = 8 * MIB
_MIN_WORTH_A_CUT = 12 * KIB
# Looking for finished files opens each idle one.
_FRUITLESS_PAUSE_S = 2
_MIN_PAUSE_S, _PAUSE_PER_FILE_S = 0.25, 0.0003


@dataclass
class Budget:
    _settings: Settings
    _state: StateDirectory
    _index: FileIndex
    _attempts: attempts.Attempts
    _finished: finished.FinishedFiles
    _retention: retention.Retention
    _now: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._catalog, self._reserve = self._state.catalog, self._state.reserve
        self._warnings = Warnings(__name__)
        self._none_finished_until = self._aged_at = 0.0
        self.is_gaining = False  # the last check freed something, so the next may too
        self.is_cutting = False  # and so much that it should have the CPU before delivery

    def use(self) -> DiskUse:
        live = ((stream, stream.disk_bytes) for stream in self._catalog.live())
        return self._use_with(budgeted_bytes(self._settings, live))

    def _use_with(self, live_bytes: int) -> DiskUse:
        directories = self._index.directories_in_use()
        return disk_use(self._settings, live_bytes, directories, self._catalog.segments)

    def _excess(self, share: float, reserves: int) -> int:
        """How far use is above a share of the budget, or free space below so many reserves."""
        allowed = int(self._settings.disk_bytes * share)
        excess = reserves * self._reserve.size - self._reserve.free_bytes()
        if not allowed:
            return excess
        at_most = self._use_with(sum(stream.disk_bytes for stream in self._catalog.live())).total
        return max(excess, self.use().total - allowed) if at_most > allowed else excess

    def _is_pressed(self) -> bool:
        return not self._attempts.stopping and self._excess(_ACT_ABOVE, 2) > 0

    def _wanted(self) -> int:
        return 0 if self._attempts.stopping else self._excess(_FREE_DOWN_TO, 3)

    async def enforce(self) -> bool:
        """Returns whether there was pressure."""
        if self._now() - self._aged_at >= min(max(self._settings.max_age / 10, 1), 60):
            self._aged_at = self._now()
            if self._settings.max_age:
                await self._retention.expire(self._settings.max_age)
        totals = self._catalog.totals
        before = totals.archived_bytes, totals.removed_files
        if pressed := self._is_pressed():
            await self._relieve()
        max_files = self._settings.max_files
        if 0 < max_files < len(self._catalog.streams):
            surplus = len(self._catalog.live()) - max_files
            if surplus > 0:
                await self._remove_finished(count=surplus + max_files // 10)
        self._reserve.refill()
        self.is_gaining = before != (totals.archived_bytes, totals.removed_files)
        return pressed

    async def _relieve(self) -> None:
        await self._cut_largest(spare=True)
        if (wanted := self._wanted()) > 0:
            await self._remove_finished(size=wanted)
        await self._retention.delete_delivered(self._wanted())
        if not self._is_pressed():
            return
        self._retention.delete_damaged(self._wanted())
        await self._cut_largest(spare=False)
        await self._retention.delete_delivered(self._wanted())
        if not self._is_pressed():
            return
        if self._settings.when_full == "drop-oldest":
            await self._retention.drop_loudest(self._worth_dropping())
        self._warn_if_over()

    def _worth_dropping(self) -> int:
        """Nothing that would fit once compressed, and not everything to no avail."""
        # Sinks that work are about to free room themselves.
        failing = any(sink.failing for sink in self._catalog.sinks.values())
        use, excess = self.use(), self._excess(_ACT_ABOVE if failing else 1, 1)
        room = min(self._settings.disk_bytes or use.total, use.total)
        if self._can_free_more():
            return min(excess, use.archive - room // 2)
        return excess if excess <= use.archive else use.archive - room // 8

    def _can_free_more(self) -> bool:
        more_finished = self._now() >= self._none_finished_until
        return more_finished or bool(self._worth_a_cut(spare=False)[0])

    def _worth_a_cut(self, *, spare: bool) -> tuple[list[Stream], int]:
        """Largest first, and how much to leave of each: Ray's viewers read the newest in place."""
        live = self._catalog.live()
        streams = [each for each in live if policy.may_cut(self._settings, each)]
        share = self._settings.disk_bytes // (2 * len(streams) or 1) or _MAX_SPARED
        spared = min(_MAX_SPARED, share) // (1 if spare else 16)
        least = spared + max(spared // 2, _MIN_WORTH_A_CUT)
        large = {s for s in streams if s.uncut_bytes >= least} - self._attempts.uncuttable
        return sorted(large, key=lambda each: -each.uncut_bytes), spared

    async def _cut_largest(self, *, spare: bool) -> None:
        streams, spared = self._worth_a_cut(spare=spare)
        streams += self._attempts.uncuttable  # the trouble may be over
        totals, budget = self._catalog.totals, self._settings.disk_bytes
        wanted, measured_at = self._wanted(), self._now()
        for stream in streams:
            if wanted <= 0 or self._attempts.stopping:
                break
            self.is_cutting = wanted > max(budget // 4, _MAX_SPARED)
            freed, compressed = stream.freed, totals.compressed_bytes
            await self._attempts.cut(stream, spared)
            wanted -= stream.freed - freed - (totals.compressed_bytes - compressed)
            if self._now() - measured_at > self.pause_s:
                await self._shed_while_cutting()
                wanted, measured_at = self._wanted(), self._now()
        self.is_cutting = False

    async def _shed_while_cutting(self) -> None:
        """Cutting hundreds of files takes a while, and text that hardly compresses gains little."""
        use, budget = self.use(), self._settings.disk_bytes
        if budget and use.total > budget * _ACT_ABOVE:
            await self._retention.delete_delivered(use.archive + use.state - budget // 2)
            if self._settings.when_full == "drop-oldest":
                excess = self.use().archive + use.state - int(budget * _FREE_DOWN_TO)
                await self._retention.drop_loudest(excess)
            self._warn_if_over()

    @property
    def pause_s(self) -> float:
        """Between measurements under pressure, each of which looks at every file."""
        return max(_MIN_PAUSE_S, len(self._catalog.streams) * _PAUSE_PER_FILE_S)

    async def _remove_finished(self, *, size: int = 0, count: int = 0) -> None:
        if self._now() < self._none_finished_until:
            return
        for batch in self._finished_batches(size, count):
            try:
                await self._finished.remove(batch)
            except OSError as error:
                self._catalog.totals.rotation_errors += 1
                self._warnings.warn("remove", f"cannot archive finished files: {error}")
                break
            if self._attempts.stopping:
                break

    def _finished_batches(self, size: int, count: int) -> Iterator[list[Stream]]:
        """The longest idle first."""
        batch: list[Stream] = []
        for stream in sorted(self._catalog.live(), key=lambda each: each.mtime_ns):
            if size <= 0 and count <= 0:
                break
            if self._finished.is_removable(stream):
                batch.append(stream)
                size, count = size - stream.disk_bytes, count - 1
            if len(batch) == copier.MAX_PIECES:
                yield batch
                batch = []
        else:
            self._none_finished_until = self._now() + _FRUITLESS_PAUSE_S
        yield batch

    def _warn_if_over(self) -> None:
        budget, use = self._settings.disk_bytes, self.use()
        if self._reserve.free_bytes() < self._reserve.size:
            trouble = "the disk is full"
        elif budget and use.total > budget:
            trouble = f"{format_size(use.total)} are in use, over the {format_size(budget)} budget"
        else:
            return
        if use.archive > use.live and self._settings.when_full == "keep":
            kept = f"{format_size(use.archive)} of archive are kept for a sink"
            kind, why = "kept", f"{kept}, as WHEN_FULL is keep"
        else:
            state = "are being freed" if self._can_free_more() else "none can be cut or removed now"
            kind, why = "live", f"live files take {format_size(use.live)}, and {state}"
        self._warnings.warn(kind, f"{trouble}: {why}")
