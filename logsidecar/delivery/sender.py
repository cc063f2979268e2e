"""Gets one batch through: splits it into requests, waits out outages, and runs the search."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

from logsidecar.delivery.doubts import Doubts
from logsidecar.delivery.progress import Progress
from logsidecar.delivery.retrying import Backoff
from logsidecar.delivery.search import Actions, Extend, Pause, Search, Send, Sent
from logsidecar.delivery.sink import (
    Batch,
    Outage,
    Receipt,
    Rejected,
    Request,
    Sink,
    Throttled,
    TimedOut,
    TooLarge,
    Unexplained,
)
from logsidecar.delivery.sizing import count_fitting
from logsidecar.units import KIB

# A back end that refuses everything as too large teaches no smaller limit than this.
_MIN_LEARNED_BYTES = 4 * KIB
# Records differ in size, and a request that turns out too large is encoded again.
_FILL = 0.9
# Slow, since each size that proves too large costs a refusal or a whole timeout.
_GROWTH = 17 / 16
_FAILURES_PER_HALVING = 2
# How often one record fails, with pauses, before its neighbours are tried.
_FAILURES_TO_DOUBT, _THROTTLED_TO_DOUBT = 6, 30
# No rate limit that works at all has a smaller burst.
_MIN_BURST_BYTES = 16 * KIB

# Gives the batch with newer records after it, though none of these streams. None if it is full.
More = Callable[[frozenset[str]], Batch | None]
_Sending = Callable[[Progress, range], Awaitable[Sent]]


class _KeepsFailing(Exception):
    def __init__(self, index: int) -> None:
        self.index = index


class Sender:
    def __init__(self, sink: Sink, backoff: Backoff) -> None:
        self._sink = sink
        self._backoff = backoff
        self._learned_bytes = sink.limits.request_bytes  # less, after a size has failed
        self._record_bytes = 1.0  # in the latest request
        self._latest: tuple[range, Request] | None = None  # until it is through
        self._accepted = self._failures = 0

    @property
    def _max_bytes(self) -> int:
        return min(self._learned_bytes, self._sink.limits.request_bytes)

    @property
    def activity(self) -> tuple[int, int]:
        """Changes whenever the back end takes anything, even a part of a request."""
        return self._accepted, self._latest[1].written if self._latest else 0

    async def deliver(
        self, progress: Progress, extend: More, got_through: Callable[[int], None]
    ) -> None:
        """`got_through` is told how many of the first records need never be sent again."""
        progress.extend(self._sink.prepare(progress.batch))
        if self._sink.raw:
            whole = range(len(progress.batch))
            while (reason := (await self._send(progress, whole)).rejection) is not None:
                await self._backoff.failed(Outage(reason))
            return
        doubts = Doubts(progress)

        async def carry_out(actions: Actions[None], send: _Sending) -> None:
            reply: Sent | bool | None = None
            with contextlib.suppress(StopIteration):
                while True:
                    action = actions.send(reply)
                    got_through(progress.through)
                    if isinstance(action, Send):
                        reply = await send(progress, action.part)
                    elif isinstance(action, Extend):
                        if (longer := extend(action.but_not_of)) is not None:
                            progress.extend(self._sink.prepare(longer))
                        reply = longer is None
                    else:
                        reply = await self._pause(action)

        while True:
            try:
                return await carry_out(Search(progress).run(), self._send)
            except _KeepsFailing as failing:
                with contextlib.suppress(Outage):  # of another kind, which the search will meet
                    await carry_out(doubts.examine(failing.index), self._send_once)

    async def _pause(self, pause: Pause) -> bool:
        if pause.reason is None:
            await self._backoff.pause()
            return False
        await self._backoff.failed(Outage(pause.reason))
        return await self._seems_up()

    async def _seems_up(self) -> bool:
        try:
            with self._backoff.watching():
                await self._sink.check(strictly=True)
        except (Outage, Rejected):
            return False
        return True

    async def _send(self, progress: Progress, part: range) -> Sent:
        """Waits out any outage. Raises _KeepsFailing if one record may be the cause."""
        failed_alone = 0
        while True:
            try:
                with self._backoff.watching():
                    return await self.attempt(progress, part)
            except Outage as outage:
                if doubt := self._doubt(outage):
                    index, patience = doubt
                    if (failed_alone := failed_alone + 1) > patience and await self._seems_up():
                        raise _KeepsFailing(index) from None
                await self._backoff.failed(outage)
                progress.extend(self._sink.prepare(progress.batch))

    def _doubt(self, outage: Outage) -> tuple[int, int] | None:
        """The one record that may have caused it, and how often it may before that is examined."""
        if self._latest is None or len(self._latest[0]) != 1:
            return None
        (index,), request = self._latest
        if isinstance(outage, Throttled) and request.size > _MIN_BURST_BYTES:
            return index, _THROTTLED_TO_DOUBT
        return (index, _FAILURES_TO_DOUBT) if isinstance(outage, Unexplained) else None

    async def _send_once(self, progress: Progress, part: range) -> Sent:
        try:
            with self._backoff.watching():
                return await self.attempt(progress, part)
        except (Throttled, Unexplained) as failure:
            return Sent(part.stop, str(failure))

    async def attempt(self, progress: Progress, part: range) -> Sent:
        """Sends until the back end takes a request or objects, or none is left. Raises Outage."""
        accepted, stop, errors = self._accepted, part.start, list[BaseException]()
        while accepted == self._accepted and not errors:
            if not (left := [part] if self._sink.raw else progress.left_in(part)):
                break
            at_once = 1 if self._failures else self._sink.limits.parallel_requests
            requests = list(islice(self._requests(progress.batch, left), at_once))
            stop = max(stop, requests[-1][0].stop)
            sends = (self._send_one(progress, *each) for each in requests)
            errors = [each for each in await asyncio.gather(*sends, return_exceptions=True) if each]
        progress.is_taking &= not errors
        doubt = progress.settle_blame()
        for error in errors:
            if not isinstance(error, Rejected):
                raise error
        if errors or doubt is not None:
            return Sent(stop, str(errors[0]) if errors else doubt)
        return Sent(left[0].start if (left := progress.left_in(part)) else part.stop, None)

    def _requests(self, batch: Batch, parts: list[range]) -> Iterator[tuple[range, Request]]:
        for part in parts:
            yield (first := self._request_from(batch, part))
            while part := part[len(first[0]) :]:
                yield (first := self._request_from(batch, part))

    def _request_from(self, batch: Batch, part: range) -> tuple[range, Request]:
        """Of as many of the part's first records as fit."""
        if self._latest and self._latest[1].written:
            begun, request = self._latest
            if begun.start == part.start and request.batch == batch.slice(begun.start, begun.stop):
                return self._latest
        self._latest = None
        while True:
            part = self._fitting(batch, part)
            request = self._sink.encode(batch.slice(part.start, part.stop))
            self._record_bytes = max(request.size / max(len(part), 1), 1)
            if request.size <= self._max_bytes or len(part) <= 1:
                self._latest = part, request
                return self._latest

    def _fitting(self, batch: Batch, part: range) -> range:
        if self._sink.raw or self._sink.splits_itself:
            return part
        count = max(int(_FILL * self._max_bytes / self._record_bytes), 1)
        part = part[: min(count, self._sink.limits.request_records)]
        runs = batch.slice(part.start, part.stop).records
        return part[: count_fitting(runs, self._sink.limits.batch_bytes)]

    async def _send_one(self, progress: Progress, part: range, request: Request) -> None:
        try:
            receipt = await self._sink.send(request)
        except TimedOut:
            self._halve(request)
            raise
        except (Throttled, Unexplained) as error:
            self._failures += 1
            if self._failures % _FAILURES_PER_HALVING == 0:
                self._halve(request, _MIN_BURST_BYTES if isinstance(error, Throttled) else 0)
            raise
        except TooLarge as error:
            if request.size <= _MIN_LEARNED_BYTES:
                raise
            if len(part) > 1:
                return self._halve(request, _MIN_LEARNED_BYTES)
            receipt = Receipt({0: f"{error}: {request.size} bytes"})
        finally:
            for stored in request.stored:
                progress.mark_done(part[stored.start : stored.stop])
        if 0 < len(part) <= len(receipt.refused) + receipt.unnamed_refusals:
            return progress.blame(part, receipt)
        progress.note_receipt(part, receipt)
        self._accepted, self._failures, self._latest = self._accepted + 1, 0, None
        if request.size > self._max_bytes // 3:  # also one record, where two just fail to fit
            self._learned_bytes = int(_GROWTH * max(self._max_bytes, request.size))
        self._backoff.succeeded()

    def _halve(self, request: Request, least_bytes: int = 0) -> None:
        self._learned_bytes = min(max(request.size // 2, least_bytes), self._max_bytes)
