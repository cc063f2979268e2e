"""Pauses between attempts, and tells the user when a sink fails and when it is back."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Iterator

from logsidecar.account import SinkTotals
from logsidecar.delivery.sink import LastingOutage, Outage
from logsidecar.messages import Warnings, one_line

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 10
_LONGEST_PAUSE_DRAINING_S = 1
_LONGEST_RETRY_AFTER_S = 600
_STALLED_AFTER_S = 10
_MAX_REASON_CHARACTERS = 500


class Backoff:
    def __init__(self, name: str, totals: SinkTotals) -> None:
        self._name = name
        self._totals = totals
        self._warnings = Warnings(__name__)
        self._pause_s = _FIRST_PAUSE_S
        self._draining = asyncio.Event()
        totals.failing = False

    def hurry(self) -> None:
        self._draining.set()

    @contextlib.contextmanager
    def watching_for_a_stall(self) -> Iterator[None]:
        """A pipe that nobody reads gives no error, and a hung server none for a long time."""
        message = f"sink {self._name} has not finished taking a batch in {_STALLED_AFTER_S}s"
        timer = asyncio.get_running_loop().call_later(
            _STALLED_AFTER_S, self._warnings.warn, "stalled", message
        )
        try:
            yield
        finally:
            timer.cancel()

    def succeeded(self) -> None:
        self._pause_s = _FIRST_PAUSE_S
        if self._totals.failing:
            self._totals.failing = False
            self._warnings.tell_of_recovery("failing", f"sink {self._name} works again")

    async def failed(self, outage: Outage) -> None:
        """Returns when it is time to try again. In a drain, raises an outage that is hopeless."""
        totals = self._totals
        totals.failures, totals.failing = totals.failures + 1, True
        totals.last_error = one_line(str(outage))[:_MAX_REASON_CHARACTERS]
        totals.last_error_ns = time.time_ns()
        self._warnings.warn(
            "failing", f"sink {self._name} is failing: {totals.last_error}; it is tried again"
        )
        if isinstance(outage, LastingOutage) and self._draining.is_set():
            raise outage
        not_before = time.monotonic() + min(outage.retry_after_s or 0, _LONGEST_RETRY_AFTER_S)
        await self.pause()
        await asyncio.sleep(not_before - time.monotonic())

    async def pause(self) -> None:
        # Jitter keeps a fleet from returning to a back end all at once.
        longest_s, self._pause_s = self._pause_s, min(2 * self._pause_s, _LONGEST_PAUSE_S)
        share = random.uniform(0.5, 1)
        if self._draining.is_set():
            await asyncio.sleep(share * min(longest_s, _LONGEST_PAUSE_DRAINING_S))
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(share * longest_s):
                await self._draining.wait()
