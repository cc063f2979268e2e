"""Disk space that is kept back, so that a full disk leaves room to archive one segment."""

import contextlib
import os
from pathlib import Path

from logsidecar.streams.format import RESERVE
from logsidecar.streams.state.space import space_at


class Reserve:
    def __init__(self, state_dir: Path, size: int) -> None:
        self._path = state_dir / RESERVE
        self.size = size

    def release(self) -> bool:
        with contextlib.suppress(OSError):
            self._path.unlink()
            return True
        return False

    def refill(self) -> None:
        """Only once the disk has room to spare, so as not to take the writers' last blocks."""
        with contextlib.suppress(OSError):
            is_whole = self._path.exists() and self._path.stat().st_size == self.size
            if is_whole or space_at(self._path.parent).free_bytes < 2 * self.size:
                return
            self.release()
            with self._path.open("xb") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, self.size)
                else:
                    file.write(os.urandom(self.size))
