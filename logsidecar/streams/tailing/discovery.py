"""Finds files as they appear, and follows them through renames and deletions."""

import contextlib
import errno
import logging
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field

from logsidecar.globs import without_backup_number
from logsidecar.messages import Warnings
from logsidecar.streams import files
from logsidecar.streams.model import FileId, Stream
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.tailing.live import TRUNCATED, LiveFiles
from logsidecar.streams.tailing.selection import ASIDE_SUFFIX, OwnOutput, Selection

log = logging.getLogger(__name__)

# A change in the same clock tick as the last listing leaves a directory's time stamp as it was.
_SETTLE_S = 2
_LISTINGS_WHILE_SHIFTING = 20


@dataclass(slots=True)
class _Listing:
    version: tuple[int, int, int] = (0, 0, 0)
    changed_at: float = 0
    settled: bool = False
    disk_bytes: int = 0
    subdirectories: list[str] = field(default_factory=list)


class Discovery:
    def __init__(
        self, catalog: Catalog, live: LiveFiles, selection: Selection, own_output: OwnOutput
    ) -> None:
        self._catalog = catalog
        self._live = live
        self._selection = selection
        self._own_output = own_output
        self._warnings = Warnings(__name__)
        self._listings: dict[str, _Listing] = {}
        self._placed: defaultdict[str, dict[str, Stream]] = defaultdict(dict)  # by directory, path
        self._by_inode: dict[int, Stream] = {}
        self._unplaced: set[Stream] = set()
        self._scans = 0
        self.unreadable: set[str] = set()
        live.on_replaced = self._replace
        live.is_placed = lambda stream: self.stream_at(stream.path) is stream
        live.on_copied = self._follow_copy
        catalog.listeners.append(self._forget_if_closed)
        self._close_superseded()
        for stream in sorted(catalog.live(), key=lambda each: each.id):  # the newest keeps a path
            if selection.wants(stream.file):
                self._place(stream, stream.path)
            else:
                live.close(stream, "INCLUDE or EXCLUDE now leaves the file out")

    def _close_superseded(self) -> None:
        """A segment does not say that its file was later truncated, and began a new stream."""
        newest: dict[FileId, Stream] = {}
        for stream in sorted(self._catalog.live(), key=lambda each: each.id):
            if older := newest.get(stream.identity):
                self._live.close(older, TRUNCATED)
            newest[stream.identity] = stream

    @property
    def directories(self) -> frozenset[str]:
        return frozenset(self._listings)

    @property
    def directory_bytes(self) -> int:
        """Of those that hold logs. One that has had 100,000 files keeps its megabytes on ext4."""
        listings = self._listings.items()
        return sum(listing.disk_bytes for name, listing in listings if self._placed.get(name))

    def stream_at(self, path: str) -> Stream | None:
        return self._placed.get(os.path.dirname(path), {}).get(path)

    def refresh(self, stream: Stream) -> bool:
        """As LiveFiles.refresh, but one bad file never stops the others."""
        try:
            changed = self._live.refresh(stream)
        except OSError as error:
            if error.errno == errno.ESTALE:  # a descriptor keeps no file that another host deleted
                self._live.descriptors.release(stream)
            if files.is_absent(error):
                self._unplace(stream)
            else:
                self._cannot_read(stream.path, error)
            return False
        self.unreadable.discard(stream.path)
        return changed

    def scan(self) -> None:
        """Lists the directories that have changed."""
        if not self._scans:
            for stream in self._catalog.live():
                self.refresh(stream)
        self._scan_in_order()
        if self._unplaced:
            if any(map(self._has_a_name, self._unplaced)):
                for listing in self._listings.values():
                    listing.settled = False
            self._scan_in_order()  # a listing can miss a file that is renamed meanwhile
        for stream in [each for each in self._unplaced if not each.frozen]:
            self._unplaced.discard(stream)
            if self._live.descriptors.peek(stream) is None:
                self._live.close(stream, "the file was deleted by someone else")
            else:
                stream.detached = True
                self._catalog.changed(stream)
        self._scans += 1

    def _has_a_name(self, stream: Stream) -> bool:
        """It may have had a second one all along, in a directory that has not changed."""
        held = self._live.descriptors.peek(stream)
        with contextlib.suppress(OSError):
            return held is not None and os.fstat(held).st_nlink > 0
        return False

    def _scan_in_order(self) -> None:
        """Lists again while a writer shifts its backups, or a newer file could be begun first."""
        doubted: set[tuple[str, int]] = set()
        for tries_left in reversed(range(_LISTINGS_WHILE_SHIFTING)):
            shifting: set[str] = set()
            for path, inode in self._list_unknown():
                found = self._open(path)
                name = without_backup_number(path)
                moved = found is None or found[1].st_ino != inode
                # What differs twice in the same way is a filesystem's habit, not a rename.
                if moved and tries_left and (path, inode) not in doubted:
                    doubted.add((path, inode))
                    shifting.add(name)
                    self._list_again(path)
                if found:
                    self._consider(path, *found, may_begin=name not in shifting)
            if not shifting:
                return

    def _list_unknown(self) -> list[tuple[str, int]]:
        unknown: list[tuple[str, int]] = []
        visited = [""]
        for directory in visited:
            visited += self._visit(directory, unknown)
        for directory in (self._listings.keys() | self._placed.keys()) - set(visited):
            self._listings.pop(directory, None)
            if not any(directory.startswith(f"{each}/") for each in self.unreadable):
                for stream in list(self._placed[directory].values()):
                    self._unplace(stream)
                del self._placed[directory]
        # Oldest backup first, so that a first start sends app.log.2, app.log.1, app.log in order.
        return [
            (path, inode)
            for path, inode in sorted(unknown, key=_age_order)
            if inode in self._by_inode or self._selection.wants(path)
        ]

    def _visit(self, directory: str, unknown: list[tuple[str, int]]) -> list[str]:
        listing = self._listings.setdefault(directory, _Listing())
        try:
            status = os.stat(self._live.root / directory)
            listing.disk_bytes = files.allocated(status)
            version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
            now = time.monotonic()
            if version != listing.version:
                listing.version, listing.changed_at, listing.settled = version, now, False
            if not listing.settled:
                listing.subdirectories = self._list(directory, unknown)
                listing.settled = now - listing.changed_at > _SETTLE_S
                self.unreadable.discard(directory)
        except OSError as error:
            if not files.is_absent(error):
                self._cannot_read(directory, error)
            else:
                listing.subdirectories = []
                for stream in list(self._placed[directory].values()):
                    self._unplace(stream)
        return listing.subdirectories

    def _list(self, directory: str, unknown: list[tuple[str, int]]) -> list[str]:
        placed, prefix = self._placed[directory], os.path.join(directory, "")
        absent = set(placed.values())
        subdirectories = []
        with os.scandir(self._live.root / directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    subdirectories.append(entry.name)
                elif entry.is_file(follow_symlinks=False):
                    stream = placed.get(path := prefix + entry.name)
                    if stream and _is_file_of(entry, stream):
                        absent.discard(stream)
                    else:
                        unknown.append((path, entry.inode()))
        for stream in absent:
            self._unplace(stream)
        tried_anew = {path for path in self.unreadable if os.path.dirname(path) == directory}
        self.unreadable -= tried_anew - placed.keys()
        return self._selection.subdirectories(directory, subdirectories)

    def _open(self, path: str) -> tuple[int, os.stat_result] | None:
        try:
            fd = files.open_beneath(self._live.root, path)
        except OSError as error:
            if not files.is_absent(error):
                self._cannot_read(path, error)
                self._list_again(path)
            return None
        return fd, os.fstat(fd)

    def _consider(self, path: str, fd: int, status: os.stat_result, *, may_begin: bool) -> None:
        known = self._by_inode.get(status.st_ino)
        if known and self._is_same_file(known, path, fd):
            os.close(fd)
            if not self._is_at_its_path(known):  # else this is a second name for it
                self._place(known, path)
                self._catalog.changed(known)
                self.refresh(known)
        elif (
            may_begin
            and self._selection.wants(path)
            and not self._own_output.includes(f"{self._live.root}/{path}", status)
        ):
            self._begin(path, fd, status)
        else:
            os.close(fd)

    def _begin(self, path: str, fd: int, status: os.stat_result) -> None:
        stream = self._live.adopt(path, fd)
        stream.file = path.removesuffix(ASIDE_SUFFIX)
        first_run_ns = self._catalog.meta.get("first_run_ns")
        stream.written = first_run_ns is not None and status.st_mtime_ns >= first_run_ns
        stream.found_at = time.monotonic() if self._scans else 0
        self._place(stream, path)
        self.refresh(stream)

    def _is_same_file(self, stream: Stream, path: str, fd: int) -> bool:
        held = self._live.descriptors.peek(stream)
        if held is not None:
            return os.path.sameopenfile(held, fd)
        if files.identify(fd) != stream.identity:
            return False
        # Without a generation the inode may have been reused, so the name must be a likely one.
        return bool(stream.identity.generation) or _stem(path).startswith(_stem(stream.path))

    def _is_at_its_path(self, stream: Stream) -> bool:
        try:
            status = os.lstat(self._live.root / stream.path)
        except OSError:
            return False
        return status.st_ino == stream.identity.inode and self.stream_at(stream.path) is stream

    def _place(self, stream: Stream, path: str) -> None:
        self._remove(stream)
        if previous := self.stream_at(path):
            self._unplace(previous)
        stream.path, stream.detached = path, False
        self._placed[os.path.dirname(path)][path] = stream
        self._by_inode[stream.identity.inode] = stream

    def moved(self, stream: Stream, path: str) -> None:
        """Notes a rename that the sidecar made itself."""
        self._place(stream, path)
        self._catalog.changed(stream)

    def _unplace(self, stream: Stream) -> None:
        if not stream.closed:
            self._remove(stream)
            self._unplaced.add(stream)
            self._list_again(stream.path)

    def _remove(self, stream: Stream) -> None:
        self._unplaced.discard(stream)
        if self.stream_at(stream.path) is stream:
            del self._placed[os.path.dirname(stream.path)][stream.path]

    def _list_again(self, path: str) -> None:
        if listing := self._listings.get(os.path.dirname(path)):
            listing.settled = False

    def _replace(self, old: Stream, new: Stream) -> None:
        if not new.detached:
            self._place(new, old.path)

    def _follow_copy(self, stream: Stream, old_inode: int) -> None:
        if self._by_inode.get(old_inode) is stream:
            del self._by_inode[old_inode]
        self._by_inode[stream.identity.inode] = stream

    def _forget_if_closed(self, stream: Stream) -> None:
        if stream.closed:
            self._remove(stream)
            if self._by_inode.get(stream.identity.inode) is stream:
                del self._by_inode[stream.identity.inode]

    def _cannot_read(self, path: str, error: OSError) -> None:
        self.unreadable.add(path)
        message = f"cannot read {self._live.root / path} as uid {os.geteuid()}: {error.strerror}"
        self._warnings.warn(error.errno, f"{message}; it is tried again")


def _is_file_of(entry: os.DirEntry[str], stream: Stream) -> bool:
    try:
        # Some filesystems list another inode number than stat gives.
        inode = stream.identity.inode
        return entry.inode() == inode or entry.stat(follow_symlinks=False).st_ino == inode
    except FileNotFoundError:
        return False


def _stem(path: str) -> str:
    return without_backup_number(os.path.basename(path).removesuffix(ASIDE_SUFFIX))


def _age_order(found: tuple[str, int]) -> tuple[str, int]:
    original = without_backup_number(found[0])
    return original, -int(found[0][len(original) + 1 :] or 0)
