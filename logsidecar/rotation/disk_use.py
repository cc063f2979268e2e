"""What counts towards DISK_BYTES, for the budget, `status` and /metrics alike."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from logsidecar.account import DiskUse
from logsidecar.rotation import policy
from logsidecar.settings import Settings
from logsidecar.streams import Segment, Stream, files
from logsidecar.streams.format import ARCHIVE


def budgeted_bytes(settings: Settings, live: Iterable[tuple[Stream, int]]) -> int:
    """Given each live file's allocated bytes. One that must be left alone is not counted."""
    may_cut, may_remove = partial(policy.may_cut, settings), partial(policy.may_remove, settings)
    return sum(size for stream, size in live if may_cut(stream) or may_remove(stream))


def disk_use(
    settings: Settings, live: int, directories: Iterable[str], segments: Mapping[str, Segment]
) -> DiskUse:
    """`directories` hold the live files. One that has had 100,000 keeps its megabytes on ext4."""
    if live:
        live += sum(_allocated(settings.dir / directory) for directory in directories)
    state = _allocated(settings.state_dir / ARCHIVE)
    for directory, subdirectories, names in os.walk(settings.state_dir):
        subdirectories[:] = [name for name in subdirectories if name != ARCHIVE]
        for name in (*names, "."):
            if f"{os.path.basename(directory)}/{name}" not in segments:
                state += _allocated(f"{directory}/{name}")
    return DiskUse(live, sum(each.disk_bytes for each in segments.values()), state)


def _allocated(path: str | Path) -> int:
    with contextlib.suppress(OSError):
        return files.allocated(os.lstat(path))
    return 0
