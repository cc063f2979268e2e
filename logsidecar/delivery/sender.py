"""Gets one batch through: retries outages, and finds the records that a back end objects to.

A refusal counts against a record only while its neighbours are accepted. A back end that refuses
everything is down, and nothing is skipped.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from logsidecar.delivery.retrying import Backoff
from logsidecar.delivery.sink import Batch, Outage, Receipt, Rejected, Sink, TooLarge

# A neighbour that gets through just as an outage ends overtakes the first refused record, so
# that one is offered several times for each try of its neighbours.
_RETRIES_OF_FIRST = 3
_MOST_TRIED_AT_ONCE = 64
_MOST_DOUBTFUL = 16
_MOST_RECORDS = 30_000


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
        self.most_records = _MOST_RECORDS  # that fit the back end's size limit, as far as known

    async def deliver(self, batch: Batch, extend: Callable[[], Batch]) -> Outcome:
        """`extend` gives the batch with any newer records after it, to serve as neighbours."""
        if self.sink.raw:
            while isinstance(answer := await self.send(batch), Rejected):
                await self.backoff.failed(Outage(str(answer)))
            return Outcome(batch)
        return await _Search(self, batch, extend).run()

    async def send(self, batch: Batch) -> Receipt | Rejected:
        """Waits out any outage."""
        while True:
            try:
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
                self.backoff.succeeded()
                return receipt


class _Search:
    """Halves what is refused, first half first, so that order holds."""

    def __init__(self, sender: Sender, batch: Batch, extend: Callable[[], Batch]) -> None:
        self._sender = sender
        self._extend = extend
        self._outcome = Outcome(batch)
        self._pending = deque([range(len(batch))])
        self._doubtful: dict[int, str] = {}  # refused alone, with nothing accepted since
        self._rejected = False
        self._is_choosy = False  # it has accepted something after refusing something
        self._patience = 1  # how many records may turn doubtful before it counts as an outage

    async def run(self) -> Outcome:
        while self._pending or self._doubtful:
            if self._pending and len(self._doubtful) < self._patience:
                await self._offer(self._pending.popleft())
            elif self._is_choosy and len(self._doubtful) < _MOST_DOUBTFUL:
                await self._sender.backoff.pause()
                await self._settle_doubts()
            else:
                await self._wait_as_in_an_outage()
        return self._outcome

    async def _offer(self, part: range) -> None:
        sender = self._sender
        if len(part) > sender.most_records:
            self._pending.extendleft((part[sender.most_records :], part[: sender.most_records]))
            return
        rejection = await self._send(part)
        if rejection is None:
            self._is_choosy = self._rejected
            self._patience = _MOST_DOUBTFUL if self._is_choosy else 1
            if len(part) == sender.most_records:
                sender.most_records = min(len(part) + len(part) // 16 + 1, _MOST_RECORDS)
            await self._settle_doubts()
        elif len(part) == 1:
            self._doubtful[part.start] = str(rejection)
        else:
            half = len(part) // 2
            self._pending.extendleft((part[half:], part[:half]))
            if isinstance(rejection, TooLarge):
                sender.most_records = max(len(part) - half, _MOST_DOUBTFUL)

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
        self._is_choosy = False
        for _ in range(1 if self._patience > 1 else _RETRIES_OF_FIRST):
            await self._sender.backoff.failed(Outage(reason))
            if await self._send(range(first, first + 1)) is None:
                rest = range(first + 1, len(self._outcome.batch))
                self._pending, self._doubtful = deque([rest] if rest else []), {}
                self._rejected, self._patience = False, 1
                return
        known = len(self._outcome.batch)
        if not self._pending and known < _MOST_RECORDS:
            self._outcome.batch = self._extend()
            self._pending.extend(filter(None, [range(known, len(self._outcome.batch))]))
        self._patience = len(self._doubtful) + min(len(self._doubtful), _MOST_TRIED_AT_ONCE)
