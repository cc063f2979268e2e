"""The child of `logsidecar run -- COMMAND`."""

import asyncio
import logging
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from logsidecar import direct
from logsidecar.command_input import open_terminal, warn_of_piped_input
from logsidecar.deaths import exits
from logsidecar.globs import without_backup_number
from logsidecar.settings import environment

log = logging.getLogger(__name__)

_UNDER_NOHUP = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
# A terminal sends these to a whole job, and a shell script relies on that to stop.
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
FORWARDED_SIGNALS = (
    *_KEYBOARD_SIGNALS,
    *(() if _UNDER_NOHUP else (signal.SIGHUP,)),
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGWINCH,
)
TERMINAL_SIGNALS = (*_KEYBOARD_SIGNALS, signal.SIGWINCH)
_TO_THE_GROUP = (*_KEYBOARD_SIGNALS, signal.SIGSTOP, signal.SIGCONT)
_CONTINUE_AT_EOF = 'read line; kill -s CONT -- "-$0"'
_STARTING_S = 60  # for which a command may be in the register and have no files yet


class Command:
    """Runs in a session of its own, so that a terminal neither stops it nor signals it directly.

    An interactive one is instead part of the sidecar's job, if that has a terminal.
    Use it from the main thread. `wait` owns SIGCHLD while it runs.
    """

    def __init__(
        self, argv: Sequence[str], directory: Path, *, interactive: bool, merges: bool
    ) -> None:
        self.files: list[str] = []  # their names, once it has started
        self._terminal = open_terminal() if interactive else None
        self.shares_terminal = bool(self._terminal)
        self._interactive, self._merges = interactive, merges
        self._made_ns = time.time_ns()
        self._register = exits.register(directory)
        self._argv = list(argv)
        self._directory = directory
        self._child: subprocess.Popen[bytes] | None = None
        self._stem, self._was_asked_to_stop = "", False

    def start(self) -> None:
        """A command that cannot start says why on stderr, and `wait` gives 127, 126 or 1."""
        with suppress(OSError):  # the child tries again, and reports it
            self._directory.mkdir(parents=True, exist_ok=True)
        if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # the status would be thrown away
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        name = re.sub(r"[^\w.+-]", "_", Path(self._argv[0]).name, flags=re.ASCII).lstrip(".")
        # The files are named by the child's pid, so the child opens them. It is a new interpreter
        # because a fork of this one could inherit a lock that another thread holds.
        launcher = [sys.executable, "-P", "-S", direct.__file__, str(self._directory)]
        name = name[: direct.MAX_NAME_BYTES] or "command"
        options = "i" * self._interactive + "m" * self._merges
        argv = [*launcher, name, str(self._register), options, *self._argv]
        self._prune_register()
        # Not posix_spawn, which cannot start a session on conda's Python.
        is_apart, env = not self.shares_terminal, environment.as_started()
        self._child = subprocess.Popen(argv, env=env, start_new_session=is_apart, close_fds=False)
        self._stem = stem = direct.file_stem(name, self._child.pid)
        self.files = [f"{stem}.out", *([] if self._merges else [f"{stem}.err"])]
        if not self._interactive:
            warn_of_piped_input()

    def is_any_commands(self, file: str) -> bool:
        """Whether a `run -- COMMAND` in this directory wrote it."""
        stem, extension = os.path.splitext(without_backup_number(file))
        return extension in (".out", ".err") and os.path.lexists(self._register / stem)

    def has_had_company(self) -> bool:
        """Whether another command in this directory has begun or ended since this one was made."""
        with suppress(OSError):
            others = (each for each in self._register.glob("[!.]*") if each.name != self._stem)
            return any(each.lstat().st_mtime_ns >= self._made_ns for each in others)
        return False

    def _prune_register(self) -> None:
        with suppress(OSError):
            for entry in self._register.iterdir():
                files = (self._directory / f"{entry.name}.{each}" for each in ("out", "err"))
                is_old = time.time() - entry.lstat().st_mtime > _STARTING_S
                if is_old and not any(map(os.path.lexists, files)):
                    entry.unlink()

    def tell_if_killed(self) -> None:
        """Its status alone looks like any other failure."""
        if self._child and (number := -(self._child.returncode or 0)) > 0:
            names = {each.value: each.name for each in signal.Signals}
            why = signal.strsignal(number)
            if number == signal.SIGKILL:
                why = "by a user or a scheduler, or by the kernel for lack of memory"
            name = names.get(number, f"signal {number}")
            log.error("%s was killed by %s (%s)", Path(self._argv[0]).name, name, why)

    def send_signal(self, number: int) -> None:
        """Does nothing before the start, or after the end, when the pid may be another's."""
        if self._child and self._child.returncode is None:
            self._was_asked_to_stop |= number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            send = os.killpg if number in _TO_THE_GROUP and not self.shares_terminal else os.kill
            with suppress(ProcessLookupError, PermissionError):
                send(self._child.pid, number)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """A helper continues it if the sidecar is killed meanwhile, as no shell knows of it."""
        assert self._child, "start() comes first"
        argv = ["/bin/sh", "-c", _CONTINUE_AT_EOF, str(self._child.pid)]
        with ExitStack() as held:
            with suppress(OSError):
                helper = subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True)
                held.callback(held.enter_context(helper).kill)
            self.send_signal(signal.SIGSTOP)
            held.callback(self.send_signal, signal.SIGCONT)
            yield

    async def wait(self) -> int:
        """The exit status, or 128 plus the signal that killed it. Orphans are not waited for."""
        loop = asyncio.get_running_loop()
        child_changed = asyncio.Event()
        loop.add_signal_handler(signal.SIGCHLD, child_changed.set)
        try:
            while (status := self._reap()) is None:
                await child_changed.wait()
                child_changed.clear()
            return status
        finally:
            loop.remove_signal_handler(signal.SIGCHLD)

    def _reap(self) -> int | None:
        child = self._child
        assert child, "start() comes first"
        # A container's first process inherits every orphan, and each would stay a zombie.
        wanted = -1 if os.getpid() == 1 else child.pid
        while child.returncode is None:
            pid, wait_status = os.waitpid(wanted, os.WNOHANG)
            if pid == 0:
                return None
            if pid == child.pid:
                child.returncode = os.waitstatus_to_exitcode(wait_status)
                if self._terminal and child.returncode < 0:
                    self._terminal.restore()
                # A terminal that it shares sends Ctrl-C past the sidecar.
                was_asked = self._was_asked_to_stop or self.shares_terminal
                with suppress(OSError):  # `why` then has only its output to go by
                    exits.note_exit(
                        self._directory, self._stem, child.returncode, was_asked=was_asked
                    )
        return child.returncode if child.returncode >= 0 else 128 - child.returncode
