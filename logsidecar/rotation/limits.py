"""What can run out: the budget, and the blocks and inodes of each filesystem in use."""

import contextlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from logsidecar.account import DiskUse
from logsidecar.rotation.disk_use import budgeted_bytes, disk_use
from logsidecar.streams import Store, Stream, files
from logsidecar.streams.state.space import space_at
from logsidecar.units import MIB

_MARGINS_PER_DISK = 16
_MAX_MARGIN_BYTES, _MAX_MARGIN_INODES = 4 * MIB, 256


class Level(NamedTuple):
    share: float  # of the budget, in use
    margins: int  # of a filesystem, free


# Writers do not wait, so freeing starts short of the limit, and goes on far enough to last.
FULL, PRESSED, EASED = Level(1, 1), Level(0.9, 2), Level(0.8, 3)


class Need(NamedTuple):
    """How much has to go. Below zero, it is how much room is left."""

    size: int = 0
    inodes: int = 0

    def __bool__(self) -> bool:
        return self.size > 0 or self.inodes > 0

    def less(self, size: int, inodes: int = 1) -> "Need":
        return Need(self.size - size, self.inodes - inodes)


class Allowance:
    """DISK_BYTES."""

    path = None
    holds_state = True

    def __init__(self, store: Store) -> None:
        self._settings, self._catalog, self._index = store.settings, store.catalog, store.live.index

    def holds(self, stream: Stream) -> bool:
        return True

    def use(self) -> DiskUse:
        live = ((stream, stream.disk_bytes) for stream in self._catalog.live())
        return self._use_with(budgeted_bytes(self._settings, live))

    def _use_with(self, live_bytes: int) -> DiskUse:
        directories = self._index.directories_in_use()
        return disk_use(self._settings, live_bytes, directories, self._catalog.segments)

    def need(self, level: Level) -> Need:
        if not (allowed := int(self._settings.disk_bytes * level.share)):
            return Need()
        at_most = self._use_with(sum(stream.disk_bytes for stream in self._catalog.live())).total
        return Need((self.use().total if at_most > allowed else at_most) - allowed)


@dataclass
class Disk:
    """A filesystem with logs or state on it."""

    path: Path
    directories: set[str]  # of its live files
    reserve_bytes: int = 0  # if the state is here

    @property
    def holds_state(self) -> bool:
        return self.reserve_bytes > 0

    def holds(self, stream: Stream) -> bool:
        return os.path.dirname(stream.path) in self.directories

    def need(self, level: Level) -> Need:
        space = space_at(self.path)
        size = self.reserve_bytes or min(space.size // _MARGINS_PER_DISK, _MAX_MARGIN_BYTES)
        inodes = min(space.inodes // _MARGINS_PER_DISK, _MAX_MARGIN_INODES)
        return Need(
            level.margins * size - space.free_bytes, level.margins * inodes - space.free_inodes
        )


Limit = Allowance | Disk


def disks_in_use(store: Store) -> list[Disk]:
    """The state's comes first, as cuts on the others need room there."""
    settings, by_device = store.settings, defaultdict[int, set[str]](set)
    for directory in store.live.index.directories_in_use():
        with contextlib.suppress(OSError):
            by_device[os.stat(f"{settings.dir}/{directory}").st_dev].add(directory)
    beside_state = by_device.pop(os.stat(files.nearest(settings.state_dir)).st_dev, set())
    disks = [Disk(settings.state_dir, beside_state, store.state.reserve.size)]
    for directories in by_device.values() if settings.rotate_bytes else ():
        if not space_at(path := settings.dir / min(directories)).is_read_only:
            disks.append(Disk(path, directories))
    return disks
