"""Far above MAX_FILES, new files wait their turn while finished ones make room.

Each live file takes memory. Without this, a start on a directory full of dead files would take
them all in before it removed the first.
"""

import sys
import time
from collections.abc import Callable

from logsidecar.messages import Warnings
from logsidecar.rotation import policy
from logsidecar.streams import Store

_PATIENCE_S = 5  # beyond FINISHED_AFTER
_LONGEST_WAIT_S = 30


class Admission:
    def __init__(self, store: Store, now: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._catalog = store.settings, store.catalog
        self._discovery = store.discovery
        self._usual = store.discovery.max_live
        self._now = now
        self._removed, self._moved_at = store.catalog.totals.removed_files, now()
        self._warnings = Warnings(__name__)

    def review(self, *, is_removing: bool = False) -> None:
        """No file waits for room that is not coming. With little CPU, one removal can be slow."""
        discovery, settings, catalog = self._discovery, self._settings, self._catalog
        if not discovery.is_holding_back or self._removed != catalog.totals.removed_files:
            self._removed, self._moved_at = catalog.totals.removed_files, self._now()
        if not discovery.is_holding_back:
            if catalog.live_count <= settings.max_files:
                discovery.max_live = self._usual
            return
        patience_s = min(settings.finished_after + _PATIENCE_S, _LONGEST_WAIT_S)
        if not any(policy.may_remove(settings, stream) for stream in catalog.live()):
            discovery.max_live = sys.maxsize
        elif self._now() - self._moved_at > patience_s and not is_removing:
            discovery.max_live, self._moved_at = 2 * catalog.live_count, self._now()
            message = f"{catalog.live_count} files are live and none can be removed"
            self._warnings.warn("stalled", f"{message}, so memory grows past what MAX_FILES allows")
        else:
            message = "there are more files than MAX_FILES; the rest are read"
            self._warnings.warn("waiting", f"{message} as finished ones are archived")
