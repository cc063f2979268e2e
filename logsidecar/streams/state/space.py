"""How much room a filesystem has left."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from logsidecar.streams import files


class Space(NamedTuple):
    """What a filesystem does not count is endless: btrfs's inodes, and everything on some FUSE."""

    size: int
    free_bytes: int
    inodes: int
    free_inodes: int
    is_read_only: bool


def space_at(path: Path) -> Space:
    status = os.statvfs(files.nearest(path))
    free = status.f_bfree if os.geteuid() == 0 else status.f_bavail
    endless = sys.maxsize, sys.maxsize
    sizes = status.f_blocks * status.f_frsize, free * status.f_frsize
    return Space(
        *(sizes if status.f_blocks else endless),
        *((status.f_files, status.f_favail) if status.f_files else endless),
        bool(status.f_flag & os.ST_RDONLY),
    )
