"""The logs of a directory: those that its state knows, and files that no sidecar has seen."""

import dataclasses
import logging
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path

from logsidecar.inspection.places.place import Log, Segments
from logsidecar.inspection.places.saved_state import SavedState
from logsidecar.inspection.places.volume_reader import LiveLog
from logsidecar.settings import Settings
from logsidecar.streams import files
from logsidecar.streams.model import FileId, Stream
from logsidecar.streams.state.database import stream_from_document
from logsidecar.streams.tailing.selection import ASIDE_SUFFIX, OwnOutput, Selection

logger = logging.getLogger(__name__)

_OPEN_FILES = 128  # macOS allows 256


class Volume:
    def __init__(self, settings: Settings, *, with_files: bool = True, within: str = "") -> None:
        """Without files, only the state directory is read. `within` names a subdirectory."""
        self.within = within
        self.state = SavedState(settings.state_dir)
        self.segments = Segments(lambda name: (settings.state_dir / name).open("rb"))
        self.root = settings.dir if with_files and settings.dir.is_dir() else None
        self.where = str(settings.dir if self.root else settings.state_dir)
        self.unreadable: set[str] = set()
        self._settings = settings
        self._selection = Selection(settings)
        self._own_output = OwnOutput()
        self._logs: list[LiveLog] = []
        self._by_id: dict[str, LiveLog] = {}
        self._unseen: dict[int, LiveLog] = {}  # by inode
        self._documents: dict[str, str] = {}
        self._synced: tuple[int, int] | None = None
        self._updated: dict[LiveLog, tuple[int, int]] = {}
        self._listed: dict[str, os.stat_result] = {}
        self._paths: dict[int, str] = {}  # by inode
        self._descriptors: OrderedDict[LiveLog, int] = OrderedDict()
        self._is_copy = False
        self._root_name = str(settings.dir)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        self.state.close()

    def logs(self, wanted: Callable[[Log], bool] = lambda log: True) -> list[LiveLog]:
        """Each with its present end. A later call gives the same objects, and any new ones."""

        def is_chosen(log: LiveLog) -> bool:
            inside = log.stream.file.startswith(self.within) or log.path.startswith(self.within)
            return inside and wanted(log)

        self._list()
        self._sync()
        chosen = list(filter(is_chosen, self._logs))
        for log in chosen:
            if self._may_have_changed(log):
                log.refresh()
        self._add_unseen_files()
        known = set(chosen)
        for log in self._logs:
            if log not in known and is_chosen(log):
                log.refresh()
                chosen.append(log)
        return sorted(chosen, key=lambda log: log.order)

    def status_of(self, log: LiveLog) -> os.stat_result | None:
        """Of its live file, when the directory was last listed."""
        return None if log.finished else self._listed.get(log.path)

    def _may_have_changed(self, log: LiveLog) -> bool:
        if log.saved.closed:
            return not log.finished or log.end < log.saved.end
        status = self._listed.get(log.path)
        if status is None or log.end < log.saved.end:
            return True
        replaced = status.st_ino != log.saved.identity.inode and not self._is_copy
        return replaced or (status.st_size, status.st_mtime_ns) != log.looked_at

    # The state

    def update(self, log: LiveLog) -> None:
        version = self.state.version()
        if version in (self._synced, self._updated.get(log)):
            return
        if not log.seen:
            self._sync()
            return
        rows = self.state.query("SELECT document FROM streams WHERE id = ?", log.saved.id)
        self._take(log.saved.id, rows[0][0] if rows else None)
        self._updated[log] = version

    def _sync(self) -> None:
        version = self.state.version()
        if version == self._synced:
            return
        meta = self.state.meta()
        if self.root is None:
            self._root_name = meta.get("root", self._root_name)
        else:
            self._is_copy = meta.get("volume", [])[:2] != list(_identify_directory(self.root))
        documents = dict(self.state.query("SELECT id, document FROM streams"))
        for stream_id in sorted(documents.keys() | self._documents.keys()):
            self._take(stream_id, documents.get(stream_id))
        self._synced = version

    def _take(self, stream_id: str, document: str | None) -> None:
        if document == self._documents.get(stream_id):
            return
        if document is None:
            del self._documents[stream_id]
            gone = self._by_id[stream_id]
            gone.saved = dataclasses.replace(gone.saved, closed=True)
            return
        self._documents[stream_id] = document
        stream = stream_from_document(stream_id, document)
        log = self._by_id.get(stream_id) or self._claim(stream)
        if log is None:
            log = LiveLog(self, stream, self._root_name, seen=True)
            self._logs.append(log)
        self._by_id[stream_id] = log
        log.saved, log.seen = stream, True
        log.stream = log.stream._replace(id=stream_id)

    def _claim(self, stream: Stream) -> LiveLog | None:
        """The log that was being read before a sidecar came to know it."""
        for inode, log in self._unseen.items():
            # A closed stream has forgotten its inode.
            same = log.saved.file == stream.file if stream.closed else False
            if same or log.saved.identity == stream.identity:
                return self._unseen.pop(inode)
        return None

    # The files

    def descriptor(self, log: LiveLog) -> int:
        if log not in self._descriptors:
            self._descriptors[log] = self._open(log)
            if len(self._descriptors) > _OPEN_FILES:
                os.close(self._descriptors.popitem(last=False)[1])
        self._descriptors.move_to_end(log)
        return self._descriptors[log]

    def _open(self, log: LiveLog) -> int:
        for path in self._likely_paths(log):
            try:
                fd = files.open_beneath(self._settings.dir, path)
            except OSError as error:
                if files.is_absent(error):
                    continue
                raise
            # In a copy every inode is new, and the content alone decides.
            in_place = self._is_copy and log.seen and path == log.saved.path
            if in_place or files.identify(fd) == log.saved.identity:
                log.path = path
                return fd
            os.close(fd)
        raise FileNotFoundError(log.path)

    def _likely_paths(self, log: LiveLog) -> Iterator[str]:
        inode = log.saved.identity.inode
        if self.root:
            yield from dict.fromkeys((log.path, log.saved.path))
        if inode in self._paths:
            yield self._paths[inode]
            self._list()  # it has moved since
            if inode in self._paths:
                yield self._paths[inode]

    def _list(self) -> None:
        self._listed = {}
        directories = [""] if self.root else []
        for directory in directories:
            try:
                directories += self._list_directory(directory)
            except OSError as error:
                self._cannot_read(directory, error)
        self._paths = {status.st_ino: path for path, status in self._listed.items()}

    def _list_directory(self, directory: str) -> list[str]:
        names = []
        with os.scandir(self._settings.dir / directory) as entries:
            for entry in entries:
                try:
                    if entry.is_dir(follow_symlinks=False):
                        names.append(entry.name)
                    elif entry.is_file(follow_symlinks=False):
                        path = os.path.join(directory, entry.name)
                        self._listed[path] = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
        return self._selection.subdirectories(directory, names)

    def _add_unseen_files(self) -> None:
        following = [log for log in self._logs if not (log.finished or log.saved.closed)]
        if self._is_copy:
            listed = (self._listed.get(log.path) for log in following if log.seen)
            taken = {status.st_ino for status in listed if status}
            taken |= {log.saved.identity.inode for log in following if not log.seen}
        else:
            taken = {log.saved.identity.inode for log in following}
        for path, status in list(self._listed.items()):
            if status.st_ino not in taken and self._selection.wants(path):
                taken.add(status.st_ino)
                self._add_unseen(path, status)

    def _add_unseen(self, path: str, status: os.stat_result) -> None:
        if self._own_output.includes(f"{self.root}/{path}", status):
            return
        try:
            fd = files.open_beneath(self._settings.dir, path)
        except OSError as error:
            self._cannot_read(path, error)
            return
        identity = files.identify(fd)
        os.close(fd)
        if identity.inode != status.st_ino:
            return  # renamed since the listing
        stream = Stream(f"unseen-{identity.inode}", path.removesuffix(ASIDE_SUFFIX), path, identity)
        log = self._unseen[identity.inode] = LiveLog(self, stream, self._root_name, seen=False)
        self._logs.append(log)

    def _cannot_read(self, path: str, error: OSError) -> None:
        if not files.is_absent(error) and path not in self.unreadable:
            self.unreadable.add(path)
            where = self._settings.dir / path
            logger.warning("cannot read %s as uid %d: %s", where, os.geteuid(), error.strerror)


def _identify_directory(path: Path) -> FileId:
    fd = os.open(path, os.O_RDONLY)
    try:
        return files.identify(fd)
    finally:
        os.close(fd)
