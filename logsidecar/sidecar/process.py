"""The life of `logsidecar run`, from its first message to its exit status."""

import asyncio
import contextlib
import logging
import os
import signal
import sqlite3
import sys
import time
from typing import NoReturn

from logsidecar import garbage
from logsidecar.account import Report, SettingsReport
from logsidecar.command import Command
from logsidecar.concurrency import wait_until_set
from logsidecar.exits import BAD_SETTINGS, FAILURE, SUCCESS, UNDELIVERED
from logsidecar.messages import QueuedHandler
from logsidecar.rotation import ray_pipes
from logsidecar.rotation.memory import fit_budget
from logsidecar.settings import Settings, SettingsError
from logsidecar.sidecar import advice
from logsidecar.sidecar.loops import Loops
from logsidecar.sidecar.progress_bar import progress_bar
from logsidecar.sidecar.reloading import Load, Reloader
from logsidecar.sidecar.screen import Echo, Screen
from logsidecar.sidecar.signals import Shutdown, hold_signals
from logsidecar.sidecar.sinks import OpenedSink, close_sinks, open_sink
from logsidecar.sidecar.termination_log import TerminationLog
from logsidecar.streams import NewerFormat, StateLost, Store, files
from logsidecar.streams.state.lock import AlreadyRunning, is_taken
from logsidecar.streams.tailing.selection import OwnOutput

log = logging.getLogger(__name__)

_POLL_S = 0.2
_LAST_WORDS_S = 0.1
# Also lets an `rm -r` finish before the state directory is made again.
_AFTER_STATE_LOSS_S = 1
_M_ARENA_MAX = -8
# The kubelet may send SIGKILL 2 s after SIGTERM.
_TELL_EVERY_S = 1


def run(settings: Settings, load: Load, command: Command | None, echo: Echo) -> NoReturn:
    hold_signals(command)
    # A cut's thread needs the interpreter between its system calls, while the writer runs on.
    sys.setswitchinterval(0.0005)
    # glibc would give each thread a heap of its own, and keep a segment's buffers in every one.
    if mallopt := getattr(files.LIBC, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)

    async def main() -> NoReturn:
        garbage.keep_collecting()
        await _Process(fit_budget(settings), load, command, echo).live()

    asyncio.new_event_loop().run_until_complete(main())


class _Process:
    def __init__(self, settings: Settings, load: Load, command: Command | None, echo: Echo) -> None:
        self._settings, self._load = settings, load
        self._changes = SettingsReport(refused=settings.refused)
        self._reloading: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._messages = QueuedHandler().install()
        self._termination_log = TerminationLog(settings.termination_log)
        self._told: list[str] = []
        self._shutdown = Shutdown(settings, self._out_of_time)
        self._command = command
        self._screen = Screen(command, echo) if command else None
        self._command_ended: asyncio.Task[int] | None = None
        self._sinks: list[OpenedSink] = []
        self._outputs: set[str] = set()  # a former sink's file must not be tailed either
        self._loops: Loops | None = None

    async def live(self) -> NoReturn:
        telling = asyncio.create_task(self._keep_telling())
        try:
            for warning in self._settings.warnings:
                log.warning("%s", warning)
            opening = (open_sink(each, self._settings) for each in self._settings.sinks)
            self._take_sinks(sinks := await asyncio.gather(*opening))
            await self._listen()
            if self._settings.settings_from:
                reloader = Reloader(self._settings, sinks, self._load, self._adopt, self._changes)
                self._reloading = asyncio.create_task(reloader.run())
            undelivered = await self._follow()
            status, last_words = UNDELIVERED if undelivered else SUCCESS, undelivered
        except SettingsError as error:
            status, last_words = BAD_SETTINGS, [str(error)]
        except AlreadyRunning as error:
            instead = f"; or {advice.USE_SEND}" if self._settings.once else ""
            status, last_words = FAILURE, [f"{error}{instead}"]
        except (NewerFormat, OSError, sqlite3.Error) as error:
            status, last_words = FAILURE, [str(error)]
        except Exception as error:
            log.exception("this is a bug in logsidecar; nothing that was written is lost")
            status, last_words = FAILURE, [repr(error)]
        telling.cancel()
        self._stop_reloading()
        await self._see_the_command_out()
        self._tell_the_outcome(status, last_words)
        if self._command and status == FAILURE:
            log.warning("the command runs regardless; its output is in %s", self._settings.dir)
            self._start_command(has_sinks=False)
        if self._command_ended and not self._command_ended.done():
            await self._command_ended
            await self._see_the_command_out()
        await close_sinks(self._sinks)
        self._exit(status)

    async def _see_the_command_out(self) -> None:
        """If it has ended. How it did is told after its last words."""
        if self._command and self._screen and self._command_ended and self._command_ended.done():
            await self._screen.finish()
            self._command.tell_if_killed()

    def _take_sinks(self, sinks: list[OpenedSink]) -> None:
        self._outputs.update(self._own_files())
        self._sinks = self._as_delivered(sinks)

    def _as_delivered(self, sinks: list[OpenedSink]) -> list[OpenedSink]:
        return self._screen.narrow(sinks) if self._screen else sinks

    def _own_files(self) -> list[str]:
        return [*self._outputs, *filter(None, (each.sink.output_path for each in self._sinks))]

    def _adopt(self, settings: Settings, sinks: list[OpenedSink]) -> None:
        if self._loops:
            self._loops.change_settings(settings, self._as_delivered(sinks))
        else:
            kept = [each.sink for each in sinks]
            former = [each for each in self._sinks if each.sink not in kept]
            self._closing = asyncio.create_task(close_sinks(former))
        self._settings = settings
        self._shutdown.change_settings(settings)
        self._take_sinks(sinks)

    def _stop_reloading(self) -> None:
        if self._reloading:
            self._reloading.cancel()

    async def _keep_telling(self) -> None:
        await self._shutdown.is_near.wait()
        while True:
            self._tell_what_is_undelivered()
            await asyncio.sleep(_TELL_EVERY_S)

    def _tell_what_is_undelivered(self) -> None:
        """Before the end, as SIGKILL leaves no time for last words."""
        lines = [f"{self._settings.dir} has not been read yet"]
        if self._loops:
            lines = self._loops.undelivered(is_final=False)
        self._termination_log.replace([f"ended while draining: {line}" for line in lines])
        if self._shutdown.got_sigterm and lines != self._told:
            for line in lines or ["no sink lacks anything"]:
                log.info("draining: %s", line)
        self._told = lines

    def _tell_the_outcome(self, status: int, last_words: list[str]) -> None:
        self._termination_log.replace(last_words)
        for line in last_words:
            log.log(logging.WARNING if status == UNDELIVERED else logging.ERROR, "%s", line)
        if status == SUCCESS and self._shutdown.got_sigterm:
            log.info("drained: no sink lacks anything")

    async def _listen(self) -> None:
        if not (address := self._settings.listen):
            return
        from logsidecar import metrics

        def report() -> Report:
            found = self._loops.report() if self._loops else Report(self._settings.disk_bytes)
            found.settings = self._changes
            return found

        try:
            await metrics.serve(address, report, lambda: self._loops.stuck() if self._loops else [])
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            problem = f"LOGSIDECAR_LISTEN is '{address[0]}:{address[1]}': {reason}"
            if self._settings.when_sink_invalid == "exit":
                raise SettingsError(f"{problem}; expected a free port of this host") from None
            log.error("%s; going on without /metrics and /healthz", problem)

    async def _follow(self) -> list[str]:
        """Returns what is left undelivered."""
        settings, started_ns = self._settings, time.time_ns()
        if self._command:
            settings.dir.mkdir(parents=True, exist_ok=True)
        elif settings.once and not settings.dir.exists():
            problem = f"LOGSIDECAR_DIR is '{settings.dir}', which does not exist"
            raise SettingsError(f"{problem}; with --once, expected a directory")
        time_to_drain = asyncio.create_task(self._wait_for_the_end())
        all_is_new = False
        advice.warn_of_another_state(settings)
        if settings.once:  # otherwise the loops keep an eye on it
            await advice.warn_of_rays_rotation(settings)
        while True:
            waited = not settings.dir.exists()
            if waited and not await self._wait_for_directory(time_to_drain):
                return []
            if not (store := await self._open_store_in_turn(started_ns if waited else 0)):
                return []
            if self._screen and not all_is_new:
                self._screen.pass_over_leftovers(store)
            try:
                return await self._work(store, time_to_drain, all_is_new=all_is_new or waited)
            except StateLost as error:
                log.warning("%s; starting anew, so sinks may get repeats", error)
                all_is_new = True
            del store
            await asyncio.wait([time_to_drain], timeout=_AFTER_STATE_LOSS_S)
            garbage.collect_everything()

    async def _wait_for_directory(self, time_to_drain: asyncio.Task[None]) -> bool:
        log.info("waiting for %s to appear, to start watching it", self._settings.dir)
        while not (self._settings.dir.exists() or time_to_drain.done()):
            await asyncio.wait([time_to_drain], timeout=_POLL_S)
        return self._settings.dir.exists()

    async def _open_store_in_turn(self, waiting_since_ns: int) -> Store | None:
        """A command does not wait for another sidecar. None if it ends before that one does."""
        while True:
            try:
                return self._open_store(waiting_since_ns)
            except AlreadyRunning as error:
                if not self._command:
                    raise
                if not self._command_ended:
                    advice.tell_of_the_wait(self._settings, error)
                    self._start_command(has_sinks=False)
            assert self._command_ended
            while is_taken(self._settings) and not self._command_ended.done():
                await asyncio.wait([self._command_ended], timeout=_POLL_S)
            if self._command_ended.done():
                with contextlib.suppress(AlreadyRunning):
                    if not is_taken(self._settings):
                        return self._open_store(waiting_since_ns)
                return None

    def _open_store(self, waiting_since_ns: int) -> Store:
        own_output, state_dir = OwnOutput(self._own_files), self._settings.state_dir
        try:
            return Store(self._settings, own_output, waiting_since_ns)
        except NewerFormat as error:
            problem = f"{state_dir} was written by a newer logsidecar ({error})"
            raise NewerFormat(f"{problem}; upgrade, or set another LOGSIDECAR_STATE_DIR") from None
        except (OSError, sqlite3.Error) as error:
            fix = f"DIR must be readable, and LOGSIDECAR_STATE_DIR ({state_dir}) writable"
            raise OSError(f"cannot start as uid {os.geteuid()}: {error}. {fix}") from None

    async def _work(
        self, store: Store, time_to_drain: asyncio.Task[None], *, all_is_new: bool
    ) -> list[str]:
        sound = False
        try:
            self._loops = loops = Loops(store, self._sinks, self._changes)
            try:
                async with loops.running(all_is_new=all_is_new):
                    garbage.pass_over_what_exists()
                    self._start_command()
                    if self._command or not self._settings.once:
                        await asyncio.shield(time_to_drain)
                    self._stop_reloading()
                    with progress_bar(self._settings, self._messages) as show:
                        tell = self._tell_what_is_undelivered
                        await loops.drain(lambda: self._shutdown.drain_until, show, tell)
            except StateLost:
                for line in loops.undelivered():
                    log.warning("%s, which may be gone with the state", line)
                raise
            with contextlib.suppress(StateLost):
                store.keep_alive()  # the last chance for state that a full disk kept in memory
                sound = True
            return loops.undelivered()
        finally:
            self._loops = None
            store.close(save=sound)

    def _start_command(self, *, has_sinks: bool = True) -> None:
        if self._command and self._screen and not self._command_ended:
            advice.tell(ray_pipes.of_this_environment())
            self._command.start()
            self._screen.start(self._settings, has_sinks=has_sinks)
            self._shutdown.command = self._command
            self._command_ended = asyncio.create_task(self._wait_for_command(self._command))
            if self._shutdown.asked.is_set():
                self._command.send_signal(signal.SIGTERM)

    async def _wait_for_command(self, command: Command) -> int:
        status = await command.wait()
        self._shutdown.command = None
        self._shutdown.ask()
        return status

    async def _wait_for_the_end(self) -> None:
        shutdown, done_file = self._shutdown, self._settings.done_file
        while not shutdown.asked.is_set():
            if done_file and os.path.exists(done_file) and not self._command:
                log.info("%s exists, so the work is done", done_file)
                shutdown.ask()
            await wait_until_set(shutdown.asked, _POLL_S if done_file else None)
        if self._command_ended:
            await self._command_ended
        while time.monotonic() < shutdown.linger_until:
            is_done = done_file and os.path.exists(done_file)
            if is_done or not (self._loops and self._loops.rotator.finished.any_writer()):
                shutdown.ask()
            else:
                await asyncio.sleep(min(_POLL_S, shutdown.linger_until - time.monotonic()))

    def _out_of_time(self) -> None:
        """The loops are stuck, perhaps on a dead disk. To them this exit is one more crash."""
        if self._command_ended and not self._command_ended.done():
            return
        if self._command:
            self._command.tell_if_killed()
        stuck = "out of time while stopping; what is undelivered stays on the volume"
        self._tell_the_outcome(UNDELIVERED, [stuck, *self._told])
        self._exit(UNDELIVERED)

    def _exit(self, status: int) -> NoReturn:
        for output in (self._termination_log, self._messages):
            left_s = self._shutdown.drain_until - time.monotonic()
            output.wait_until_written(min(max(left_s, _LAST_WORDS_S), 1))
        # A sink's thread may be blocked for good, and a normal exit would wait for it.
        os._exit(self._command_ended.result() if self._command_ended else status)
