"""Tells a record on which a server fails, as by a 500, from an outage. It does no I/O.

A server that is in trouble takes a request now and then. So a record is at fault only if it fails
again after each of many neighbours is accepted, and no record under doubt ever gets through.
"""

from logsidecar.delivery.progress import Progress
from logsidecar.delivery.search import Actions, Extend, Send

_STRIKES = 8
_MAX_TRIED_IN_VAIN = 16  # in one examination, as the server may be down


class Doubts:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._strikes: dict[int, int] = {}  # by index, of the records that have failed alone
        self._examinations = 0

    def examine(self, index: int) -> Actions[None]:
        """Given a record that keeps failing. Each Send is one attempt."""
        if (yield Send(range(index, index + 1))).rejection is None:
            return self._strikes.clear()  # the server seemed up because its outage was over
        if index not in self._strikes:
            self._strikes, self._examinations = {index: 0}, 0
        self._examinations += 1
        patience = min(self._examinations, _MAX_TRIED_IN_VAIN)
        while (
            patience and self._strikes and (neighbour := (yield from self._neighbour())) is not None
        ):
            if (yield Send(range(neighbour, neighbour + 1))).rejection is None:
                yield from self._try_again()
            else:
                self._strikes[neighbour] = 0
                patience -= 1

    def _try_again(self) -> Actions[None]:
        for index in sorted(self._strikes):
            if (reason := (yield Send(range(index, index + 1))).rejection) is None:
                return self._strikes.clear()
            self._strikes[index] += 1
            if self._strikes[index] == _STRIKES:
                del self._strikes[index]
                self._progress.refuse(index, reason)

    def _neighbour(self) -> Actions[int | None]:
        """The next in order, so that it overtakes only records under doubt."""
        if (found := self._first_free()) is None:
            is_full = yield Extend()
            if (found := self._first_free()) is None and is_full:
                found = self._progress.reopen_accepted()  # a repeat is better than a stop for good
            if found is None:
                # Those that have never failed beside a success may have met only an outage.
                first = min(self._strikes)
                self._strikes = {at: n for at, n in self._strikes.items() if n or at == first}
        return found

    def _first_free(self) -> int | None:
        left = self._progress.left_in(range(len(self._progress.batch)))
        return next((at for part in left for at in part if at not in self._strikes), None)
