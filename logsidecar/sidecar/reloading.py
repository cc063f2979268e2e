"""Reads SETTINGS_FROM again, and makes each change in it whole or not at all."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence

from logsidecar.account import SettingsReport
from logsidecar.concurrency import Threads
from logsidecar.messages import Warnings
from logsidecar.rotation.memory import fit_budget
from logsidecar.settings import PREFIX, Settings, SettingsError, changes, environment
from logsidecar.settings.sources import Sources, read_sources
from logsidecar.sidecar.sinks import OpenedSink, close_sinks, open_sink
from logsidecar.streams import StateLost

log = logging.getLogger(__name__)

_POLL_S = 1
# A file that is written in place is empty or half there for a moment.
_SETTLE_S = 0.5
# That looks like a removal, and a program that writes it may take its time.
_SETTLE_A_REMOVAL_S = 5
# What a sink lacks, such as a token's file, may come without any change of the settings.
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 60
# A start on a file that could not be read may have fallen back on other places than were meant.
_PLACES = frozenset({f"{PREFIX}DIR", f"{PREFIX}STATE_DIR"})

Load = Callable[[Sources], Settings]
# Gets all the sinks. It may refuse with a SettingsError, and has then changed nothing.
Adopt = Callable[[Settings, list[OpenedSink]], None]


class Reloader:
    def __init__(
        self,
        settings: Settings,
        sinks: Sequence[OpenedSink],
        load: Load,
        adopt: Adopt,
        report: SettingsReport,
    ) -> None:
        self._report = report
        self._settings, self._sinks = settings, list(sinks)
        self._load, self._adopt = load, adopt
        self._thread = Threads(1, "settings")  # the files may be on a mount that hangs
        self._filed = {each.variable for each in settings.given if each.origin == "file"}
        self._filed.update(settings.exported)
        self._warned = set(settings.warnings)
        self._warnings = Warnings(__name__)

    async def run(self) -> None:
        handled, retry_at, pause_s = None, math.inf, _FIRST_RETRY_S
        while True:
            await asyncio.sleep(_POLL_S)
            sources = await self._read()
            if sources != handled:
                sources = await self._settled(sources)
                self._tell_of_flags(handled or sources, sources)
                handled, pause_s = sources, _FIRST_RETRY_S
            elif time.monotonic() < retry_at:
                continue
            retry_at = math.inf if await self._try(sources) else time.monotonic() + pause_s
            pause_s = min(2 * pause_s, _LONGEST_RETRY_S)

    async def _settled(self, sources: Sources) -> Sources:
        since = time.monotonic()
        while True:
            await asyncio.sleep(_SETTLE_S)
            is_removal = not (sources.problems or self._filed <= sources.variables)
            if sources != (latest := await self._read()):
                sources, since = latest, time.monotonic()
            elif not is_removal or time.monotonic() - since >= _SETTLE_A_REMOVAL_S:
                return sources

    async def _read(self) -> Sources:
        paths = self._settings.settings_from or ()
        return await self._thread.run(read_sources, paths, environment.as_started())

    def _tell_of_flags(self, before: Sources, after: Sources) -> None:
        for variable in (each.variable for each in self._settings.given if each.origin == "flag"):
            old, new = (
                each.settings.get(variable.removeprefix(PREFIX)) for each in (before, after)
            )
            if new and new.text != (old and old.text):
                log.warning("%s has changed, but its flag wins", variable)

    async def _try(self, sources: Sources) -> bool:
        try:
            await self._change_to(await self._thread.run(self._load, sources))
        except (SettingsError, StateLost) as error:  # the loops find a lost state out too
            self._refuse(str(error))
        except Exception as error:
            self._warnings.bug("a change of settings met an unexpected error", error)
            self._refuse(f"unexpected {type(error).__name__}")
        else:
            if self._report.refused:
                log.info("the settings are sound again")
            self._report.refused, self._filed = "", sources.variables
        return not self._report.refused

    def _refuse(self, why: str) -> None:
        if why != self._report.refused:
            log.error("the change of settings is refused, and the old ones go on: %s", why)
        self._report.refused = why

    async def _change_to(self, wanted: Settings) -> None:
        changes.require_a_sink((sink.url for sink in self._settings.sinks), wanted)
        settings, need_restart = changes.without_restart(self._settings, wanted)
        if self._settings.refused and (moved := _PLACES.intersection(need_restart)):
            raise SettingsError(f"{min(moved)} is not the one that it started on; restart it")
        settings = fit_budget(settings)
        changed = changes.changed_variables(self._settings, settings)
        if changed or self._settings.refused:
            await self._put_in_force(settings)
            log.info("settings changed: %s", ", ".join(changed))
            self._report.changes += 1
            self._report.changed_ns = time.time_ns()
        for warning in settings.warnings:
            if warning not in self._warned:
                log.warning("%s", warning)
        self._warned = set(settings.warnings)
        for name in need_restart:
            if name not in self._report.need_restart:
                log.warning("%s has changed, but that needs a restart to take effect", name)
        self._report.need_restart = need_restart

    async def _put_in_force(self, settings: Settings) -> None:
        before = {each.settings.name: each for each in self._sinks}
        # Sinks and their forwarders read labels and much else once, when they are made.
        has_other_keys = self._settings.exported != settings.exported
        are_outdated = has_other_keys or changes.differences(self._settings, settings)
        sinks: list[OpenedSink] = []
        environment.export(settings.exported)
        try:
            for chosen in settings.sinks:
                old = before.get(chosen.name)
                if self._settings.refused:  # this is the start that it was waiting for
                    sinks.append(await open_sink(chosen, settings))
                elif not (old and changes.is_same_sink(old.settings, chosen)):
                    sinks.append(await open_sink(chosen, settings, must_work=True))
                elif are_outdated:  # one that was invalid all along is no fault of this change
                    sinks.append(await open_sink(chosen, settings, must_work=not old.problem))
                else:
                    sinks.append(old)
            self._adopt(settings, sinks)
        except BaseException:
            environment.export(self._settings.exported)
            await close_sinks(each for each in sinks if each not in self._sinks)
            raise
        self._settings, self._sinks = settings, sinks
