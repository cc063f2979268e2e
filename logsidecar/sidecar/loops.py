"""The loops that work on one open state directory: tracking, rotation and each sink's delivery."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Container

from logsidecar import ray
from logsidecar.account import Report, SettingsReport
from logsidecar.report import Times, make_report
from logsidecar.rotation.admission import Admission
from logsidecar.rotation.rotator import Rotator
from logsidecar.settings import PREFIX, Settings, SettingsError
from logsidecar.settings.starting import in_force
from logsidecar.sidecar import advice
from logsidecar.sidecar.death_watch import DeathWatch
from logsidecar.sidecar.progress_bar import ShowProgress
from logsidecar.sidecar.routes import Routes
from logsidecar.sidecar.sinks import OpenedSink
from logsidecar.streams import StateLost, Store, Stream
from logsidecar.streams.format import SettingsDocument
from logsidecar.streams.state.lock import HEARTBEAT_S, AlreadyRunning
from logsidecar.streams.tailing import unsettled
from logsidecar.streams.tailing.tracker import Tracker
from logsidecar.units import count_files, format_size

log = logging.getLogger(__name__)

_STUCK_AFTER_S = 300
_DRAIN_STEP_S = 0.1
_ADMISSION_STEP_S = 0.5
_NEW_GOALS_S = 1
# At SIGTERM, how long rotation may go on once everything is delivered.
_LAST_CUTS_S = 0.75


def _first_and_count(first: str, count: int) -> str:
    return f"{first} and {count - 1} more" if count > 1 else first


class Loops:
    def __init__(self, store: Store, sinks: list[OpenedSink], changes: SettingsReport) -> None:
        self._store, self._first_sinks, self._changes = store, sinks, changes
        self._settings = settings = store.settings
        use_events = settings.watch and not settings.once
        self._tracker = Tracker(store.catalog, store.live, store.discovery, use_events)
        self.rotator = Rotator(store)
        self._admission = Admission(store)
        if store.discovery.is_holding_back:
            self._admission.review()
            store.discovery.scan()
        self._deaths = DeathWatch(store) if settings.deaths else None
        self._times: Times = {}
        self._held_at_nuls: set[Stream] = set()  # of what the drain found
        self._group = asyncio.TaskGroup()
        self._routes = Routes(store, self._group, lambda: self.rotator.is_behind)
        self._delivering = self._routes.tasks

    @contextlib.asynccontextmanager
    async def running(self, *, all_is_new: bool) -> AsyncIterator[None]:
        """The first loop to fail ends the others and the body, and its error is raised."""
        try:
            async with self._group:
                self._announce()
                self._tracking = self._group.create_task(self._tracker.run())
                self._rotating = self._group.create_task(self._rotate())
                beating = self._group.create_task(self._keep_alive())
                advising = self._group.create_task(advice.watch_rays_rotation(self._store))
                self._note_changes()
                watching = [self._group.create_task(self._deaths.run())] if self._deaths else []
                self._routes.start(self._first_sinks, all_is_new=all_is_new or self._store.rebuilt)
                self._store.state.save()
                yield
                self.rotator.stop()
                for task in (
                    self._tracking,
                    beating,
                    advising,
                    *watching,
                    *self._delivering.values(),
                ):
                    task.cancel()
        except ExceptionGroup as errors:
            first, *others = errors.exceptions
            for error in others:
                if not isinstance(error, StateLost):
                    log.error("this is a bug in logsidecar", exc_info=error)
            raise first from None

    def change_settings(self, settings: Settings, sinks: list[OpenedSink]) -> None:
        """Raises SettingsError, and has then changed nothing."""
        self._routes.refuse_what_cannot_work(sinks)
        try:
            self._store.change_settings(settings)
        except AlreadyRunning as error:
            raise SettingsError(f"{PREFIX}ROTATE_BYTES is not 0, but {error.fact}") from None
        self._settings = settings
        self._routes.change_to(sinks)
        self._note_changes()

    async def _rotate(self) -> None:
        """A cut is finished, not cancelled, so that the next start has nothing to find out."""
        rotating = asyncio.create_task(self.rotator.run())
        try:
            await asyncio.shield(rotating)
        finally:
            self.rotator.stop()
            await rotating

    def _announce(self) -> None:
        settings, count = self._settings, len(self._store.catalog.live())
        budget = format_size(settings.disk_bytes) if settings.disk_bytes else "no"
        rotation = "not rotating, as ROTATE_BYTES is 0"
        if settings.rotate_bytes:
            limit, how = format_size(settings.rotate_bytes), self.rotator.filesystems.describe()
            archive = f"{settings.compression} archive in {settings.state_dir}"
            rotation = f"rotating at {limit} by {how}; {archive}, {budget} budget"
        log.info("watching %s for %s: %s", settings.dir, settings.include, count_files(count))
        log.info("%s", rotation)
        if ray.locate(f"{settings.state_dir}/_"):
            log.warning("the archive is inside Ray's logs/; set LOGSIDECAR_STATE_DIR to outside it")

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self._note_changes()
            self._store.keep_alive()
            self._admission.review(is_removing=self.rotator.finished.is_removing)

    def _note_changes(self) -> None:
        """For `status`, and for the next start."""
        changes, meta = self._changes, self._store.catalog.meta
        if self._settings.settings_from:
            meta["settings"] = SettingsDocument(
                changed_ns=changes.changed_ns,
                refused=changes.refused,
                need_restart=changes.need_restart,
                in_force=in_force(self._settings),
            )
        elif "settings" in meta:
            meta["settings"] = None

    async def drain(
        self, deadline: Callable[[], float], show: ShowProgress, on_found: Callable[[], None]
    ) -> None:
        """Delivers all that the files hold now, unless time runs out first.

        It calls `on_found` as soon as it knows how much that is.
        """
        live = self._store.live
        being_cut = list(live.being_cut)
        self._tracker.look_at_everything()
        self._held_at_nuls = set(live.unsettled.waiting)
        on_found()
        await self._admit_the_rest(deadline, show)
        await self.rotator.end_of_step()
        for stream in being_cut:
            live.refresh(stream, last=True)
        self._held_at_nuls = set(live.unsettled.waiting)
        await self._drain_to_the_present(but_not=self._held_at_nuls)
        if self._deaths and await self._deaths.finish(deadline):
            await self._drain_to_the_present(but_not=self._held_at_nuls)
        if self._held_at_nuls:
            await self._outlast_nuls(deadline)
            await self._drain_to_the_present()
        if not self._settings.once:
            await self._outlast_outages(deadline)
        self._tracking.cancel()
        await self._wait_for(list(self._delivering.values()), deadline, show)
        self.rotator.end()
        cuts_until = math.inf if self._settings.once else time.monotonic() + _LAST_CUTS_S
        await self._wait_for([self._rotating], lambda: min(deadline(), cuts_until), show)
        self.rotator.stop()
        await self._wait_for([self._rotating], deadline, show)
        # A last racy cut has yet to be told of.
        drained = [route for route, task in self._delivering.items() if task.done()]
        await self._wait_for(list(map(self._routes.deliver, drained)), deadline, show)

    async def _drain_to_the_present(self, but_not: Container[Stream] = ()) -> None:
        await self.rotator.end_of_step()  # a file is looked at only between the steps of its cut
        catalog = self._store.catalog
        goals = {stream.id: stream.end for stream in catalog.live() if stream not in but_not}
        for route, task in self._delivering.items():
            route.drain(goals)
            if task.done() and not catalog.sinks[route.name].failing:
                self._routes.deliver(route)

    async def _outlast_nuls(self, deadline: Callable[[], float]) -> None:
        """It leaves half the time for delivering what follows them."""
        live, started = self._store.live, time.monotonic()
        while self._held_at_nuls:
            waited_s = time.monotonic() - started
            if waited_s > deadline() - time.monotonic():
                return
            await asyncio.sleep(_DRAIN_STEP_S)
            for stream in self._held_at_nuls:
                live.refresh(stream, last=True)
            self._held_at_nuls &= live.unsettled.waiting.keys()
            if waited_s > 2 * unsettled.WAIT_S:  # what is held now was written after the stop
                self._held_at_nuls.clear()

    async def _outlast_outages(self, deadline: Callable[[], float]) -> None:
        """The SIGKILL that a drain without a deadline waits for may never come.

        So files are still followed and cut, and the goals move on for as long as a sink fails.
        """
        sinks, totals = self._store.catalog.sinks, self._store.catalog.totals
        written = totals.written_bytes
        while deadline() == math.inf and not all(task.done() for task in self._delivering.values()):
            running = (each.name for each, task in self._delivering.items() if not task.done())
            was_failing = any(sinks[name].failing for name in running)
            await asyncio.wait(self._delivering.values(), timeout=_NEW_GOALS_S)
            if was_failing and totals.written_bytes != written:
                written = totals.written_bytes
                await self._drain_to_the_present()

    async def _admit_the_rest(self, deadline: Callable[[], float], show: ShowProgress) -> None:
        """It leaves half the time for delivering what it has admitted."""
        started = time.monotonic()
        while self._store.discovery.is_holding_back:
            if time.monotonic() - started > deadline() - time.monotonic():
                return
            self._show_lag(show)
            await asyncio.sleep(_ADMISSION_STEP_S)
            if not self._store.discovery.is_holding_back:
                self._tracker.look_at_everything()

    def _show_lag(self, show: ShowProgress) -> None:
        if self._settings.once:
            show({each.name: each.forwarder.lag().size for each in self._delivering})

    async def _wait_for(
        self, tasks: list[asyncio.Task[None]], deadline: Callable[[], float], show: ShowProgress
    ) -> None:
        """With --once, only for as long as something moves."""
        totals, progress, stalled_at = self._store.catalog.totals, None, math.inf
        while not all(task.done() for task in tasks):
            if self._settings.once:
                self._show_lag(show)
                sent = [route.forwarder.activity for route in self._delivering]
                # Cuts of a file that keeps growing are no progress for a sink that is down.
                moved = totals.archived_bytes if self._rotating in tasks else sent
                if moved != progress:
                    progress, stalled_at = moved, time.monotonic() + self._settings.drain_timeout
            if (left_s := min(deadline(), stalled_at) - time.monotonic()) <= 0:
                return
            await asyncio.wait(tasks, timeout=min(_DRAIN_STEP_S, left_s))

    def undelivered(self, *, is_final: bool = True) -> list[str]:
        """One sentence for each sink that lacks something, and for files that were not read."""
        lines = []
        lacks = "still lacks" if is_final else "lacks"
        otherwise = "; time ran out" if is_final else ""
        for forwarder in (route.forwarder for route in self._delivering):
            size, count, largest = forwarder.lag()
            if count:
                totals = self._store.catalog.sinks[forwarder.name]
                names = _first_and_count(largest, count) if largest else count_files(count)
                why = f"; its last error: {totals.last_error}" if totals.failing else otherwise
                amount = f"{format_size(size)} ({size} bytes)"
                lines.append(f"sink {forwarder.name} {lacks} {amount} of {names}{why}")
        root = self._settings.dir
        unread = sorted(p for p in self._store.live.index.unreadable if not os.path.isdir(root / p))
        if unread:
            lines.append(f"{_first_and_count(unread[0], len(unread))} could not be read")
        if held := sorted(stream.path for stream in self._held_at_nuls):
            names = _first_and_count(held[0], len(held))
            lines.append(f"{names} could not be read past NULs that may yet turn into text")
        if self._store.discovery.is_holding_back:
            how = "time ran out before" if is_final else "not all of"
            lines.append(f"{how} the files beyond MAX_FILES were read")
        return lines

    def report(self) -> Report:
        catalog = self._store.catalog
        live = {stream: stream.disk_bytes for stream in catalog.live()}
        return make_report(self._settings, catalog, live, self._store.readers.of, self._times)

    def stuck(self) -> list[str]:
        """A sink that is down is not stuck, and restarting the sidecar would not help it."""
        beats = {"rotation": self.rotator.alive_at}
        if not self._tracking.done():
            beats["tracking"] = self._tracker.alive_at
        return [name for name, at in beats.items() if time.monotonic() - at > _STUCK_AFTER_S]
