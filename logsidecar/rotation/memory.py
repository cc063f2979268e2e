"""Fits the budget to the container's memory, where the archive is kept in memory."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from logsidecar.settings import Settings
from logsidecar.streams import files, mounts
from logsidecar.units import MIB, format_size

_IN_MEMORY = (0x01021994, 0x858458F6)  # tmpfs and ramfs
_FOR_THE_PROCESS = 96 * MIB
_LEAST_PART = 8
_NO_LIMIT = 1 << 60  # cgroup v1 gives nearly the largest number that it has


def fit_budget(settings: Settings) -> Settings:
    """A budget that is lowered comes with a warning that says so."""
    room = room_for_state(settings)
    if not room or 0 < settings.disk_bytes <= room:
        return settings
    warning = (
        f"the budget is lowered to {format_size(room)}, as {settings.state_dir} is in memory and "
        f"counts towards the memory limit of {format_size(memory_limit() or 0)}; "
        "for more, raise that limit or use a volume on disk"
    )
    return dataclasses.replace(settings, disk_bytes=room, warnings=(*settings.warnings, warning))


def room_for_state(settings: Settings) -> int | None:
    """None if memory does not limit it. A page of a tmpfs is charged to whoever wrote it."""
    if not (settings.rotate_bytes and _is_in_memory(settings.state_dir)):
        return None
    limit = memory_limit()
    return limit and max(limit - _FOR_THE_PROCESS, limit // _LEAST_PART)


def _is_in_memory(path: Path) -> bool:
    with (
        contextlib.suppress(OSError),
        files.closing(os.open(files.nearest(path), os.O_RDONLY)) as fd,
    ):
        return mounts.filesystem_type(fd) in _IN_MEMORY
    return False


def memory_limit(root: Path = Path("/")) -> int | None:
    """The lowest of this process's cgroup and those above it."""
    limits = []
    with contextlib.suppress(OSError):
        for path in _limit_files(root):
            with contextlib.suppress(OSError, ValueError):  # cgroup v2 says "max"
                limits.append(int(path.read_text()))
    return min((each for each in limits if each < _NO_LIMIT), default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    """A container may see its own group at the top, under whatever name the host has for it."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes"
