"""Deleting segments: those that every sink has, and where the user chose it, those they lack."""

import os
import time
from collections import defaultdict, deque

from logsidecar.globs import without_backup_number
from logsidecar.messages import Warnings
from logsidecar.streams.files import allocated
from logsidecar.streams.model import Segment
from logsidecar.streams.state.database import DAMAGED
from logsidecar.streams.store import Store
from logsidecar.units import NS_PER_S, format_size

_DROPPED = "the disk budget was used up, and WHEN_FULL is drop-oldest"


class Retention:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog = store.catalog
        self._warnings = Warnings(__name__)

    def _is_delivered(self, segment: Segment) -> bool:
        return all(self._catalog.delivered(piece.stream) >= piece.end for piece in segment.pieces)

    def expire(self) -> None:
        if max_age := self._store.settings.max_age:
            limit_ns = time.time_ns() - int(max_age * NS_PER_S)
            for segment in list(self._catalog.segments.values()):
                if segment.created_ns <= limit_ns and self._is_delivered(segment):
                    self._store.archive.delete(segment, "")

    def delete_delivered(self, wanted: int) -> None:
        """Oldest first, until `wanted` bytes of disk are free."""
        for segment in list(self._catalog.segments.values()):
            if wanted <= 0:
                return
            if self._is_delivered(segment):
                self._store.archive.delete(segment, "")
                wanted -= segment.disk_bytes

    def delete_damaged(self, wanted: int) -> None:
        """What was set aside as unreadable, and is of use only to find out why."""
        for path in sorted((self._store.settings.state_dir / DAMAGED).glob("*")):
            if wanted > 0 and f"{DAMAGED}/{path.name}" not in self._catalog.segments:
                wanted -= allocated(os.lstat(path))
                path.unlink()
                self._warnings.warn("damaged", f"deleted {path} to make room")

    def drop_loudest(self, wanted: int) -> None:
        """From the file with the most in the archive, so that a storm pushes out only itself."""
        queues: dict[str, deque[Segment]] = defaultdict(deque)
        loudness: dict[str, int] = defaultdict(int)
        for segment in self._catalog.segments.values():
            names = {without_backup_number(piece.stream.file) for piece in segment.pieces}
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
            if dropped := self._store.archive.delete(segment, _DROPPED):
                self._catalog.totals.dropped_bytes += dropped
                message = f"dropped {format_size(dropped)} of {owner} undelivered: {_DROPPED}"
                self._warnings.warn("dropped", message)


def _size_per_stream(segment: Segment) -> int:
    return segment.size // max(len(segment.pieces), 1)
