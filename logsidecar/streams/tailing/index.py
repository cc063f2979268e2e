"""Which stream is at which path under DIR, and which cannot be found or read."""

import os
from collections import defaultdict
from pathlib import Path

from logsidecar.messages import Warnings
from logsidecar.streams.stream import Stream


class FileIndex:
    def __init__(self, root: Path) -> None:
        self.by_directory: defaultdict[str, dict[str, Stream]] = defaultdict(dict)  # then by path
        self.by_inode: dict[int, tuple[Stream, ...]] = {}  # filesystems share numbers
        self.unplaced: set[Stream] = set()  # no longer where they were
        self.settled: set[str] = set()  # directories that need no listing until they change
        self.unreadable: set[str] = set()
        self._root = root
        self._warnings = Warnings(__name__)

    def stream_at(self, path: str) -> Stream | None:
        return self.by_directory.get(os.path.dirname(path), {}).get(path)

    def directories_in_use(self) -> list[str]:
        return [directory for directory, streams in self.by_directory.items() if streams]

    def place(self, stream: Stream, path: str) -> None:
        self._remove(stream)
        if previous := self.stream_at(path):
            self.unplace(previous)
        stream.move(path)
        self.by_directory[os.path.dirname(path)][path] = stream
        if stream not in (others := self.by_inode.get(stream.identity.inode, ())):
            self.by_inode[stream.identity.inode] = (stream, *others)

    def unplace(self, stream: Stream) -> None:
        if not stream.closed:
            self._remove(stream)
            self.unplaced.add(stream)
            self.list_again(stream.path)

    def forget(self, stream: Stream) -> None:
        self._remove(stream)
        sharing = self.by_inode.pop(stream.identity.inode, ())
        if others := tuple(each for each in sharing if each is not stream):
            self.by_inode[stream.identity.inode] = others

    def _remove(self, stream: Stream) -> None:
        self.unplaced.discard(stream)
        if self.stream_at(stream.path) is stream:
            del self.by_directory[os.path.dirname(stream.path)][stream.path]

    def list_again(self, path: str) -> None:
        self.settled.discard(os.path.dirname(path))

    def cannot_read(self, path: str, error: OSError) -> None:
        self.unreadable.add(path)
        message = f"cannot read {self._root / path} as uid {os.geteuid()}: {error.strerror}"
        self._warnings.warn(error.errno, f"{message}; it is tried again")
