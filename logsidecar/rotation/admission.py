"""Far above MAX_FILES, new files wait their turn while finished ones make room.

Each live file takes memory. Without this, a start on a directory full of dead files would take
them all in before it removed the first.
"""

import time
from collections.abc import Callable

from logsidecar.messages import Warnings
from logsidecar.rotation import policy
from logsidecar.streams import Store

_PATIENCE_S = 5  # beyond FINISHED_AFTER
_LONGEST_WAIT_S = 30


class Admission:
    def __init__(self, store: Store, now: Callable[[], float] = time.monotonic) -> None:
        self._catalog = store.catalog
        self._store, self._discovery = store, store.discovery
        self._now = now
        self._raised = 0  # the room that was made for files that could not be removed
        self._removed, self._moved_at = store.catalog.totals.removed_files, now()
        self._warnings = Warnings(__name__)

    def review(self, *, is_removing: bool = False) -> None:
        """No file waits for room that is not coming. With little CPU, one removal can be slow."""
        discovery, settings, catalog = self._discovery, self._store.settings, self._catalog
        has_removed = self._removed != catalog.totals.removed_files
        if not discovery.is_holding_back or has_removed:
            self._removed, self._moved_at = catalog.totals.removed_files, self._now()
        if not discovery.is_holding_back and catalog.live_count <= self._store.max_files:
            self._raised = 0
        usual = self._store.room_for(self._store.max_files)
        discovery.max_live = max(usual, self._raised)
        if not discovery.is_holding_back:
            return
        patience_s = min(settings.finished_after + _PATIENCE_S, _LONGEST_WAIT_S)
        is_stalled = self._now() - self._moved_at > patience_s and not is_removing
        one_step, whole = catalog.live_count + usual, self._store.room_for(settings.max_files)
        if not has_removed and discovery.max_live < one_step and self._all_must_stay():
            # Those that wait may be removable, so they too come in a step at a time.
            self._raise_to(one_step)
        elif is_stalled and discovery.max_live < whole:
            self._raise_to(whole)
        elif is_stalled:
            self._raise_to(2 * discovery.max_live)
            message = f"{catalog.live_count} files are live and none can be removed"
            self._warnings.warn("stalled", f"{message}, so memory grows past what MAX_FILES allows")
        else:
            message = "there are more files than MAX_FILES; the rest are read"
            self._warnings.warn("waiting", f"{message} as finished ones are archived")

    def _raise_to(self, count: int) -> None:
        self._raised = self._discovery.max_live = count
        self._moved_at = self._now()

    def _all_must_stay(self) -> bool:
        return not any(policy.may_remove(self._store.settings, s) for s in self._catalog.live())
