"""Cgroups beneath this process's own, in version 1 or 2."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def own_cgroup(controller: str) -> Path:
    membership = Path("/proc/self/cgroup").read_text()
    if version_1 := re.search(rf"(?m)^\d+:(?:\w+,)*{controller}(?:,\w+)*:/(.*)", membership):
        return _CGROUPS / controller / version_1[1]
    return _CGROUPS / membership.rpartition("::/")[2].strip()


def is_version_1(cgroup: Path) -> bool:
    return (cgroup / "tasks").exists()


class MemoryCgroup:
    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._is_version_1 = path, is_version_1(path)
        if self._is_version_1:
            memory, swap = "memory.limit_in_bytes", ("memory.memsw.limit_in_bytes", limit)
        else:
            memory, swap = "memory.max", ("memory.swap.max", 0)
        (path / memory).write_text(str(limit))
        if (path / swap[0]).exists():
            (path / swap[0]).write_text(str(swap[1]))
        # A command that follows this joins first, so that all its memory is charged here.
        self.enter = ("sh", "-c", 'echo $$ >"$0" && exec "$@"', str(path / "cgroup.procs"))

    def _figures(self, name: str) -> dict[str, int]:
        rows = map(str.split, (self._path / name).read_text().splitlines())
        return {key: int(value) for key, value in rows}

    @property
    def oom_kills(self) -> int:
        events = "memory.oom_control" if self._is_version_1 else "memory.events"
        return self._figures(events)["oom_kill"]

    def charged(self) -> dict[str, int]:
        """At the limit the kernel takes back page cache and much of its own, but not the rest."""
        stat = self._figures("memory.stat")
        if self._is_version_1:
            anonymous, files = stat["rss"], stat["cache"]
            kernel = int((self._path / "memory.kmem.usage_in_bytes").read_text())
        else:
            anonymous, files, kernel = stat["anon"], stat["file"], stat.get("kernel", stat["slab"])
        tmpfs = stat["shmem"]
        return {
            "anonymous": anonymous,
            "tmpfs": tmpfs,
            "page cache": files - tmpfs,
            "kernel": kernel,
        }


@contextlib.contextmanager
def memory_cgroup(limit: int, parent: Path | None = None) -> Iterator[MemoryCgroup]:
    """Its processes must have ended before it is left."""
    path = (parent or own_cgroup("memory")) / f"logsidecar-benchmark-{os.getpid()}"
    path.mkdir()
    try:
        yield MemoryCgroup(path, limit)
    finally:
        path.rmdir()
