"""What the sidecar holds in memory and on disk, as the highest of each period."""

import contextlib
import os
import re
import time
from pathlib import Path

from benchmarks.cgroups import MemoryCgroup
from benchmarks.soak import Actor
from benchmarks.soak.supervisor import Supervisor
from logsidecar.units import KIB, MIB

_PERIODS = 12
_SAMPLE_S = 2
_MAX_GROWTH = 1.25
_LEVELS_OFF = ("resident", "descriptors", "state", "volume")


def _allocated(top: Path) -> dict[str, int]:
    """By path, as kubelet counts a volume."""
    found = {}
    for directory, directories, names in os.walk(top):
        for name in directories + names:
            with contextlib.suppress(FileNotFoundError):
                path = f"{directory}/{name}"
                found[path] = os.lstat(path).st_blocks * 512
    return found


class Figures:
    def __init__(self, logs: Path, budget: int, cgroup: MemoryCgroup | None) -> None:
        self.periods: list[dict[str, float]] = []
        self.deleted_bytes = 0  # of segments
        self.longest_over_budget_s = 0.0
        self._logs, self._budget, self._cgroup = logs, budget, cgroup
        self._segments: dict[str, int] = {}
        self._within_budget_at = time.monotonic()
        charged = list(cgroup.charged()) if cgroup else []
        self._columns = ["resident", *charged, "volume", "archive", "state", "files", "descriptors"]

    def peak(self, column: str) -> float:
        return max(period[column] for period in self.periods)

    def still_growing(self) -> list[str]:
        """What is clearly higher in the last quarter than ever before."""
        earlier, last = self.periods[: -_PERIODS // 4], self.periods[-_PERIODS // 4 :]
        return [
            column
            for column in _LEVELS_OFF
            if max(p[column] for p in last) > _MAX_GROWTH * max(p[column] for p in earlier)
        ]

    def sample(self, supervisor: Supervisor, seconds: float) -> Actor:
        """Prints a row of a table after each period, and ends after the last."""
        print("The highest of each period. Sizes are in MiB; resident is the process's own peak.")
        if self._cgroup:
            print("Anonymous, tmpfs, page cache and kernel are what its cgroup is charged for.")
        print(f"\n| minute | {' | '.join(self._columns)} |\n{'|---' * (len(self._columns) + 1)}|")
        began = time.monotonic()
        for number in range(1, _PERIODS + 1):
            highest, end_s = dict.fromkeys(self._columns, 0.0), number * seconds / _PERIODS
            self.periods.append(highest)
            while True:
                for column, value in (self._memory(supervisor) | self._disk()).items():
                    highest[column] = max(highest[column], value)
                if (left_s := began + end_s - time.monotonic()) <= 0:
                    break
                yield min(_SAMPLE_S, left_s)
            cells = (f"{round(value, 1):g}" for value in (end_s / 60, *highest.values()))
            print(f"| {' | '.join(cells)} |", flush=True)

    def _memory(self, supervisor: Supervisor) -> dict[str, float]:
        charged = self._cgroup.charged() if self._cgroup else {}
        found = {kind: size / MIB for kind, size in charged.items()}
        process = Path(f"/proc/{supervisor.sidecar.process.pid}")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for peak in re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text()):
                found["resident"] = int(peak) * KIB / MIB
            found["descriptors"] = len(os.listdir(process / "fd"))
        return found

    def _disk(self) -> dict[str, float]:
        sizes, now = _allocated(self._logs), time.monotonic()
        segments = {path: size for path, size in sizes.items() if "/.logsidecar/archive/" in path}
        self.deleted_bytes += sum(self._segments[path] for path in self._segments.keys() - segments)
        self._segments = segments
        if sum(sizes.values()) <= self._budget:
            self._within_budget_at = now
        self.longest_over_budget_s = max(self.longest_over_budget_s, now - self._within_budget_at)
        return {
            "volume": sum(sizes.values()) / MIB,
            "archive": sum(segments.values()) / MIB,
            "state": sum(size for path, size in sizes.items() if "/state.db" in path) / MIB,
            "files": sum("/.logsidecar" not in path for path in sizes),
        }
