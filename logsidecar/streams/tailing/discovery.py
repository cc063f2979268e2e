"""Finds files as they appear, and follows them through renames and deletions."""

import contextlib
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field

from logsidecar.globs import split_backup_number, without_backup_number
from logsidecar.streams import files
from logsidecar.streams.model import FileId
from logsidecar.streams.mounts import has_a_name, on_one_filesystem
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing.copies import Copies
from logsidecar.streams.tailing.live import DELETED, TRUNCATED, LiveFiles
from logsidecar.streams.tailing.newest import Newest
from logsidecar.streams.tailing.selection import ASIDE_SUFFIX, OwnOutput, Selection

# A change in the same clock tick as the last listing leaves a directory's time stamp as it was.
_SETTLE_S = 2
_LISTINGS_WHILE_SHIFTING = 20
_ROOM_FOR_NEWEST = 1000  # beyond `max_live`


@dataclass(slots=True)
class _Listing:
    version: tuple[int, int, int] = (0, 0, 0)
    changed_at: float = 0
    subdirectories: list[str] = field(default_factory=list)


class Discovery:
    def __init__(
        self,
        catalog: Catalog,
        live: LiveFiles,
        selection: Selection,
        own_output: OwnOutput,
        max_live: int,
    ) -> None:
        self.max_live = max_live  # further files are left for a later scan
        self.is_holding_back = False
        self._catalog = catalog
        self._live = live
        self._selection = selection
        self._own_output = own_output
        self._index = live.index
        self._listings: dict[str, _Listing] = {}
        self._scans = 0
        self._copies, self._newest = Copies(live, selection), Newest()
        self._may_wait = False  # for a new file to prove a copy
        self._close_superseded()
        for stream in sorted(catalog.live(), key=lambda each: each.id):  # the newest keeps a path
            if selection.wants(stream.file):
                self._index.place(stream, stream.path)
            else:
                live.close(stream, "INCLUDE or EXCLUDE now leaves the file out")

    def _close_superseded(self) -> None:
        """A segment does not say that its file was later truncated, and began a new stream."""
        alike: defaultdict[FileId, list[Stream]] = defaultdict(list)
        for stream in sorted(self._catalog.live(), key=lambda each: each.id):
            for older in alike[stream.identity]:
                if not older.closed and on_one_filesystem(self._live.root, older.path, stream.path):
                    self._live.close(older, TRUNCATED)
            alike[stream.identity].append(stream)

    @property
    def directories(self) -> frozenset[str]:
        return frozenset(self._listings)

    def close(self) -> None:
        self._copies.forget(everything=True)

    def scan(self, *, last: bool = False) -> None:
        """Lists the directories that have changed. The `last` scan trusts no cached time stamp."""
        if last:
            for directory in self._listings:
                files.revalidate(self._live.root / directory)
        self._may_wait = bool(self._scans) and not last
        if not self._scans:
            for stream in self._catalog.live():
                self._live.refresh(stream)
        self._scan_in_order()
        if self._index.unplaced:
            if any(map(self._has_a_name, self._index.unplaced)):
                self._index.settled.clear()
            self._scan_in_order()  # a listing can miss a file that is renamed meanwhile
        self._copies.forget()
        for stream in [each for each in self._index.unplaced if not self._is_busy(each)]:
            self._index.unplaced.discard(stream)
            if self._live.descriptors.peek(stream) is None:
                self._live.close(stream, DELETED)
            else:
                stream.detach()
        self._scans += 1

    def _is_busy(self, stream: Stream) -> bool:
        return stream.frozen or stream in self._live.being_cut

    def _has_a_name(self, stream: Stream) -> bool:
        """It may have had a second one all along, in a directory that has not changed."""
        held = self._live.descriptors.peek(stream)
        with contextlib.suppress(OSError):
            return held is not None and has_a_name(held)
        return False

    def _scan_in_order(self) -> None:
        """Lists again while a writer shifts its backups, or a newer file could be begun first."""
        mismatched: set[tuple[str, int]] = set()
        for tries_left in reversed(range(_LISTINGS_WHILE_SHIFTING)):
            shifting: set[str] = set()
            unknown = self._list_unknown()
            replaced = self._replaced(unknown)
            for path, inode in unknown:
                found = self._open(path)
                name = without_backup_number(path)
                moved = found is None or found[1].st_ino != inode
                # What differs twice in the same way is a filesystem's habit, not a rename.
                if moved and tries_left and (path, inode) not in mismatched:
                    mismatched.add((path, inode))
                    shifting.add(name)
                    self._index.list_again(path)
                if found:
                    self._consider(path, *found, replaced.get(path), name not in shifting)
            if not shifting:
                return

    def _replaced(self, unknown: list[tuple[str, int]]) -> dict[str, Stream]:
        """By path, the streams whose file has not been renamed and has another in its place."""
        if not self._index.unplaced:
            return {}
        inodes, paths = dict(unknown), {inode: path for path, inode in unknown}
        left = (each for each in self._index.unplaced if each.path in inodes)
        return {s.path: s for s in left if not self._is_at(s, paths.get(s.identity.inode))}

    def _is_at(self, stream: Stream, path: str | None) -> bool:
        if self._has_a_name(stream):
            return True
        if not (path and (found := self._open(path))):
            return False
        with files.closing(found[0]) as fd:
            return self._is_same_file(stream, path, fd)

    def _list_unknown(self) -> list[tuple[str, int]]:
        unknown: list[tuple[str, int]] = []
        visited, self.is_holding_back = [""], False
        self._newest.begin_listing()
        for directory in visited:
            visited += self._visit(directory, unknown)
        room = self.max_live + _ROOM_FOR_NEWEST - self._catalog.live_count - len(unknown)
        unknown += self._newest.take(room)
        for directory in (self._listings.keys() | self._index.by_directory.keys()) - set(visited):
            self._listings.pop(directory, None)
            self._index.settled.discard(directory)
            if not any(directory.startswith(f"{each}/") for each in self._index.unreadable):
                for stream in list(self._index.by_directory[directory].values()):
                    self._index.unplace(stream)
                del self._index.by_directory[directory]
        # Oldest backup first, so that a first start sends app.log.2, app.log.1, app.log in order.
        return sorted(unknown, key=_age_order)

    def _visit(self, directory: str, unknown: list[tuple[str, int]]) -> list[str]:
        listing = self._listings.setdefault(directory, _Listing())
        try:
            status = os.stat(self._live.root / directory)
            version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
            now = time.monotonic()
            if version != listing.version:
                listing.version, listing.changed_at = version, now
                self._index.settled.discard(directory)
            if directory not in self._index.settled:
                listing.subdirectories = self._list(directory, unknown)
                if now - listing.changed_at > _SETTLE_S and not self.is_holding_back:
                    self._index.settled.add(directory)
                self._index.unreadable.discard(directory)
        except OSError as error:
            if not files.is_absent(error):
                self._index.cannot_read(directory, error)
            else:
                listing.subdirectories = []
                for stream in list(self._index.by_directory[directory].values()):
                    self._index.unplace(stream)
        return listing.subdirectories

    def _list(self, directory: str, unknown: list[tuple[str, int]]) -> list[str]:
        placed = self._index.by_directory[directory]
        absent = set(placed.values())
        subdirectories: list[str] = []
        known, room = self._index.by_inode, self.max_live - self._catalog.live_count
        for path, entry in self._selection.files_in(directory, subdirectories):
            stream = placed.get(path)
            if stream and _is_file_of(entry, stream):
                absent.discard(stream)
            elif entry.inode() in known:
                unknown.append((path, entry.inode()))
            elif (self._newest.is_due or not self.is_holding_back) and self._selection.wants(path):
                self.is_holding_back |= len(unknown) >= room
                if self.is_holding_back:
                    self._newest.offer(path, entry)
                else:
                    unknown.append((path, entry.inode()))
        for stream in absent:
            self._index.unplace(stream)
        tried_anew = {path for path in self._index.unreadable if os.path.dirname(path) == directory}
        self._index.unreadable -= tried_anew - placed.keys()
        return subdirectories

    def _open(self, path: str) -> tuple[int, os.stat_result] | None:
        try:
            fd = files.open_beneath(self._live.root, path)
        except OSError as error:
            if not files.is_absent(error):
                self._index.cannot_read(path, error)
                self._index.list_again(path)
            return None
        return fd, os.fstat(fd)

    def _consider(
        self, path: str, fd: int, status: os.stat_result, replaced: Stream | None, may_begin: bool
    ) -> None:
        sharing = self._index.by_inode.get(status.st_ino, ())
        if known := next((each for each in sharing if self._is_same_file(each, path, fd)), None):
            os.close(fd)
            if not self._is_at_its_path(known):  # else this is a second name for it
                self._index.place(known, path)
                self._live.refresh(known)
        elif may_begin and self._is_new_log(path, status) and not self._is_copy(path, fd, replaced):
            self._begin(path, fd, status)
        else:
            os.close(fd)

    def _is_new_log(self, path: str, status: os.stat_result) -> bool:
        whole_path = f"{self._live.root}/{path}"
        return self._selection.wants(path) and not self._own_output.includes(whole_path, status)

    def _is_copy(self, path: str, fd: int, replaced: Stream | None) -> bool:
        """True if a stream has gone on in it, or if a later scan is to decide."""
        with contextlib.suppress(OSError):  # in doubt it is sent
            if replaced and replaced in self._index.unplaced:
                if self._is_busy(replaced):
                    self._index.list_again(path)
                    return self._may_wait
                if self._copies.replace(replaced, fd):
                    return True
            return self._copies.hold_back(path, fd, may_wait=self._may_wait)
        return False

    def _begin(self, path: str, fd: int, status: os.stat_result) -> None:
        first_run_ns = self._catalog.meta.get("first_run_ns")
        written = first_run_ns is not None and status.st_mtime_ns >= first_run_ns
        file, found_at = path.removesuffix(ASIDE_SUFFIX), time.monotonic() if self._scans else 0
        stream = self._live.adopt(file, path, fd, written=written, found_at=found_at)
        self._index.place(stream, path)
        self._live.refresh(stream)

    def _is_same_file(self, stream: Stream, path: str, fd: int) -> bool:
        held = self._live.descriptors.peek(stream)
        if held is not None:
            return os.path.sameopenfile(held, fd)
        if files.identify(fd) != stream.identity:
            return False
        if not on_one_filesystem(self._live.root, stream.path, path):
            return False
        # Without a generation the inode may have been reused, so the name must be a likely one.
        return bool(stream.identity.generation) or _stem(path).startswith(_stem(stream.path))

    def _is_at_its_path(self, stream: Stream) -> bool:
        with contextlib.suppress(OSError):
            is_there = os.lstat(self._live.root / stream.path).st_ino == stream.identity.inode
            return is_there and self._index.stream_at(stream.path) is stream
        return False


def _is_file_of(entry: os.DirEntry[str], stream: Stream) -> bool:
    inode = stream.identity.inode
    with contextlib.suppress(FileNotFoundError):  # some filesystems list other numbers than stat
        return entry.inode() == inode or entry.stat(follow_symlinks=False).st_ino == inode
    return False


def _stem(path: str) -> str:
    return without_backup_number(os.path.basename(path).removesuffix(ASIDE_SUFFIX))


def _age_order(found: tuple[str, int]) -> tuple[str, int]:
    original, backup = split_backup_number(found[0])
    return original, -backup
