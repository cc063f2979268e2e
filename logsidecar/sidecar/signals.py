"""Signals, and the deadline for exiting. Both have a thread, as the event loop may be busy."""

import asyncio
import math
import signal
import threading
import time
from collections.abc import Callable

from logsidecar.command import FORWARDED_SIGNALS, Command
from logsidecar.settings import Settings
from logsidecar.settings.model import PREFIX

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# `timeout` and some shells deliver one interrupt twice.
_SAME_INTERRUPT_S = 0.3
_EXIT_TAKES_S = 0.15
_MAX_FOR_CLOSING_S = 1


class Shutdown:
    """When to stop tailing, and by when to be gone. Create it on the running loop."""

    def __init__(self, settings: Settings, out_of_time: Callable[[], None]) -> None:
        self._linger_s, self._drain_s = settings.linger, settings.drain_timeout
        has_timeout = any(each.variable == f"{PREFIX}DRAIN_TIMEOUT" for each in settings.given)
        self._until_killed = settings.drain_until_killed and not has_timeout
        self._out_of_time = out_of_time
        self._loop = asyncio.get_running_loop()
        self._signalled_at: float | None = None
        self.command: Command | None = None  # while set, signals are the command's
        self.got_sigterm = False  # so SIGKILL may follow at any time
        self.is_near = asyncio.Event()  # also while the command has yet to act on SIGTERM
        self.asked = asyncio.Event()
        self.linger_until = 0.0
        self.drain_until = math.inf
        threading.Thread(target=self._receive, name="signals", daemon=True).start()

    def _receive(self) -> None:
        while True:
            number = signal.sigwait(FORWARDED_SIGNALS)
            if number == signal.SIGTERM:
                self._expect_sigkill()
            if self.command:
                self._loop.call_soon_threadsafe(self.command.send_signal, number)
            elif number in _STOP_SIGNALS:
                self._on_stop_signal(number)

    def _expect_sigkill(self) -> None:
        self.got_sigterm = True
        # A container is not told its grace period, nor how much of it the others have used.
        if self._until_killed:
            self._drain_s = math.inf
        self._loop.call_soon_threadsafe(self.is_near.set)

    def _on_stop_signal(self, number: int) -> None:
        now = time.monotonic()
        if self._signalled_at is None:
            self._signalled_at = now
            self.ask(linger=number == signal.SIGTERM)
        elif now - self._signalled_at > _SAME_INTERRUPT_S:
            self.ask(linger=False, drain_s=0 if number == signal.SIGINT else None)

    def ask(self, *, linger: bool = False, drain_s: float | None = None) -> None:
        """From any thread. Asking again can only bring the end nearer."""
        linger_s = self._linger_s if linger and not self.asked.is_set() else 0
        drain_s = self._drain_s if drain_s is None else drain_s
        self.linger_until = time.monotonic() + linger_s
        closing_s = min(drain_s / 4, _MAX_FOR_CLOSING_S)
        self.drain_until = min(self.drain_until, self.linger_until + drain_s - closing_s)
        hard_s = max(drain_s - min(_EXIT_TAKES_S, closing_s / 2), 0) or _MAX_FOR_CLOSING_S
        if hard_s < math.inf:
            timer = threading.Timer(linger_s + hard_s, self._out_of_time)
            timer.daemon = True
            timer.start()
        self._loop.call_soon_threadsafe(self._tell_the_loop)

    def _tell_the_loop(self) -> None:
        # The command may have started since the signal came, and so have missed it.
        if self.command and not self.asked.is_set():
            self.command.send_signal(signal.SIGTERM)
        self.is_near.set()
        self.asked.set()
