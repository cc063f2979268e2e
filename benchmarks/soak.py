"""Runs a sidecar for a long time among faults, and checks every line and what levels off.

usage: python -m benchmarks.soak [--minutes 60] [--lines-per-second 5000] [--seed 1]

Steady writers are cut, one of them rotates its own file, and short-lived files come and go. The
back end has outages. In the first half the sidecar is killed or stopped every few seconds; in
the second it is left running, so that a leak would show. Exits 1 if a check fails.
"""

import argparse
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.support.receiver import Receiver, Request
from tests.support.sidecar import Sidecar, Sidecars
from tests.support.writers import allocated, append, line, text

BUDGET_MIB = 64
SETTINGS = {
    "rotate_bytes": "1MiB",
    "disk_bytes": f"{BUDGET_MIB}MiB",
    "max_files": 200,
    "remove_finished": "true",
    "finished_after": "2s",
}
TICK_S = 0.05
BRIEF_LINES = 5
ROTATE_LINES = 30_000
REPORTS = 12
MAX_GROWTH = 1.25


class Tally:
    """The back end: it expects each writer's next line, or one that it already has."""

    def __init__(self) -> None:
        self.next: dict[str, int] = {}
        self.repeated_batches = 0
        self.wrong: list[str] = []
        self.down_until = 0.0
        self._lock = threading.Lock()

    def respond(self, request: Request) -> int:
        if time.monotonic() < self.down_until:
            return 503
        with self._lock:
            repeats = [self._is_repeat(record["message"]) for record in request.records]
            self.repeated_batches += any(repeats)
        return 200

    def _is_repeat(self, message: str) -> bool:
        name, number = [*message.split(), ""][:2]
        expected = self.next.get(name, 0)
        if not number.isdigit() or message != line(name, int(number)):
            self.wrong.append(f"unexpected: {message}")
            return False
        if int(number) > expected:
            self.wrong.append(f"{name}: line {int(number)} came where {expected} was due")
        self.next[name] = max(expected, int(number) + 1)
        return int(number) < expected


class Writers:
    def __init__(self, logs: Path, lines_per_second: int) -> None:
        self.counts = {"appends": 0, "plain": 0, "rotates": 0}
        self._logs = logs
        self._per_tick = max(int(lines_per_second * TICK_S / 3), 1)
        self._files = {
            name: (logs / f"{name}.log").open("wb" if name == "plain" else "ab", buffering=0)
            for name in self.counts
        }

    def tick(self) -> None:
        for name, file in self._files.items():
            file.write(text(name, self.counts[name], self.counts[name] + self._per_tick))
            self.counts[name] += self._per_tick
        if self.counts["rotates"] % ROTATE_LINES < self._per_tick:
            path = self._logs / "rotates.log"
            path.rename(f"{path}.{self.counts['rotates']}")
            self._files["rotates"].close()
            self._files["rotates"] = path.open("ab", buffering=0)
        brief = f"brief{len(self.counts)}"
        append(self._logs / f"{brief}.log", text(brief, 0, BRIEF_LINES))
        self.counts[brief] = BRIEF_LINES


def measure(sidecar: Sidecar, logs: Path) -> dict[str, float]:
    process = Path(f"/proc/{sidecar.process.pid}")
    resident_pages = int((process / "statm").read_text().split()[1])
    return {
        "memory MiB": resident_pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "descriptors": len(os.listdir(process / "fd")),
        "state MiB": allocated(*logs.glob(".logsidecar/state.db*")) / 2**20,
        "volume MiB": allocated(logs) / 2**20,
    }


def soak(scratch: Path, seconds: float, lines_per_second: int, seed: int) -> list[str]:
    """Returns the checks that failed."""
    chance, tally, logs = random.Random(seed), Tally(), scratch / "logs"
    logs.mkdir()
    sidecars, samples, restarts = Sidecars(scratch), [], 0
    with Receiver(tally.respond) as receiver:
        settings = SETTINGS | {"dir": logs, "sink": receiver.url}
        sidecar = sidecars.start(**settings).ready()
        try:
            writers, began = Writers(logs, lines_per_second), time.monotonic()
            while (now := time.monotonic() - began) < seconds:
                writers.tick()
                receiver.requests.clear()
                if sidecar.process.poll() is not None:
                    return [f"the sidecar ended by itself: {sidecar.stderr}"]
                if now > (len(samples) + 0.9) * seconds / REPORTS:
                    samples.append(measure(sidecar, logs))
                    figures = ", ".join(f"{value:.1f} {key}" for key, value in samples[-1].items())
                    print(f"{now:6.0f} s: {figures}", flush=True)
                if chance.random() < TICK_S / 30:
                    tally.down_until = time.monotonic() + chance.uniform(1, 10)
                if now < seconds / 2 and chance.random() < TICK_S / 3:
                    sidecar.kill() if chance.random() < 0.8 else sidecar.stop()
                    sidecar, restarts = sidecars.start(**settings), restarts + 1
                time.sleep(TICK_S)
            tally.down_until = 0
            status = sidecar.stop()
        finally:
            sidecar.kill()
    print(
        f"{sum(writers.counts.values())} lines in {len(writers.counts)} files, "
        f"{restarts} restarts, {tally.repeated_batches} batches repeated"
    )
    checks = {
        f"the last exit status was {status}": status == 0,
        "not every line arrived": tally.next == writers.counts,
        "more batches were repeated than were in flight": tally.repeated_batches <= restarts,
        "the budget was exceeded": max(each["volume MiB"] for each in samples) <= BUDGET_MIB,
    }
    for key in ("memory MiB", "descriptors"):
        earlier = max(each[key] for each in samples[: -REPORTS // 4])
        checks[f"{key} kept growing"] = samples[-1][key] <= MAX_GROWTH * earlier
    return tally.wrong[:10] + [failure for failure, passed in checks.items() if not passed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--lines-per-second", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="logsidecar-soak-") as scratch:
        failures = soak(Path(scratch), given.minutes * 60, given.lines_per_second, given.seed)
    print("\n".join(f"FAILED: {failure}" for failure in failures) or "every check passed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
