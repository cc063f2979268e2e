"""Decides when to look at which files.

While things are quiet, file events say where to look and a slow sweep checks on them. A watch
slows a busy writer, so during a flood it stops: active files are polled and the rest swept.
"""

import asyncio
import time

from logsidecar.concurrency import wait_until_set
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing.discovery import Discovery
from logsidecar.streams.tailing.live import LiveFiles
from logsidecar.streams.tailing.watcher import Watcher
from logsidecar.units import KIB, NS_PER_S

_POLL_S = 0.05
_ACTIVE_S = 2
_FLOOD_BYTES_PER_S = 512 * KIB
_CALM_AFTER_S = 5
# A sweep takes about 4 µs a file, so these are about 0.3% and 8% of a core.
_SWEEP_WATCHING_S, _PER_FILE_WATCHING_S = 1, 0.0015
_SWEEP_POLLING_S, _PER_FILE_POLLING_S = 0.2, 0.00005
_SWEEP_SLICE = 1000
_SCAN_SHARE = 0.1  # of the time, at most, goes to listing directories


class Tracker:
    def __init__(
        self, catalog: Catalog, live: LiveFiles, discovery: Discovery, use_events: bool
    ) -> None:
        self._catalog = catalog
        self._live = live
        self._discovery = discovery
        self._use_events = use_events
        self._watcher = Watcher(live.root, self._on_events, self._spare_s)
        self._active: set[Stream] = set()
        self._wake = asyncio.Event()
        self._scan_wanted = False
        self._scanned_at = self._scan_took_s = self._swept_at = 0.0
        self._window = (time.monotonic(), catalog.totals.written_bytes)
        self.alive_at = time.monotonic()

    async def run(self) -> None:
        try:
            while True:
                self.alive_at = now = time.monotonic()
                self._choose_mode(now)
                self._poll_active(now)
                if now >= self._next_scan():
                    self._scan()
                if now >= self._next_sweep():
                    await self._sweep()
                due = min(self._next_scan(), self._next_sweep()) - time.monotonic()
                self._wake.clear()
                await wait_until_set(self._wake, min(due, _POLL_S) if self._active else due)
        finally:
            self._watcher.stop()

    def look_at_everything(self) -> None:
        for stream in self._catalog.live():
            self._live.refresh(stream, last=True)
        self._discovery.scan(last=True)

    def _choose_mode(self, now: float) -> None:
        since, written_then = self._window
        written = self._catalog.totals.written_bytes
        if written - written_then > _FLOOD_BYTES_PER_S * max(now - since, 0.25):
            self._watcher.stop(_CALM_AFTER_S)
        elif self._use_events:
            self._watcher.watch(self._discovery.directories)
        if now - since >= 1:
            self._window = now, written

    def _on_events(self, paths: list[str]) -> None:
        for path in paths:
            stream = self._live.index.stream_at(path)
            # Anything but growth may be a rename or a deletion.
            if not (stream and self._live.refresh(stream)):
                self._scan_wanted = True
        self._wake.set()

    def _spare_s(self) -> float:
        return min(self._live.next_reads.copy().values(), default=0) - time.monotonic()

    def _poll_active(self, now: float) -> None:
        for stream in list(self._active):
            if not self._live.refresh(stream) and now - stream.grew_at > _ACTIVE_S:
                self._active.discard(stream)

    def _next_scan(self) -> float:
        least = _POLL_S / 2 if self._scan_wanted else _SWEEP_POLLING_S
        if self._watcher.active_since and not self._scan_wanted:
            least = _SWEEP_WATCHING_S
        # Capped, so that one large first listing does not hide new files for long.
        discovery = self._discovery
        is_crowded = discovery.is_holding_back and self._catalog.live_count > discovery.max_live / 2
        took_s = min(self._scan_took_s, 0.5 if is_crowded else 0.1)
        return self._scanned_at + max(least, took_s / _SCAN_SHARE)

    def _scan(self) -> None:
        started, self._scan_wanted = time.thread_time(), False
        self._discovery.scan()
        self._scan_took_s = time.thread_time() - started
        self._scanned_at = time.monotonic()

    def _next_sweep(self) -> float:
        count, since = len(self._catalog.streams), self._watcher.active_since
        # Only a sweep that began under the watch leaves nothing unseen.
        if since and since < self._swept_at:
            return self._swept_at + max(_SWEEP_WATCHING_S, count * _PER_FILE_WATCHING_S)
        return self._swept_at + max(_SWEEP_POLLING_S, count * _PER_FILE_POLLING_S)

    async def _sweep(self) -> None:
        since = self._watcher.active_since
        trusted = since is not None and since < self._swept_at
        self._swept_at = time.monotonic()
        for index, stream in enumerate(self._catalog.live(), 1):
            end = stream.end
            was_held = stream.presized or stream in self._live.unsettled.waiting
            if self._live.refresh(stream) and stream.end > end:
                unheard = time.time_ns() - stream.mtime_ns > NS_PER_S // 2
                has_no_events = stream.detached or stream.presized or was_held
                if trusted and unheard and not has_no_events:
                    self._watcher.distrust("a write went unreported")
                if not self._watcher.active_since or has_no_events:
                    self._active.add(stream)
            if index % _SWEEP_SLICE == 0:
                await asyncio.sleep(0)
