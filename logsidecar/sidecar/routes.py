"""Which sinks an open state directory delivers to, as they are added, changed and removed."""

import asyncio
import logging
from collections.abc import Callable
from itertools import filterfalse

from logsidecar.delivery.enrolment import enrol, tell_of_former_sinks
from logsidecar.settings import SettingsError
from logsidecar.sidecar.route import Route
from logsidecar.sidecar.sinks import OpenedSink
from logsidecar.streams import Store
from logsidecar.streams.state.lock import HEARTBEAT_S
from logsidecar.units import count_files

log = logging.getLogger(__name__)


class Routes:
    def __init__(
        self, store: Store, group: asyncio.TaskGroup, gives_way: Callable[[], bool]
    ) -> None:
        self.tasks: dict[Route, asyncio.Task[None]] = {}
        self._store, self._group, self._gives_way = store, group, gives_way
        self._left_out: frozenset[str] = frozenset()  # by a change of INCLUDE or EXCLUDE

    def start(self, sinks: list[OpenedSink], *, all_is_new: bool) -> None:
        catalog = self._store.catalog
        earlier, catalog.meta["sinks"] = catalog.meta.get("sinks", {}), {}
        for name in catalog.sinks.keys() - {each.settings.name for each in sinks}:
            catalog.remove_sink(name)
        for each in sinks:
            self._start(each, earlier, all_is_new=all_is_new)
        tell_of_former_sinks(catalog)

    def deliver(self, route: Route) -> asyncio.Task[None]:
        """Also for one that has drained, and has more to do."""
        self.tasks[route] = task = self._group.create_task(self._deliver(route))
        return task

    def refuse_what_cannot_work(self, sinks: list[OpenedSink]) -> None:
        root, names = f"{self._store.settings.dir}/", {route.name for route in self.tasks}
        in_use = [route.wanted.sink for route in self.tasks if route.wanted]
        for chosen, sink, _ in sinks:
            path = (sink.output_path or "").removeprefix(root)
            if sink not in in_use and self._store.live.index.stream_at(path):
                raise chosen.invalid_url("a file that is not itself being forwarded")
            if chosen.name not in names and not self._store.state.save():
                problem = "cannot be added while the state cannot be saved"
                raise SettingsError(f"{chosen.variable()} {problem}")

    def change_to(self, sinks: list[OpenedSink]) -> None:
        """One that is left out keeps its place, with any batch in flight, for when it is back."""
        routes = {route.name: route for route in self.tasks}
        self._leave_out_files()
        wanted = {each.settings.name: each.without(self._left_out.__contains__) for each in sinks}
        for name, each in wanted.items():
            if name not in routes:
                self._start(each, {}, all_is_new=False)
        for name, route in routes.items():
            before, opened = route.wanted, wanted.get(name)
            if (before and before.sink) is not (opened and opened.sink):
                route.change_to(opened)
                if opened and not (before and before.settings.url == opened.settings.url):
                    self._note_sink(opened, self._store.catalog.meta["sinks"])

    def _leave_out_files(self) -> None:
        """To let go of a file would lose what sinks lack of it, and repeat it if it came back."""
        known = self._left_out.union(stream.file for stream in self._store.catalog.live())
        earlier = self._left_out
        self._left_out = frozenset(filterfalse(self._store.selection.wants, known))
        if count := len(self._left_out - earlier):
            message = "INCLUDE and EXCLUDE now leave out %s: sent no more, but cut until a restart"
            log.info(message, count_files(count))

    def _start(self, opened: OpenedSink, earlier: dict[str, str], *, all_is_new: bool) -> None:
        chosen, catalog = opened.settings, self._store.catalog
        if chosen.name not in catalog.sinks:
            catalog.add_sink(chosen.name)
        self._note_sink(opened, earlier)
        enrol(self._store, chosen, all_is_new=all_is_new)
        self.deliver(Route(self._store, opened, self._gives_way))

    def _note_sink(self, opened: OpenedSink, earlier: dict[str, str]) -> None:
        name, url = opened.settings.name, opened.settings.shown_url
        before = earlier.get(name, url)
        moved = f", going on where {before} stopped" if before != url else ""
        log.info("sink %s: %s%s", name, url, moved)
        self._store.catalog.meta["sinks"][name] = url

    async def _deliver(self, route: Route) -> None:
        await route.run()
        while not route.wanted:
            if self._store.state.save():
                return self._remove(route)
            await asyncio.sleep(HEARTBEAT_S)
            if route.wanted:
                await route.run()

    def _remove(self, route: Route) -> None:
        catalog = self._store.catalog
        catalog.remove_sink(route.name)
        del self.tasks[route], catalog.meta["sinks"][route.name]
        log.info("sink %s is removed", route.name)
        tell_of_former_sinks(catalog)
