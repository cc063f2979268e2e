"""Signals, and the deadline for exiting. Both have a thread, as the event loop may be busy."""

import asyncio
import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable

from logsidecar.command import FORWARDED_SIGNALS, TERMINAL_SIGNALS, Command
from logsidecar.settings import Settings

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# `timeout` and some shells deliver one interrupt twice.
_SAME_INTERRUPT_S = 0.3
_EXIT_TAKES_S = 0.15
_MAX_FOR_CLOSING_S = 1
_SI_KERNEL = 0x80


def hold_signals(command: Command | None) -> None:
    """For `Shutdown` to take. Call it before there is any other thread."""
    signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED_SIGNALS)
    if command and command.shares_terminal:  # which stops and continues the two together
        return
    for number in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    if command:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


def _next_signal() -> tuple[int, bool]:
    """With whether a terminal sent it. macOS cannot tell, and there it is taken to have."""
    held = signal.pthread_sigmask(signal.SIG_BLOCK, ()) & {*FORWARDED_SIGNALS, signal.SIGTSTP}
    if not hasattr(signal, "sigwaitinfo"):
        return (number := signal.sigwait(held)), number in TERMINAL_SIGNALS
    sent = signal.sigwaitinfo(held)
    return sent.si_signo, sent.si_signo in TERMINAL_SIGNALS and sent.si_code == _SI_KERNEL


def _suspend(command: Command | None) -> None:
    """Returns once this process is continued, or at once if no shell could continue it.

    The kernel drops a SIGTSTP in that case, and so also for the command in its own session.
    """
    with command.stopped() if command else contextlib.nullcontext():
        signal.pthread_kill(threading.get_ident(), signal.SIGTSTP)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


class Shutdown:
    """When to stop tailing, and by when to be gone. Create it on the running loop."""

    def __init__(self, settings: Settings, out_of_time: Callable[[], None]) -> None:
        self.change_settings(settings)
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

    def change_settings(self, settings: Settings) -> None:
        self._linger_s, self._drain_s = settings.linger, settings.drain_timeout
        self._until_killed = settings.drain_until_killed and not settings.is_given("DRAIN_TIMEOUT")

    def _receive(self) -> None:
        while True:
            (number, is_typed), command = _next_signal(), self.command
            if number == signal.SIGTERM:
                self._expect_sigkill()
            if number == signal.SIGTSTP:
                _suspend(command)
            elif command:
                if not (is_typed and command.shares_terminal):  # else it has its own copy
                    self._loop.call_soon_threadsafe(command.send_signal, number)
            elif number in _STOP_SIGNALS:
                self._on_stop_signal(number)

    def _expect_sigkill(self) -> None:
        self.got_sigterm = True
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
        if drain_s is None:
            # A container is not told its grace period, nor how much of it the others have used.
            drain_s = math.inf if self._until_killed and self.got_sigterm else self._drain_s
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
