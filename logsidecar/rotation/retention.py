"""Deleting what every sink has, what was set aside, and by the user's choice what they lack."""

import contextlib
import heapq
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Set
from pathlib import Path

from logsidecar.globs import without_backup_number
from logsidecar.messages import Warnings
from logsidecar.rotation.limits import Need
from logsidecar.streams import Archive, Segment, StateDirectory
from logsidecar.streams.archive import file_in_name
from logsidecar.streams.files import allocated
from logsidecar.streams.format import DAMAGED, REFUSED
from logsidecar.streams.refused import RefusedFiles
from logsidecar.units import NS_PER_S, format_size

_DROPPED = "the disk budget was used up, and WHEN_FULL is drop-oldest"
_ROW_BYTES = 1024  # about what a live file takes of the state
_SHARED = ""  # stands for the file of a segment that several finished ones share


class Retention:
    def __init__(self, state: StateDirectory, archive: Archive) -> None:
        self._state = state
        self._catalog = state.catalog
        self._archive = archive
        self._warnings = Warnings(__name__)

    async def expire(self, max_age_s: float) -> None:
        limit_ns = time.time_ns() - int(max_age_s * NS_PER_S)
        old = (each for each in self._catalog.segments.values() if each.created_ns <= limit_ns)
        await self._delete(list(filter(self._catalog.is_delivered, old)))

    async def delete_delivered(self, need: Need) -> bool:
        """Returns whether it deleted any for which the room gained was only an estimate."""
        chosen = list(self._loudest_first(need, self._catalog.is_delivered))
        await self._delete(chosen)
        return any(_owner(s) == _SHARED and s.name not in self._catalog.segments for s in chosen)

    async def _delete(self, delivered: list[Segment]) -> None:
        if delivered:
            await self._state.make_cursors_durable()
        for segment in delivered:
            # Meanwhile it may have proved damaged, or a sink may have been added.
            if segment.name in self._catalog.segments and self._catalog.is_delivered(segment):
                self._archive.delete(segment, "")
        self._give_back_rows(delivered)

    def _give_back_rows(self, deleted: list[Segment]) -> None:
        if _SHARED in map(_owner, deleted):
            self._state.shrink()

    async def drop(self, need: Need, sinks: Set[str]) -> None:
        """Segments that no sink lacks but these."""
        if not (need and sinks):
            return
        await self._state.make_cursors_durable()
        catalog, totals = self._catalog, self._catalog.totals
        chosen = list(self._loudest_first(need, lambda each: catalog.sinks_lacking(each) <= sinks))
        for segment in chosen:
            before = totals.dropped_bytes
            self._archive.delete(segment, _DROPPED)
            if dropped := totals.dropped_bytes - before:
                what = f"{format_size(dropped)} of {_owner(segment) or 'finished files'}"
                self._warnings.warn("dropped", f"dropped {what} undelivered: {_DROPPED}")
        self._give_back_rows(chosen)

    def _loudest_first(self, need: Need, may_go: Callable[[Segment], bool]) -> Iterator[Segment]:
        """From the file with the most in the archive, so that a storm pushes out only itself."""
        queues: dict[str, deque[Segment]] = defaultdict(deque)
        sizes: Counter[str] = Counter()
        for segment in self._catalog.segments.values() if need else ():
            sizes[owner := _owner(segment)] += segment.size
            if may_go(segment):
                queues[owner].append(segment)
        # Tiny files by the thousand take far more of the state than of the archive.
        of_live_files = _ROW_BYTES * self._catalog.live_count
        rows_per_byte = max(self._state.database_bytes() - of_live_files, 0) / (sizes[_SHARED] or 1)

        def rank(owner: str) -> tuple[int, int, str]:
            oldest = queues[owner][0]
            # No file in a shared segment has more than that segment holds.
            shared = max(oldest.size, int(sizes[_SHARED] * rows_per_byte))
            return -(shared if owner == _SHARED else sizes[owner]), oldest.created_ns, owner

        heap = sorted(map(rank, queues))
        while need and heap:
            *_, owner = heapq.heappop(heap)
            segment = queues[owner].popleft()
            sizes[owner] -= segment.size
            if queues[owner]:
                heapq.heappush(heap, rank(owner))
            rows = int(segment.size * rows_per_byte) if owner == _SHARED else 0
            need = need.less(segment.disk_bytes + rows)
            yield segment

    def delete_damaged(self, need: Need) -> None:
        """What was set aside as unreadable, and is of use only to find out why."""
        for path, size in self._oldest_first(DAMAGED):
            if need and f"{DAMAGED}/{path.name}" not in self._catalog.segments:
                need = need.less(size)
                path.unlink(missing_ok=True)
                self._warnings.warn("damaged", f"deleted {path} to make room")

    def delete_refused(self, need: Need, *, spared_bytes: int = 0) -> None:
        """Never the file that a sink is adding to, which could be in the middle of a record."""
        sinks, found = self._catalog.sinks, self._oldest_first(REFUSED)
        in_use = {path for sink in sinks for path in RefusedFiles(self._state.path, sink).in_use()}
        left = sum(size for _, size in found)
        for path, size in found:
            if need and left > spared_bytes and path not in in_use:
                need, left = need.less(size), left - size
                path.unlink(missing_ok=True)
                self._catalog.totals.deleted_refused_files += 1
                message = f"deleted {path}, {format_size(size)} of refused records, to make room"
                self._warnings.warn("refused", message)

    def _oldest_first(self, directory: str) -> list[tuple[Path, int]]:
        found = []
        for path in (self._state.path / directory).glob("*"):
            with contextlib.suppress(FileNotFoundError):
                found.append(((status := os.lstat(path)).st_mtime_ns, path, allocated(status)))
        return [(path, size) for _, path, size in sorted(found)]


def _owner(segment: Segment) -> str:
    return without_backup_number(file_in_name(segment.name) or _SHARED)
