"""Which records of a batch are through."""

import re

from logsidecar.delivery.sink import Batch, Receipt


class Progress:
    def __init__(self, batch: Batch, through: int = 0) -> None:
        self.refused: dict[int, str] = {}  # for good: the reason by index
        self.unnamed_refusals = 0
        self.unnamed_reason = ""
        self.is_taking = False  # the back end has taken a request, and objected to none since
        # That the back end takes others, before a refusal stands. A record may be lost by it.
        self.needs_proof = True
        self._blamed: list[tuple[range, Receipt]] = []
        self._done = bytearray(b"\1" * through)
        self.extend(batch)

    def extend(self, batch: Batch) -> None:
        """Given the same records, and perhaps more after them."""
        self.batch = batch
        self._done += bytes(len(batch) - len(self._done))

    @property
    def through(self) -> int:
        """How many of the first records need not be sent after a restart.

        A refusal is set aside only with the whole batch, so it would have to be found again.
        """
        done = len(self._done) - len(self._done.lstrip(b"\1"))
        return 0 if self.unnamed_refusals else min([done, *self.refused])

    def left_in(self, part: range) -> list[range]:
        found = re.finditer(b"\0+", self._done[part.start : part.stop])
        return [part[match.start() : match.end()] for match in found]

    def mark_done(self, part: range) -> None:
        self._done[part.start : part.stop] = b"\1" * len(part)

    def refuse(self, index: int, reason: str) -> None:
        self.refused[index] = reason
        self.mark_done(range(index, index + 1))

    def reopen_accepted(self) -> int | None:
        """Lets the last record that was accepted be sent again. Returns its index."""
        for index in reversed(range(len(self._done))):
            if self._done[index] and index not in self.refused:
                self._done[index] = 0
                return index
        return None

    def note_receipt(self, part: range, receipt: Receipt) -> None:
        self.is_taking = True
        self.refused |= {part[at]: reason for at, reason in receipt.refused.items()}
        self.unnamed_refusals += receipt.unnamed_refusals
        self.unnamed_reason = receipt.unnamed_reason or self.unnamed_reason
        self.mark_done(part)  # last, since a signal can interrupt `send` anywhere

    def blame(self, part: range, receipt: Receipt) -> None:
        """Notes a request of which every record was refused, until `settle_blame`."""
        self._blamed.append((part, receipt))
        self.mark_done(part)

    def settle_blame(self) -> str | None:
        """It stands if the back end takes others. If not, they are left, and this says why."""
        reason = None
        while self._blamed:
            part, receipt = self._blamed.pop()
            if self.is_taking or not self.needs_proof:
                self.note_receipt(part, receipt)
            else:
                self._done[part.start : part.stop] = bytes(len(part))
                reason = next(iter(receipt.refused.values()), receipt.unnamed_reason)
        return reason
