"""The writers. Each line begins with its writer's name and its number."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.soak import Actor
from tests.support.writers import ODD_TIMES_S, PresizedFile, append, line

BACKTRACKING_PATTERN = "^(a|aa)+$"
REWRITTEN, ROTATES = "rewritten", "rotates"
_BACKTRACKS = "a" * 200
_RAY = "ray/session_2026-01-01_00-00-00_000000_1/logs"
_LONG_LINE_BYTES = 50_000
_TICK_S = 0.1
_BRIEF_LINES = 5
_ROTATE_LINES = 30_000


def expected_line(name: str, number: int) -> str:
    return line(name, number).ljust(_LONG_LINE_BYTES if name == "long" else 0, ".")


def _worker_file(pid: int, extension: str) -> str:
    return f"{_RAY}/worker-{pid:056x}-01000000-{pid}.{extension}"


class Workload:
    def __init__(self, logs: Path, lines_per_second: int, chance: random.Random) -> None:
        self.counts: Counter[str] = Counter()
        self.in_err_files: set[str] = set()
        self.events: Counter[str] = Counter()
        self.paused = False
        self._logs, self._chance = logs, chance
        self._rate = lines_per_second / 8  # for each of the busy writers
        (logs / _RAY).mkdir(parents=True)

    def actors(self, delivered: Callable[[str], int]) -> list[Actor]:
        rate = self._rate
        return [
            self._steady("appends", "appends.log", "ab", rate),
            self._steady("plain", "plain.log", "wb", rate),
            self._steady("worker", _worker_file(0, "out"), "ab", rate),
            self._steady("job", f"{_RAY}/job-driver-soak.log", "wb", rate),
            self._steady("errors", _worker_file(0, "err"), "ab", rate / 10),
            self._steady("long", "long.log", "ab", 2),
            self._steady(_BACKTRACKS, "backtracks.err", "ab", 0.1),
            self._presized("fallocate"),
            self._presized("mmap"),
            self._rotating(),
            self._rewritten(delivered),
            self._brief(),
        ]

    def _next_lines(self, name: str, count: int) -> bytes:
        numbers = range(self.counts[name], self.counts[name] + count)
        self.counts[name] += count
        return "".join(f"{expected_line(name, number)}\n" for number in numbers).encode()

    def _pace(
        self, name: str, write: Callable[[bytes], object], rate: float, stop: float = float("inf")
    ) -> Actor:
        due, then = 0.0, time.monotonic()
        while self.counts[name] < stop:
            now = time.monotonic()
            due, then = 0 if self.paused else due + (now - then) * rate, now
            if count := int(due):
                write(self._next_lines(name, count))
                due -= count
            yield _TICK_S

    def _steady(self, name: str, path: str, mode: str, rate: float) -> Actor:
        if path.endswith(".err"):
            self.in_err_files.add(name)
        with (self._logs / path).open(mode, buffering=0) as file:
            yield from self._pace(name, file.write, rate)

    def _presized(self, how: str) -> Actor:
        with PresizedFile(self._logs / f"{how}.log", how) as file:
            yield from self._pace(how, file.write, self._rate)

    def _rotating(self) -> Actor:
        path = self._logs / f"{ROTATES}.log"
        while True:
            with path.open("ab", buffering=0) as file:
                stop = self.counts[ROTATES] + _ROTATE_LINES
                yield from self._pace(ROTATES, file.write, self._rate, stop)
                while self.paused:
                    yield _TICK_S
                path.rename(f"{path}.{self.counts[ROTATES]}")

    def _rewritten(self, delivered: Callable[[str], int]) -> Actor:
        """`echo > file` under a writer without O_APPEND, when all its lines have arrived."""
        path = self._logs / f"{REWRITTEN}.log"
        with path.open("wb", buffering=0) as file:
            while True:
                stop = self.counts[REWRITTEN] + 2 * _ROTATE_LINES
                yield from self._pace(REWRITTEN, file.write, self._rate, stop)
                while self.paused or delivered(REWRITTEN) < self.counts[REWRITTEN]:
                    yield _TICK_S
                path.write_bytes(b"\n")
                self.events["echo > file"] += 1

    def _brief(self) -> Actor:
        while True:
            self._leave_dead_file()
            yield _TICK_S

    def churn(self, files: int) -> Actor:
        self.events["bursts of dead files"] += 1
        for _ in range(files // 20):
            for _ in range(20):
                self._leave_dead_file()
            yield _TICK_S

    def _leave_dead_file(self) -> None:
        if self.paused:
            return
        number = len(self.counts) + 1
        name, extension = f"brief{number}", "out" if number % 10 else "err"
        path = self._logs / (
            _worker_file(number, extension) if number % 3 else f"{name}.{extension}"
        )
        append(path, self._next_lines(name, _BRIEF_LINES))
        if extension == "err":
            self.in_err_files.add(name)
        if self._chance.random() < 0.02:
            try:
                os.utime(path, (0, self._chance.choice(ODD_TIMES_S)))
            except FileNotFoundError:
                return
            self.events["odd modification times"] += 1
