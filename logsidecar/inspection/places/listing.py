"""The files under DIR at one moment, and which of them is a stream's."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from logsidecar.streams.mounts import on_one_filesystem
from logsidecar.streams.tailing.selection import Selection


class Listing:
    def __init__(self, root: Path, selection: Selection) -> None:
        self.files: dict[str, os.stat_result] = {}
        self._root = root
        self._selection = selection
        self._by_inode: defaultdict[int, list[str]] = defaultdict(list)

    def renew(self, cannot_read: Callable[[str, OSError], None]) -> None:
        self.files, self._by_inode = {}, defaultdict(list)
        directories = [""]
        for directory in directories:
            try:
                for path, entry in self._selection.files_in(directory, directories):
                    with contextlib.suppress(FileNotFoundError):
                        self.files[path] = entry.stat(follow_symlinks=False)
                        self._by_inode[self.files[path].st_ino].append(path)
            except OSError as error:
                cannot_read(directory, error)

    def find(self, inode: int, last_path: str) -> str | None:
        """Where a file is that may have been renamed."""
        paths = self._by_inode.get(inode, [])
        if last_path in paths:
            return last_path
        return next((p for p in paths if on_one_filesystem(self._root, last_path, p)), None)

    def key(self, path: str) -> tuple[int, int]:
        """The same for all names of one file."""
        return self.files[path].st_dev, self.files[path].st_ino
