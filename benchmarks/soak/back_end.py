"""A back end that has outages, and checks each line that it accepts."""

import random
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from benchmarks.soak import Actor, shuffled_forever
from benchmarks.soak.workload import REWRITTEN, ROTATES, expected_line
from logsidecar.units import KIB, MIB
from tests.support.receiver import RESET, Receiver, Request

TIMEOUT_S = 5
BATCH_BYTES = MIB
OUTAGES = ("answers 503", "is not listening", "refuses everything", "hangs", "hangs on large ones")
_LARGE_BYTES = 64 * KIB


class BackEnd(Receiver):
    def __init__(self) -> None:
        super().__init__(self._respond)
        self.next: Counter[str] = Counter()  # each writer's first line that has not come
        self.repeats = self.early = 0
        self.wrong: list[str] = []
        self.events: Counter[str] = Counter()
        self.outage: str | None = None
        self._ahead: set[tuple[str, int]] = set()
        self._may_be_early = False
        self._may_repeat_bytes = 0
        self._lock = threading.Lock()

    def outages(self, chance: random.Random, up_s: float, down_s: float) -> Actor:
        """The times are the longest."""
        for outage in shuffled_forever(chance, OUTAGES):
            yield chance.uniform(up_s / 4, up_s)
            self.outage = outage
            self.events[f"a sink {outage}"] += 1
            if outage == "is not listening":
                self.stop()
                self.expect_repeats()  # an answer may be cut off
            try:
                yield chance.uniform(down_s / 4, down_s)
            finally:
                if outage == "is not listening":
                    self.start()
                self.outage = None

    def expect_repeats(self) -> None:
        """Of one batch, and of another if a killed sidecar's request is still on its way."""
        with self._lock:
            self._may_repeat_bytes = min(self._may_repeat_bytes, BATCH_BYTES) + BATCH_BYTES

    def expect_no_repeats(self) -> None:
        self._may_repeat_bytes = 0

    def lost(self, written: Mapping[str, int]) -> dict[str, int]:
        ahead = Counter(name for name, _ in self._ahead)
        lacks = {name: count - self.next[name] - ahead[name] for name, count in written.items()}
        return {name: count for name, count in lacks.items() if count}

    def _respond(self, request: Request) -> int | str:
        self.requests.clear()
        outage = self.outage
        if outage == "hangs" or (
            outage == "hangs on large ones" and len(request.body) > _LARGE_BYTES
        ):
            time.sleep(TIMEOUT_S + 1)
            return RESET
        if outage == "refuses everything":
            self._may_be_early = True  # a record that is tried as it ends overtakes refused ones
            return 400
        if outage == "answers 503":
            return 503
        began = time.monotonic()
        with self._lock:
            for record in request.records:
                self._check(record)
            if len(request.records) > 1000 and not self._ahead:
                self._may_be_early = False
        if time.monotonic() - began > TIMEOUT_S / 2:
            self.expect_repeats()  # on a busy machine, the answer may come too late
        return 200

    def _is_in_its_files_order(self, name: str, number: int, record: dict[str, Any]) -> bool:
        """Behind a large backlog, a writer's next file can come before its last."""
        return name == ROTATES and (not record["offset"] or (name, number - 1) in self._ahead)

    def _check(self, record: dict[str, Any]) -> None:
        message = record["message"]
        name, digits = [*message.split(" ", 2), ""][:2]
        if not digits.isdigit() or message != expected_line(name, number := int(digits)):
            # `echo` leaves a blank line, and a restart may not know that the rest had arrived.
            is_echo = not message or message.startswith("logsidecar: ")
            if not (is_echo and record["file"].startswith(REWRITTEN)):
                self.wrong.append(f"unexpected in {record['file']}: {message[:200]!r}")
        elif number < self.next[name] or (name, number) in self._ahead:
            self.repeats += 1
            if self._may_repeat_bytes <= 0:
                self.wrong.append(f"{name}: line {number} came again, and was not in flight")
            self._may_repeat_bytes -= len(message)
        elif number > self.next[name]:
            self.early += 1
            self._ahead.add((name, number))
            if not (self._may_be_early or self._is_in_its_files_order(name, number, record)):
                self.wrong.append(f"{name}: line {number} came where {self.next[name]} was due")
        else:
            self.next[name] += 1
            while (name, self.next[name]) in self._ahead:
                self._ahead.remove((name, self.next[name]))
                self.next[name] += 1
