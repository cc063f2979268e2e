"""The loops that work on one open state directory: tracking, rotation and each sink's delivery."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable, Mapping

from logsidecar import ray
from logsidecar.account import Report
from logsidecar.delivery.enrolment import enrol_sinks
from logsidecar.delivery.forwarder import Forwarder
from logsidecar.delivery.sink import Sink
from logsidecar.delivery.unready import UnreadySink
from logsidecar.report import make_report
from logsidecar.rotation.rotator import Rotator
from logsidecar.sidecar.progress import ShowProgress
from logsidecar.streams.state.lock import HEARTBEAT_S
from logsidecar.streams.store import Store
from logsidecar.streams.tailing.tracker import Tracker
from logsidecar.units import format_size

log = logging.getLogger(__name__)

_STUCK_AFTER_S = 300
_DRAIN_STEP_S = 0.1
# At SIGTERM, how long rotation may go on once everything is delivered.
_LAST_CUTS_S = 0.75


class Loops:
    def __init__(self, store: Store, sinks: Mapping[str, Sink], *, all_is_new: bool) -> None:
        self._store = store
        self._settings = settings = store.settings
        enrol_sinks(store, all_is_new=all_is_new)
        self._tracker = Tracker(
            store.catalog, store.live, store.discovery, settings.watch and not settings.once
        )
        self.rotator = Rotator(store)
        self._forwarders = [Forwarder(store, each, sinks[each.name]) for each in settings.sinks]
        for name, sink in sinks.items():
            if isinstance(sink, UnreadySink):
                totals = store.catalog.sinks[name]
                totals.failing, totals.last_error = True, sink.problem
                totals.last_error_ns = time.time_ns()
        self._announce()
        store.catalog.meta["sinks"] = {sink.name: sink.shown_url for sink in settings.sinks}
        store.state.save()
        self._tracking = asyncio.create_task(self._tracker.run())
        self._rotating = asyncio.create_task(self.rotator.run())
        self._delivering = [asyncio.create_task(each.run()) for each in self._forwarders]
        self._beating = asyncio.create_task(self._keep_alive())
        self._tasks = [self._tracking, self._rotating, self._beating, *self._delivering]

    def _announce(self) -> None:
        settings, count = self._settings, len(self._store.catalog.live())
        budget = format_size(settings.disk_bytes) if settings.disk_bytes else "no"
        rotation = "not rotating, as ROTATE_BYTES is 0"
        if settings.rotate_bytes:
            rotation = (
                f"rotating at {format_size(settings.rotate_bytes)} by "
                f"{self.rotator.filesystems.describe()}; {settings.compression} archive in "
                f"{settings.state_dir}, {budget} budget"
            )
        files = f"{count} file{'' if count == 1 else 's'}"
        log.info("watching %s for %s: %s", settings.dir, settings.include, files)
        log.info("%s", rotation)
        for sink in settings.sinks:
            before = self._store.catalog.meta.get("sinks", {}).get(sink.name, sink.shown_url)
            moved = f", going on where {before} stopped" if before != sink.shown_url else ""
            log.info("sink %s: %s%s", sink.name, sink.shown_url, moved)
        if ray.locate(f"{settings.state_dir}/_"):
            log.warning("the archive is inside Ray's logs/; set LOGSIDECAR_STATE_DIR to outside it")

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self._store.keep_alive()

    async def run_until(self, done: asyncio.Future[None]) -> None:
        """Raises what any loop raises."""
        await asyncio.wait([done, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
        self._raise_failures()

    def _raise_failures(self) -> None:
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()

    async def drain(self, deadline: Callable[[], float], show: ShowProgress) -> None:
        """Delivers all that the files hold now, unless time runs out first."""
        self._tracking.cancel()
        self._tracker.look_at_everything()
        await self.rotator.end_of_step()  # a file is looked at only between the steps of its cut
        goals = {stream: stream.end for stream in self._store.catalog.streams.values()}
        for forwarder in self._forwarders:
            forwarder.drain(goals)
        await self._wait_for(self._delivering, deadline, show)
        self.rotator.end()
        cuts_until = math.inf if self._settings.once else time.monotonic() + _LAST_CUTS_S
        await self._wait_for([self._rotating], lambda: min(deadline(), cuts_until), show)
        self.rotator.stop()
        await self._wait_for([self._rotating], deadline, show)
        # A last racy cut has yet to be told of.
        drained = zip(self._forwarders, self._delivering, strict=True)
        again = [asyncio.create_task(each.run()) for each, task in drained if task.done()]
        self._tasks += again
        await self._wait_for(again, deadline, show)

    async def _wait_for(
        self, tasks: list[asyncio.Task[None]], deadline: Callable[[], float], show: ShowProgress
    ) -> None:
        """With --once, only for as long as something moves."""
        totals, progress, stalled_at = self._store.catalog.totals, None, math.inf
        while not all(task.done() for task in tasks):
            if self._settings.once:
                show(self._lacking_bytes())
                sent = [forwarder.progress for forwarder in self._forwarders]
                # Cuts of a file that keeps growing are no progress for a sink that is down.
                moved = totals.archived_bytes if self._rotating in tasks else sent
                if moved != progress:
                    progress, stalled_at = moved, time.monotonic() + self._settings.drain_timeout
            if (left_s := min(deadline(), stalled_at) - time.monotonic()) <= 0:
                return
            await asyncio.wait(tasks, timeout=min(_DRAIN_STEP_S, left_s))
            self._raise_failures()

    def _lacking_bytes(self) -> dict[str, int]:
        return {each.name: sum(each.lacking().values()) for each in self._forwarders}

    async def stop(self) -> None:
        """A cut is finished, not cancelled, so that the next start has nothing to find out."""
        self.rotator.stop()
        for task in self._tasks:
            if task is not self._rotating:
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def undelivered(self) -> list[str]:
        """One sentence for each sink that lacks something, and one for unreadable files."""
        lines = []
        for forwarder in self._forwarders:
            if lacking := forwarder.lacking():
                totals = self._store.catalog.sinks[forwarder.name]
                largest = max(lacking, key=lacking.__getitem__).file
                others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
                lines.append(
                    f"sink {forwarder.name} still lacks {format_size(sum(lacking.values()))} "
                    f"({sum(lacking.values())} bytes) of {largest}{others}"
                    + (
                        f"; its last error: {totals.last_error}"
                        if totals.failing
                        else "; time ran out"
                    )
                )
        root = self._settings.dir
        unread = sorted(p for p in self._store.live.index.unreadable if not os.path.isdir(root / p))
        if unread:
            others = f" and {len(unread) - 1} more" if len(unread) > 1 else ""
            lines.append(f"{unread[0]}{others} could not be read")
        return lines

    def report(self) -> Report:
        catalog = self._store.catalog
        live = {stream: stream.disk_bytes for stream in catalog.live()}
        report = make_report(self._settings, catalog, live, self._store.readers.of)
        report.uncuttable_files = len(self.rotator.attempts.uncuttable)
        return report

    def stuck(self) -> list[str]:
        """A sink that is down is not stuck, and restarting the sidecar would not help it."""
        beats = {"rotation": self.rotator.alive_at}
        if not self._tracking.done():
            beats["tracking"] = self._tracker.alive_at
        return [name for name, at in beats.items() if time.monotonic() - at > _STUCK_AFTER_S]
