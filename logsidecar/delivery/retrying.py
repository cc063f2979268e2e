"""Pauses between attempts, and tells the user when a sink fails and when it is back."""

import asyncio
import contextlib
import random
import time
from collections.abc import Iterator

from logsidecar import garbage
from logsidecar.account import SinkTotals
from logsidecar.concurrency import wait_until_set
from logsidecar.delivery.sink import LastingOutage, Outage, Rejected
from logsidecar.messages import Warnings, one_line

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
        self._left_garbage = False
        totals.failing = False

    def hurry(self) -> None:
        self._draining.set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around each call of a sink. It tells of a stall, and makes an outage of a bug.

        A pipe that nobody reads gives no error, and a hung server none for a long time.
        """
        if self._left_garbage:
            self._left_garbage = not garbage.collect()
        message = f"sink {self._name} has not finished taking a batch in {_STALLED_AFTER_S}s"
        later = asyncio.get_running_loop().call_later
        timer = later(_STALLED_AFTER_S, self._warnings.warn, "stalled", message)
        try:
            yield
        except Rejected:
            raise
        except Outage:
            self._left_garbage = True
            raise
        except Exception as error:
            self._left_garbage = True
            raise self.outage_for_bug(error) from None
        finally:
            timer.cancel()

    def outage_for_bug(self, error: Exception) -> Outage:
        self._warnings.bug(f"sink {self._name} met an unexpected error", error)
        return Outage(f"unexpected {type(error).__name__}")

    def succeeded(self) -> None:
        self._pause_s = _FIRST_PAUSE_S
        if self._totals.failing:
            self._totals.failing = False
            self._warnings.tell_of_recovery("failing", f"sink {self._name} works again")

    def note(self, outage: Outage) -> None:
        self._totals.failing, self._totals.last_error_ns = True, time.time_ns()
        self._totals.last_error = one_line(str(outage))[:_MAX_REASON_CHARACTERS]

    async def failed(self, outage: Outage) -> None:
        """Returns when it is time to try again. In a drain, raises a LastingOutage again."""
        self.note(outage)
        self._totals.failures += 1
        message = f"sink {self._name} is failing: {self._totals.last_error}; it is tried again"
        self._warnings.warn("failing", message)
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
        else:
            await wait_until_set(self._draining, share * longest_s)
