"""Starts the sidecar, ends it in several ways, and starts it again."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.soak import Actor, shuffled_forever
from benchmarks.soak.back_end import BATCH_BYTES, BackEnd
from benchmarks.soak.workload import Workload
from tests.support.sidecar import Sidecar, Sidecars
from tests.support.volumes import Volume, free_spilled, take_all_blocks, take_all_inodes

DRAIN_TIMEOUT_S = 5
_LOWERED_BATCH_BYTES = "64KiB"
_PATIENCE_S = 60
_STEP_S = 0.05


class Supervisor:
    def __init__(self, scratch: Path, back_ends: Sequence[BackEnd], **settings: Any) -> None:
        self.runs: list[Sidecar] = []
        self.events: Counter[str] = Counter()
        self.wrong: list[str] = []
        self._sidecars, self._back_ends = Sidecars(scratch), back_ends
        self._settings = {"drain_timeout": DRAIN_TIMEOUT_S, "sink__batch_bytes": BATCH_BYTES}
        self._settings |= settings
        self._is_ending = False

    @property
    def sidecar(self) -> Sidecar:
        return self.runs[-1]

    def start(self, **settings: Any) -> Sidecar:
        self.runs.append(self._sidecars.start(**self._settings | settings))
        self._is_ending = False
        return self.sidecar

    def kill(self) -> None:
        self._is_ending = True
        self.sidecar.kill()
        self._ended(-signal.SIGKILL)

    def _ended(self, status: int) -> None:
        for back_end in self._back_ends:
            back_end.expect_repeats() if status else back_end.expect_no_repeats()

    def watch(self) -> Actor:
        """As a kubelet would."""
        while True:
            if not self._is_ending and (status := self.sidecar.process.poll()) is not None:
                self.wrong.append(f"run {len(self.runs) - 1} ended by itself, with {status}")
                self._ended(status)
                self.start()
            yield 1

    def restarts(
        self, chance: random.Random, until: float, workload: Workload, volume: Volume | None
    ) -> Actor:
        kinds = ["kills"] * 4 + ["stops", "kills, then a lower BATCH_BYTES"]
        fills = {"starts on a full disk": take_all_blocks, "starts with no inodes": take_all_inodes}
        can_fill = volume and volume.kind == "ext4"
        for kind in shuffled_forever(chance, kinds + list(fills if can_fill else ())):
            yield chance.uniform(0.5, 20)
            if time.monotonic() > until:
                return
            self.events[kind] += 1
            if kind == "stops":
                yield from self._stop()
            else:
                self.kill()
            if volume and kind in fills:
                yield from self._start_when_full(workload, volume, fills[kind])
            elif "BATCH_BYTES" in kind:
                self.start(sink__batch_bytes=_LOWERED_BATCH_BYTES)
            else:
                self.start()

    def finish(self, has_caught_up: Callable[[], bool]) -> None:
        """The last run is given time to deliver everything, and must then stop cleanly."""
        if self._is_ending:
            self.kill()
            self.start()
        for wait_s in chain(self._until(has_caught_up, "catch up", 2 * _PATIENCE_S), self._stop()):
            time.sleep(10 * wait_s)
        if status := self.sidecar.process.poll():
            self.wrong.append(f"the last run stopped with {status}")

    def _until(self, condition: Callable[[], object], what: str, limit_s: float) -> Actor:
        deadline = time.monotonic() + limit_s
        while not condition():
            if time.monotonic() > deadline:
                self.wrong.append(f"run {len(self.runs) - 1} did not {what} in {limit_s} s")
                return
            yield _STEP_S

    def _ready(self) -> Actor:
        return self._until(lambda: "watching" in self.sidecar.stderr, "start", _PATIENCE_S)

    def _stop(self) -> Actor:
        yield from self._ready()
        self._is_ending, process = True, self.sidecar.process
        process.send_signal(signal.SIGTERM)
        yield from self._until(lambda: process.poll() is not None, "stop", 2 * DRAIN_TIMEOUT_S)
        if (status := self.sidecar.kill()) not in (0, 3):
            self.wrong.append(f"run {len(self.runs) - 1} stopped with {status}")
        self._ended(status)

    def _start_when_full(
        self, workload: Workload, volume: Volume, fill: Callable[[Volume], None]
    ) -> Actor:
        """The writers wait meanwhile, as their writes would fail."""
        workload.paused = True
        try:
            fill(volume)
            self.start()
            yield from self._ready()
            yield 3
        finally:
            free_spilled(volume)
            workload.paused = False

        def saves_state() -> bool:
            said = self.sidecar.stderr
            return "without saving state" not in said or "has room again" in said

        yield from self._until(saves_state, "save its state again", _PATIENCE_S)
