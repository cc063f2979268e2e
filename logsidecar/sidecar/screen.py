"""What stdout shows under `run -- COMMAND`: that command's output, and no other run's."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial

from logsidecar.command import Command
from logsidecar.concurrency import Threads
from logsidecar.delivery.enrolment import enrol
from logsidecar.names import DEATHS_FILE
from logsidecar.settings import Settings, SinkSettings
from logsidecar.sidecar.sinks import OpenedSink
from logsidecar.streams import Store
from logsidecar.units import format_size

log = logging.getLogger(__name__)

_FILES_REMEMBERED = 1000

# Prints these files until the event is set, as the sink would or else as they are written.
Echo = Callable[[Settings, SinkSettings | None, list[str], threading.Event], None]


class Screen:
    """The stdout sink shows it, unless the sidecar lacks the directory or a user is typing."""

    def __init__(self, command: Command, echo: Echo) -> None:
        self._command, self._echo = command, echo
        self._is_a_commands = lru_cache(_FILES_REMEMBERED)(command.is_any_commands)
        self._ended = threading.Event()
        self._echoing: asyncio.Future[None] | None = None

    def narrow(self, sinks: Iterable[OpenedSink]) -> list[OpenedSink]:
        return [self._as_screen(e) if e.settings.scheme == "stdout" else e for e in sinks]

    def _as_screen(self, stdout: OpenedSink) -> OpenedSink:
        """A command's output is not held for a batch, unless BATCH_WAIT says so."""
        limits = stdout.sink.limits
        stdout.sink.limits = limits._replace(batch_wait_s=limits.batch_wait_s or 0)
        return stdout.without(partial(self._is_shown_elsewhere, stdout.settings))

    def _is_shown_elsewhere(self, sink: SinkSettings, file: str) -> bool:
        if file in self._command.files:
            return self._echoing is not None
        if not _shows_only_its_own(sink):
            return False
        if file == DEATHS_FILE:  # it is one stream for all runs, and each tells of its own end
            return self._echoing is not None or self._command.has_had_company()
        return self._is_a_commands(file)

    def pass_over_leftovers(self, store: Store) -> None:
        """What an earlier run did not get to print, perhaps because `head` had had enough."""
        catalog = store.catalog
        for sink in filter(_shows_only_its_own, store.settings.sinks):
            if sink.name not in catalog.new_sinks and (lag := catalog.lag_bytes(sink.name)):
                catalog.sink_document(sink.name)["in_flight"] = None
                catalog.new_sinks.add(sink.name)
                from_now = replace(sink, options=replace(sink.options, start="now"))
                enrol(store, from_now, all_is_new=False)
                if not self._command.files:  # else it takes over, and has missed nothing
                    message = "not showing %s from before this command; `logsidecar logs` does"
                    log.info(message, format_size(lag))

    def start(self, settings: Settings, *, has_sinks: bool) -> None:
        """Right after the command. It `has_sinks` only if the sidecar has the directory."""
        stdout = next((sink for sink in settings.sinks if sink.scheme == "stdout"), None)
        options = f"{stdout.variable()}__" if stdout else None
        has_options = options and any(each.variable.startswith(options) for each in settings.given)
        if stdout and stdout.problem:  # it may lack its redaction
            return
        if self._command.shares_terminal and os.isatty(1) and not has_options:
            stdout = None
        elif has_sinks or not stdout:
            return
        arguments = settings, stdout, self._command.files, self._ended
        self._echoing = asyncio.wrap_future(Threads(1, "echo").submit(self._echo, *arguments))

    async def finish(self) -> None:
        self._ended.set()
        if self._echoing:
            try:
                await self._echoing
            except Exception:  # the command's status must still come back
                log.exception("cannot show the command's output, which is a bug in logsidecar")


def _shows_only_its_own(sink: SinkSettings) -> bool:
    """The stdout of a container's first process is its log, where nothing may be left out."""
    return sink.scheme == "stdout" and sink.options.start in (None, "now") and os.getpid() != 1
