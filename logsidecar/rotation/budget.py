"""The order in which room is made, when the budget or a filesystem runs short."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from logsidecar.messages import Warnings
from logsidecar.rotation import memory
from logsidecar.rotation.attempts import Attempts
from logsidecar.rotation.early_cuts import Depth, EarlyCuts
from logsidecar.rotation.filesystems import Filesystems
from logsidecar.rotation.finished import FinishedFiles
from logsidecar.rotation.limits import EASED, FULL, PRESSED, Allowance, Limit, Need, disks_in_use
from logsidecar.rotation.removal import Removal
from logsidecar.rotation.retention import Retention
from logsidecar.rotation.slow_sinks import SlowSinks
from logsidecar.streams import Store, Stream
from logsidecar.units import MIB, format_size

_MIN_URGENT_BYTES = 8 * MIB
_REFUSED_PART = 8  # of the budget, which drop-oldest leaves to refused records until the last
_TRIES_PER_STEP = 4
_MIN_PAUSE_S, _PAUSE_PER_FILE_S = 0.25, 0.0003

# Returns whether it may have more to give.
_Step = Callable[[Need], Awaitable[bool]]


class Budget:
    def __init__(
        self,
        store: Store,
        attempts: Attempts,
        finished: FinishedFiles,
        filesystems: Filesystems,
        cut_due_files: Callable[[], Awaitable[None]],
        now: Callable[[], float],
    ) -> None:
        self._store, self._settings, self._catalog = store, store.settings, store.catalog
        self._attempts, self._now = attempts, now
        self._allowance = Allowance(store)
        self._memory_bytes = memory.room_for_state(store.settings)
        self._early_cuts = EarlyCuts(store, filesystems)
        self._removal = Removal(store, finished, lambda: attempts.stopping, cut_due_files, now)
        self._retention = Retention(store.state, store.archive)
        self.slow_sinks = SlowSinks(store.catalog, now)
        self._warnings = Warnings(__name__)
        self._aged_at = 0.0
        self.is_gaining = False  # the last check freed something, so the next may too
        self.is_cutting = False  # and so much that it should have the CPU before delivery
        self.headroom_bytes = 0  # on the fullest filesystem, at the last check

    def forget(self, stream: Stream) -> None:
        self._early_cuts.forget(stream)
        self._removal.forget(stream)

    @property
    def pause_s(self) -> float:
        """Between measurements under pressure, each of which looks at every file."""
        return max(_MIN_PAUSE_S, len(self._catalog.streams) * _PAUSE_PER_FILE_S)

    @property
    def has_files_to_remove(self) -> bool:
        too_many = 0 < self._store.max_files < self._catalog.live_count
        return too_many and self._removal.may_find(self._allowance, crashed_too=True)

    async def enforce(self) -> bool:
        """Returns whether there was pressure."""
        if self._now() - self._aged_at >= min(max(self._settings.max_age / 10, 1), 60):
            self._aged_at = self._now()
            if self._settings.max_age:
                await self._retention.expire(self._settings.max_age)
        totals = self._catalog.totals
        before, pressed = (totals.archived_bytes, totals.removed_files), False
        disks = disks_in_use(self._store)
        limits: list[Limit] = [*disks, self._allowance]
        for limit in limits:
            if self._is_pressed(limit):
                pressed = True
                await self._relieve(limit)
        if self.has_files_to_remove:
            await self._remove_surplus()
        self._store.state.reserve.refill()
        self.headroom_bytes = min(-disk.need(FULL).size for disk in disks)
        self.is_gaining = before != (totals.archived_bytes, totals.removed_files)
        return pressed

    async def _remove_surplus(self) -> None:
        # Letting in files that wait takes a listing of them all, so it is done for many at once.
        max_files = self._store.max_files
        goal = max_files - max_files // (2 if self._store.discovery.is_holding_back else 10)
        surplus = Need(inodes=self._catalog.live_count - goal)
        await self._removal.remove(self._allowance, surplus, crashed_too=False)
        if self._catalog.live_count > max_files:
            surplus = Need(inodes=self._catalog.live_count - max_files + max_files // 10)
            await self._removal.remove(self._allowance, surplus, crashed_too=True)

    def _is_pressed(self, limit: Limit) -> bool:
        return not self._attempts.stopping and bool(limit.need(PRESSED))

    async def _relieve(self, limit: Limit) -> None:
        if not await self._delete_spare(limit):
            return
        need = limit.need(EASED)
        for step in self._steps(limit):
            for _ in range(_TRIES_PER_STEP):
                before = self._progress()
                has_more = await step(need)
                if self._progress() != before:
                    if not await self._delete_spare(limit):
                        return
                    need = limit.need(EASED)
                if self._attempts.stopping:
                    return
                if not has_more:
                    break
            else:
                return  # the next check goes on with this step
        self._warn_if_full(limit)

    def _progress(self) -> tuple[int, ...]:
        totals = self._catalog.totals
        changes = totals.archived_bytes, totals.punches, totals.collapses, totals.removed_files
        return *changes, totals.deleted_refused_files, totals.dropped_bytes

    def _steps(self, limit: Limit) -> Iterator[_Step]:
        """The least harmful first."""
        yield partial(self._cut, limit, Depth.LARGE_FILES)
        yield partial(self._removal.remove, limit, crashed_too=False)
        if self._sinks_may_yet_make_room(limit):
            return
        yield partial(self._removal.remove, limit, crashed_too=True)
        for depth in (Depth.JOB_LOGS, Depth.TO_A_SHARE, Depth.TO_THE_LEAST):
            yield partial(self._cut, limit, depth)
        if limit.holds_state:
            yield self._delete_refused
            yield partial(self._drop, limit)

    async def _delete_spare(self, limit: Limit) -> bool:
        """What can go at no cost to any live file or sink. Returns whether more has to."""
        if limit.holds_state and not self._attempts.stopping:
            while await self._retention.delete_delivered(limit.need(EASED)):
                continue
            if not (need := limit.need(PRESSED)):
                return False
            self._retention.delete_damaged(need)
            if self._may_drop:  # they may be the only copy
                spared = self._settings.disk_bytes // _REFUSED_PART
                self._retention.delete_refused(need, spared_bytes=spared)
            if self._may_drop and self._allowance.use().archive > self._settings.disk_bytes // 2:
                self.slow_sinks.review()
        return self._is_pressed(limit)

    def _sinks_may_yet_make_room(self, limit: Limit) -> bool:
        if limit is not self._allowance or self._is_any_failing() or limit.need(FULL):
            return False
        return self._allowance.use().archive >= limit.need(PRESSED).size

    def _is_any_failing(self) -> bool:
        return any(sink.failing for sink in self._catalog.sinks.values())

    async def _cut(self, limit: Limit, depth: Depth, need: Need) -> bool:
        totals, wanted, shed_at = self._catalog.totals, need.size, self._now()
        streams, spared = self._early_cuts.candidates(depth) if wanted > 0 else ([], 0)
        for stream in filter(limit.holds, streams):
            keep = await self._early_cuts.keep(stream, depth, spared)
            if keep is None or not self._attempts.may_try(stream):
                continue
            self.is_cutting = wanted > max(self._settings.disk_bytes // 4, _MIN_URGENT_BYTES)
            freed, compressed = stream.freed, totals.compressed_bytes
            await self._attempts.cut(stream, keep)
            wanted -= stream.freed - freed
            if limit.holds_state and stream.delivered < stream.archived:
                wanted += totals.compressed_bytes - compressed
            if wanted <= 0:
                break
            if self._now() - shed_at > self.pause_s:
                await self._shed_while_cutting()
                wanted, shed_at = min(wanted, limit.need(EASED).size), self._now()
        self.is_cutting = False
        return wanted <= 0 < need.size

    async def _shed_while_cutting(self) -> None:
        """Cutting hundreds of files takes a while, and text that hardly compresses gains little."""
        allowance, budget = self._allowance, self._settings.disk_bytes
        if allowance.need(PRESSED) and await self._delete_spare(allowance):
            use = allowance.use()
            excess = Need(use.archive + use.state - int(budget * EASED.share))
            if excess and self._may_drop:
                self._retention.delete_refused(excess)
                use = allowance.use()
                await self._drop_fairly(Need(use.archive + use.state - int(budget * EASED.share)))
            self._warn_if_full(allowance)

    async def _delete_refused(self, need: Need) -> bool:
        self._retention.delete_refused(need)
        return False

    @property
    def _may_drop(self) -> bool:
        return self._settings.when_full == "drop-oldest"

    async def _drop(self, limit: Limit, _: Need) -> bool:
        if self._may_drop and limit is self._allowance:
            # Sinks that work are about to free room themselves.
            excess = limit.need(PRESSED if self._is_any_failing() else FULL)
            await self._drop_fairly(self._worth_dropping(excess))
        elif self._may_drop:
            for sinks in (self.slow_sinks.review(), self._catalog.sinks.keys()):
                await self._retention.drop(self._worth_dropping(limit.need(FULL)), sinks)
        return False

    async def _drop_fairly(self, need: Need) -> None:
        if need:
            await self._retention.drop(need, self.slow_sinks.review())
        if self._memory_bytes:  # to run out of this would kill the sidecar
            use = self._allowance.use()
            excess = Need(min(use.archive + use.state - self._memory_bytes, need.size))
            await self._retention.drop(excess, self._catalog.sinks.keys())

    def _worth_dropping(self, excess: Need) -> Need:
        """Nothing that would fit once compressed, and not everything to no avail."""
        use, (size, inodes) = self._allowance.use(), excess
        room = min(self._settings.disk_bytes or use.total, use.total)
        if self._can_cut_more():
            size = min(size, use.archive - room // 2)
        elif size > use.archive:
            size = use.archive - room // 8
        return Need(size, inodes if inodes <= len(self._catalog.segments) else 0)

    def _can_cut_more(self) -> bool:
        streams, _ = self._early_cuts.candidates(Depth.TO_THE_LEAST)
        return any(stream not in self._attempts.failures for stream in streams)

    def _warn_if_full(self, limit: Limit) -> None:
        if not (need := limit.need(FULL)):
            return
        budget, use = self._settings.disk_bytes, self._allowance.use()
        if limit is self._allowance:
            trouble = f"{format_size(use.total)} are in use, over the {format_size(budget)} budget"
        else:
            trouble = (
                f"the disk {'is full' if need.size > 0 else 'is out of inodes'} at {limit.path}"
            )
        if limit.holds_state and use.archive > use.live:
            why = "it is catching up" if self._may_drop else "WHEN_FULL is keep"
            kind, why = (
                "kept",
                f"{format_size(use.archive)} of archive are kept for a sink, as {why}",
            )
        else:
            state = "are being freed" if self._can_cut_more() else "none can be cut or removed now"
            kind, why = "live", f"live files take {format_size(use.live)}, and {state}"
        self._warnings.warn((kind, limit.path), f"{trouble}: {why}")
