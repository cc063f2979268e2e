"""The child of `logsidecar run -- COMMAND`."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from logsidecar import direct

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


class Command:
    """Runs in a session of its own, so that a terminal neither stops it nor signals it directly.

    Use it from the main thread. `wait` owns SIGCHLD while it runs.
    """

    def __init__(self, argv: Sequence[str], directory: Path) -> None:
        self._argv = list(argv)
        self._directory = directory
        self._child: subprocess.Popen[bytes] | None = None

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
        argv = [*launcher, name[: direct.MAX_NAME_BYTES] or "command", *self._argv]
        # Not posix_spawn, which cannot start a session on conda's Python.
        self._child = subprocess.Popen(argv, start_new_session=True, close_fds=False)

    def send_signal(self, number: int) -> None:
        """Does nothing before the start, or after the end, when the pid may be another's."""
        if self._child and self._child.returncode is None:
            send = os.killpg if number in _KEYBOARD_SIGNALS else os.kill
            with suppress(ProcessLookupError, PermissionError):
                send(self._child.pid, number)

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
        return child.returncode if child.returncode >= 0 else 128 - child.returncode
