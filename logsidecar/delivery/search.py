"""Finds the records that a back end objects to. It does no I/O: it yields what to do next.

A refusal counts against a record only while its neighbours are accepted. A back end that refuses
everything is down, and nothing is skipped.
"""

from collections import deque
from collections.abc import Generator
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from logsidecar.delivery.progress import Progress

# A later record of the same file that gets through just as an outage ends overtakes the refused
# ones. So it is tried only rarely while the back end also refuses an empty request.
_PAUSES_PER_TRY = 7
_MAX_TRIED_AT_ONCE = 512
_MAX_SUSPECTS = 16
_SUSPECTS_PER_ROUND = 8


class Send(NamedTuple):
    """Send what fits of these records, from the first on. The reply is a Sent."""

    part: range


class Sent(NamedTuple):
    stop: int  # the records from here on were not tried
    rejection: str | None


class Pause(NamedTuple):
    """Wait. With a reason it counts as an outage, and the reply is whether the server seems up."""

    reason: str | None = None


class Extend(NamedTuple):
    """Add newer records to the batch, though none of these streams. The reply: is it full?"""

    but_not_of: frozenset[str] = frozenset()


T = TypeVar("T")
Actions = Generator[Send | Pause | Extend, Any, T]


class Search:
    """Halves what is refused, first half first, so that order holds."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._pending = deque(progress.left_in(range(len(progress.batch))))
        self._suspects: dict[int, str] = {}  # refused alone, with nothing accepted since
        self._max_suspects = 1  # before it counts as an outage
        self._refused_streams: set[str] = set()  # tried as neighbours, in vain
        self._pauses = self._rounds = 0
        self._rejected = False
        self._is_selective = False  # it has accepted something after refusing something

    def run(self) -> Actions[None]:
        while self._pending or self._suspects:
            if self._pending and len(self._suspects) < self._max_suspects:
                yield from self._offer(self._pending.popleft())
            elif not self._progress.needs_proof:
                yield from self._convict()
            elif self._is_selective and len(self._suspects) < _MAX_SUSPECTS:
                yield Pause()
                yield from self._convict()
            else:
                yield from self._wait_as_in_an_outage()

    def _offer(self, part: range) -> Actions[None]:
        sent = yield Send(part)
        untried = range(sent.stop, part.stop)
        self._pending.extendleft(reversed(self._progress.left_in(untried)))
        if sent.rejection is None:
            yield from self._accepted()
            return
        self._rejected = True
        # Some of what was tried may be through all the same.
        left = self._progress.left_in(range(part.start, sent.stop))
        if sent.stop - part.start == 1:
            self._suspects[part.start] = sent.rejection
        elif len(left) == 1:
            half = len(left[0]) // 2
            self._pending.extendleft(filter(None, (left[0][half:], left[0][:half])))
        else:
            self._pending.extendleft(reversed(left))

    def _send_alone(self, index: int) -> Actions[str | None]:
        """Returns the reason, if it is refused."""
        sent: Sent = yield Send(range(index, index + 1))
        self._rejected |= sent.rejection is not None
        return sent.rejection

    def _accepted(self) -> Actions[None]:
        self._is_selective = self._rejected
        self._max_suspects = _MAX_SUSPECTS if self._is_selective else 1
        yield from self._convict()

    def _convict(self) -> Actions[None]:
        """What is refused both before and after a neighbour's acceptance is refused for good."""
        suspects, self._suspects = self._suspects, {}
        for index in suspects:
            if (reason := (yield from self._send_alone(index))) is not None:
                self._progress.refuse(index, reason)

    def _wait_as_in_an_outage(self) -> Actions[None]:
        first, reason = next(iter(self._suspects.items()))
        self._is_selective, self._pauses = False, self._pauses + 1
        seems_up = yield Pause(reason)
        if (yield from self._send_alone(first)) is None:
            self._pending = deque(self._progress.left_in(range(len(self._progress.batch))))
            self._suspects, self._rejected, self._max_suspects, self._pauses = {}, False, 1, 0
        elif (yield from self._another_file_gets_through()):
            yield from self._accepted()
        elif seems_up or self._pauses % _PAUSES_PER_TRY == 0:
            yield from self._seek_a_neighbour(8 if seems_up else 1)

    def _seek_a_neighbour(self, factor: int) -> Actions[None]:
        is_full = not self._pending and (yield from self._extend(frozenset()))
        if self._pending:
            count = len(self._suspects)
            self._max_suspects = count + min(factor * count, _MAX_TRIED_AT_ONCE)
        elif (yield from self._another_suspect_gets_through()) or (
            is_full and (yield from self._a_repeat_gets_through())
        ):
            yield from self._accepted()

    def _another_suspect_gets_through(self) -> Actions[bool]:
        """They may have been refused only in an outage that is over. Each has its turn."""
        _, *others = self._suspects
        step, self._rounds = len(others) // _SUSPECTS_PER_ROUND + 1, self._rounds + 1
        for index in others[self._rounds % step :: step]:
            if (yield from self._send_alone(index)) is None:
                del self._suspects[index]
                return True
        return False

    def _a_repeat_gets_through(self) -> Actions[bool]:
        """No neighbour can come, and a record sent twice is better than a sink that is stuck."""
        if (index := self._progress.reopen_accepted()) is None:
            return False
        rejection = yield from self._send_alone(index)
        self._progress.mark_done(range(index, index + 1))
        return rejection is None

    def _another_file_gets_through(self) -> Actions[bool]:
        """Order holds only within a file, so this neighbour can overtake nothing."""
        if not self._next_of_another_stream():
            yield from self._extend(self._suspect_streams())
        if not (found := self._next_of_another_stream()):
            self._refused_streams.clear()
            return False
        stream, index = found
        if (yield from self._send_alone(index)) is not None:
            self._refused_streams.add(stream)
            return False
        self._pending = deque(chain(*map(self._progress.left_in, self._pending)))
        return True

    def _suspect_streams(self) -> frozenset[str]:
        runs, suspects = self._progress.batch.runs(), self._suspects.keys()
        streams = (each.common["stream"] for each, run in runs if not suspects.isdisjoint(run))
        return frozenset((*streams, *self._refused_streams))

    def _next_of_another_stream(self) -> tuple[str, int] | None:
        suspects = self._suspect_streams()
        for records, run in self._progress.batch.runs():
            if records.common["stream"] not in suspects and (left := self._progress.left_in(run)):
                return records.common["stream"], left[0].start
        return None

    def _extend(self, but_not_of: frozenset[str]) -> Actions[bool]:
        known = len(self._progress.batch)
        is_full: bool = yield Extend(but_not_of)
        self._pending += self._progress.left_in(range(known, len(self._progress.batch)))
        return is_full
