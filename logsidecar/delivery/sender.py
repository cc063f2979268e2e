"""Gets one batch through: retries outages, and finds the records that a back end objects to.

A refusal counts against a record only while its neighbours are accepted. A back end that refuses
everything is down, and nothing is skipped.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from logsidecar.delivery.retrying import Backoff
from logsidecar.delivery.sink import Batch, Outage, Receipt, Rejected, Sink, TooLarge

# A later record of the same file that gets through just as an outage ends overtakes the refused
# ones. So it is tried only rarely while the back end also refuses an empty request.
_PAUSES_PER_TRY = 7
_MAX_TRIED_AT_ONCE = 512
_MAX_DOUBTFUL = 16
_MAX_RECORDS = 30_000

# Gives the batch with newer records after it, though none of these streams.
Extend = Callable[[frozenset[str]], Batch]


@dataclass(slots=True)
class Outcome:
    batch: Batch
    refused: dict[int, str] = field(default_factory=dict)  # reason by index
    unnamed_refusals: int = 0
    unnamed_reason: str = ""


class Sender:
    def __init__(self, sink: Sink, backoff: Backoff) -> None:
        self.sink = sink
        self.backoff = backoff
        self.accepted_sends = 0
        self.max_records = _MAX_RECORDS  # that fit the back end's size limit, as far as known

    async def deliver(self, batch: Batch, extend: Extend, note: dict[str, Any]) -> Outcome:
        """`note` is saved with the batch, and says how many of its first records are through."""
        if self.sink.raw:
            while isinstance(answer := await self.send(batch), Rejected):
                await self.backoff.failed(Outage(str(answer)))
            return Outcome(batch)
        return await _Search(self, batch, extend, note).run()

    async def answers(self) -> bool:
        try:
            await self.sink.check_strictly()
        except Exception:
            return False
        return True

    async def send(self, batch: Batch) -> Receipt | Rejected:
        """Waits out any outage."""
        while True:
            try:
                with self.backoff.watching_for_a_stall():
                    receipt = await self.sink.send(batch)
            except Outage as outage:
                await self.backoff.failed(outage)
            except Rejected as rejection:
                return rejection.with_traceback(None)
            except Exception as error:  # its text might hold a secret
                await self.backoff.failed(Outage(f"unexpected {type(error).__name__}"))
            else:
                if 0 < len(batch) <= len(receipt.refused) + receipt.unnamed_refusals:
                    return Rejected(next(iter(receipt.refused.values()), receipt.unnamed_reason))
                self.accepted_sends += 1
                self.backoff.succeeded()
                return receipt


class _Search:
    """Halves what is refused, first half first, so that order holds."""

    def __init__(self, sender: Sender, batch: Batch, extend: Extend, note: dict[str, Any]) -> None:
        self._sender = sender
        self._extend = extend
        self._outcome = Outcome(batch)
        self._note = note
        self._pending = deque(filter(None, [range(note.get("through", 0), len(batch))]))
        self._doubtful: dict[int, str] = {}  # refused alone, with nothing accepted since
        self._refused_streams: set[str] = set()  # tried as neighbours, in vain
        self._pauses = 0
        self._rejected = False
        self._is_choosy = False  # it has accepted something after refusing something
        self._patience = 1  # how many records may turn doubtful before it counts as an outage

    async def run(self) -> Outcome:
        while self._pending or self._doubtful:
            if self._pending and len(self._doubtful) < self._patience:
                await self._offer(self._pending.popleft())
            elif self._is_choosy and len(self._doubtful) < _MAX_DOUBTFUL:
                await self._sender.backoff.pause()
                await self._settle_doubts()
            else:
                await self._wait_as_in_an_outage()
        return self._outcome

    async def _offer(self, part: range) -> None:
        sender = self._sender
        if len(part) > sender.max_records:
            self._pending.extendleft((part[sender.max_records :], part[: sender.max_records]))
            return
        rejection = await self._send(part)
        if rejection is None:
            if len(part) == sender.max_records:
                sender.max_records = min(len(part) + len(part) // 16 + 1, _MAX_RECORDS)
            await self._accepted()
        elif len(part) == 1:
            self._doubtful[part.start] = str(rejection)
        else:
            half = len(part) // 2
            self._pending.extendleft((part[half:], part[:half]))
            if isinstance(rejection, TooLarge):
                sender.max_records = max(len(part) - half, _MAX_DOUBTFUL)

    async def _accepted(self) -> None:
        self._is_choosy = self._rejected
        self._patience = _MAX_DOUBTFUL if self._is_choosy else 1
        await self._settle_doubts()
        # A refusal is set aside only with the whole batch, so it has to be found again.
        if self._pending and not (self._outcome.refused or self._outcome.unnamed_refusals):
            self._note["through"] = self._pending[0].start

    async def _send(self, part: range) -> Rejected | None:
        outcome = self._outcome
        whole = len(part) == len(outcome.batch)
        answer = await self._sender.send(
            outcome.batch if whole else outcome.batch.slice(part.start, part.stop)
        )
        if isinstance(answer, Rejected):
            self._rejected = True
            return answer
        outcome.refused.update({part.start + at: why for at, why in answer.refused.items()})
        outcome.unnamed_refusals += answer.unnamed_refusals
        outcome.unnamed_reason = answer.unnamed_reason or outcome.unnamed_reason
        return None

    async def _settle_doubts(self) -> None:
        """What is refused both before and after a neighbour's acceptance is refused for good."""
        doubtful, self._doubtful = self._doubtful, {}
        for index in doubtful:
            if rejection := await self._send(range(index, index + 1)):
                self._outcome.refused[index] = str(rejection)

    async def _wait_as_in_an_outage(self) -> None:
        first, reason = next(iter(self._doubtful.items()))
        self._is_choosy, self._pauses = False, self._pauses + 1
        await self._sender.backoff.failed(Outage(reason))
        seems_up = await self._sender.answers()
        if await self._send(range(first, first + 1)) is None:
            del self._doubtful[first]
            self._pending = _joined([*(range(i, i + 1) for i in self._doubtful), *self._pending])
            self._doubtful, self._rejected, self._patience, self._pauses = {}, False, 1, 0
        elif await self._another_file_gets_through():
            await self._accepted()
        elif seems_up or self._pauses % _PAUSES_PER_TRY == 0:
            if not self._pending:
                self._take_more(frozenset())
            more = len(self._doubtful) * (8 if seems_up else 1)
            self._patience = len(self._doubtful) + min(more, _MAX_TRIED_AT_ONCE)

    async def _another_file_gets_through(self) -> bool:
        """Order holds only within a file, so this neighbour can overtake nothing."""
        if not (candidates := self._next_of_other_streams()):
            self._take_more(self._suspects())
            candidates = self._next_of_other_streams()
        if not candidates:
            self._refused_streams.clear()
            return False
        stream, index = next(iter(candidates.items()))
        if await self._send(range(index, index + 1)):
            self._refused_streams.add(stream)
            return False
        before = (range(part.start, min(part.stop, index)) for part in self._pending)
        after = (range(max(part.start, index + 1), part.stop) for part in self._pending)
        self._pending = deque(filter(None, [*before, *after]))
        return True

    def _runs(self) -> Iterator[tuple[str, range]]:
        start = 0
        for records in self._outcome.batch.records:
            yield records.common["stream"], range(start, start + len(records))
            start += len(records)

    def _suspects(self) -> frozenset[str]:
        doubted = (
            stream for stream, run in self._runs() if not self._doubtful.keys().isdisjoint(run)
        )
        return frozenset((*doubted, *self._refused_streams))

    def _next_of_other_streams(self) -> dict[str, int]:
        found: dict[str, int] = {}
        suspects = self._suspects()
        for stream, run in self._runs():
            starts = (max(p.start, run.start) for p in self._pending if p.stop > run.start)
            if stream not in suspects and (index := next(starts, run.stop)) in run:
                found.setdefault(stream, index)
        return found

    def _take_more(self, but_not_of: frozenset[str]) -> None:
        known = len(self._outcome.batch)
        if known < _MAX_RECORDS * (2 if but_not_of else 1):
            self._outcome.batch = self._extend(but_not_of)
            self._pending.extend(filter(None, [range(known, len(self._outcome.batch))]))


def _joined(parts: list[range]) -> deque[range]:
    joined: deque[range] = deque()
    for part in parts:
        if joined and joined[-1].stop == part.start:
            part = range(joined.pop().start, part.stop)
        joined.append(part)
    return joined
