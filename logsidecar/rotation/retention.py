"""Deleting segments: those that every sink has, and where the user chose it, those they lack."""

import os
import time
from collections import defaultdict, deque

from logsidecar.globs import without_backup_number
from logsidecar.messages import Warnings
from logsidecar.streams import Archive, Segment, StateDirectory
from logsidecar.streams.files import allocated
from logsidecar.streams.format import DAMAGED
from logsidecar.units import NS_PER_S, format_size

_DROPPED = "the disk budget was used up, and WHEN_FULL is drop-oldest"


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

    async def delete_delivered(self, wanted: int) -> None:
        """Oldest first, until `wanted` bytes of disk are free."""
        chosen = []
        for segment in self._catalog.segments.values():
            if wanted <= 0:
                break
            if self._catalog.is_delivered(segment):
                chosen.append(segment)
                wanted -= segment.disk_bytes
        await self._delete(chosen)

    async def _delete(self, delivered: list[Segment]) -> None:
        if delivered:
            await self._state.make_cursors_durable()
        for segment in delivered:
            # Meanwhile it may have proved damaged, or a sink may have been added.
            if segment.name in self._catalog.segments and self._catalog.is_delivered(segment):
                self._archive.delete(segment, "")

    def delete_damaged(self, wanted: int) -> None:
        """What was set aside as unreadable, and is of use only to find out why."""
        for path in sorted((self._state.path / DAMAGED).glob("*")):
            if wanted > 0 and f"{DAMAGED}/{path.name}" not in self._catalog.segments:
                wanted -= allocated(os.lstat(path))
                path.unlink()
                self._warnings.warn("damaged", f"deleted {path} to make room")

    async def drop_loudest(self, wanted: int) -> None:
        """From the file with the most in the archive, so that a storm pushes out only itself."""
        if wanted <= 0:
            return
        await self._state.make_cursors_durable()
        streams, totals = self._catalog.streams, self._catalog.totals
        queues: dict[str, deque[Segment]] = defaultdict(deque)
        loudness: dict[str, int] = defaultdict(int)
        for segment in self._catalog.segments.values():
            names = {without_backup_number(streams[piece.stream].file) for piece in segment.pieces}
            owner = names.pop() if len(names) == 1 else segment.name
            queues[owner].append(segment)
            loudness[owner] += _size_per_stream(segment)
        while wanted > 0 and loudness:
            owner = max(loudness, key=loudness.__getitem__)
            segment = queues[owner].popleft()
            loudness[owner] -= _size_per_stream(segment)
            if not queues[owner]:
                del loudness[owner]
            wanted -= segment.disk_bytes
            before = totals.dropped_bytes
            self._archive.delete(segment, _DROPPED)
            if dropped := totals.dropped_bytes - before:
                message = f"dropped {format_size(dropped)} of {owner} undelivered: {_DROPPED}"
                self._warnings.warn("dropped", message)


def _size_per_stream(segment: Segment) -> int:
    return segment.size // max(len(segment.pieces), 1)
