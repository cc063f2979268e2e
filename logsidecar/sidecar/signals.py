"""Signals, and the deadline for exiting. Both have a thread, as the event loop may be busy."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable

from logsidecar.command import FORWARDED_SIGNALS, Command

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# `timeout` and some shells deliver one interrupt twice.
_SAME_INTERRUPT_S = 0.3
_EXIT_TAKES_S = 0.15
_MAX_FOR_CLOSING_S = 1


class Shutdown:
    """When to stop tailing, and by when to be gone. Create it on the running loop."""

    def __init__(self, linger_s: float, drain_s: float, out_of_time: Callable[[], None]) -> None:
        self._linger_s, self._drain_s = linger_s, drain_s
        self._out_of_time = out_of_time
        self._loop = asyncio.get_running_loop()
        self._signalled_at: float | None = None
        self.command: Command | None = None  # while set, signals are the command's
        self.asked = asyncio.Event()
        self.linger_until = 0.0
        self.drain_until = float("inf")
        threading.Thread(target=self._receive, name="signals", daemon=True).start()

    def _receive(self) -> None:
        while True:
            number = signal.sigwait(FORWARDED_SIGNALS)
            if self.command:
                self._loop.call_soon_threadsafe(self.command.send_signal, number)
            elif number in _STOP_SIGNALS:
                self._on_stop_signal(number)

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
        timer = threading.Timer(linger_s + hard_s, self._out_of_time)
        timer.daemon = True
        timer.start()
        self._loop.call_soon_threadsafe(self.asked.set)
