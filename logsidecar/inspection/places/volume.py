"""The logs of a directory: those that its state knows, and files that no sidecar has seen."""

import contextlib
import json
import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator

from logsidecar.globs import original_name
from logsidecar.inspection.places.listing import Listing
from logsidecar.inspection.places.saved_state import SavedState
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.settings import Settings
from logsidecar.streams import Reader, Segments, Stream, files
from logsidecar.streams.format import stream_from_document
from logsidecar.streams.hosts import Hosts, host_at
from logsidecar.streams.mounts import on_one_filesystem
from logsidecar.streams.state import lock, tables
from logsidecar.streams.tailing import copies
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
        self.settings = settings
        self.selection = Selection(settings)
        self._own_output = OwnOutput()
        self._readers: list[VolumeReader] = []
        self._by_id: dict[str, VolumeReader] = {}
        self._unseen: dict[str, VolumeReader] = {}  # by the id that stands in
        self._documents: dict[str, str] = {}
        self._synced: tuple[int, int] | None = None
        self._since_ns = 0
        self._updated: dict[VolumeReader, tuple[int, int]] = {}
        self._listing = Listing(settings.dir, self.selection)
        self._descriptors: OrderedDict[VolumeReader, int] = OrderedDict()
        self._is_copy = self._is_following = False
        self._root_name = str(settings.dir)
        self._hosts: Hosts = []

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        self.state.close()

    def expired_until_ns(self) -> int:
        return int(self.state.read(tables.meta).get("expired_until_ns", 0))

    def forget_closed_before(self, since_ns: int) -> None:
        """An archive may hold more streams than the sidecar's container has memory for."""
        self._since_ns, self._synced = since_ns, None

    def reader_of(self, stream_id: str) -> VolumeReader | None:
        if stream_id not in self._by_id:
            self._take(stream_id, self.state.read(tables.saved_document, stream_id))
        return self._by_id.get(stream_id)

    def readers(self, wanted: Callable[[Reader], bool] = lambda reader: True) -> list[VolumeReader]:
        """Each with its present end. A later call gives the same objects, while they last."""

        def is_chosen(reader: VolumeReader) -> bool:
            paths = reader.stream.file, reader.path
            return any(path.startswith(self.within) for path in paths) and wanted(reader)

        self._list()
        self._sync()
        chosen = list(filter(is_chosen, self._readers))
        for reader in chosen:
            if self._may_have_changed(reader):
                reader.refresh()
        self._add_unseen_files()
        known = set(chosen)
        for reader in self._readers:
            if reader not in known and is_chosen(reader):
                reader.refresh()
                chosen.append(reader)
        for reader in chosen:
            self._name_host(reader)
        self._forget_gone()
        self._is_following = True
        return sorted(chosen, key=lambda reader: reader.order)

    def _name_host(self, reader: VolumeReader) -> None:
        if (host := host_at(self._hosts, reader.written_ns)) != reader.stream.host:
            reader.stream = reader.stream._replace(host=host)

    def _forget_gone(self) -> None:
        """A running sidecar may yet tell of a file that went before it had saved anything of it."""
        closed = (reader for reader in self._readers if reader.saved.closed)
        gone = {reader for reader in closed if reader.saved.id not in self._documents}
        if gone and lock.running_owner(self.state.directory):
            gone = {reader for reader in gone if reader.seen}
        for reader in gone:
            self._by_id.pop(reader.saved.id, None)
            self._updated.pop(reader, None)
            if reader in self._descriptors:
                os.close(self._descriptors.pop(reader))
        self._readers = [reader for reader in self._readers if reader not in gone]
        self._unseen = {key: each for key, each in self._unseen.items() if each not in gone}

    def status_of(self, reader: VolumeReader) -> os.stat_result | None:
        """Of its live file, when the directory was last listed."""
        return None if reader.finished else self._listing.files.get(reader.path)

    def peek(self, reader: Reader, size: int) -> bytes | None:
        """The end of the file at its path, unchecked and so at little cost. None if it has none."""
        if (status := self._listing.files.get(reader.path)) is None:
            return None
        with contextlib.suppress(OSError):
            fd = os.open(f"{self.root}/{reader.path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with files.closing(fd):
                return os.pread(fd, size, max(status.st_size - size, 0))
        return None

    def _may_have_changed(self, reader: VolumeReader) -> bool:
        if reader.saved.closed:
            return not reader.finished or reader.end < reader.saved.end
        status = self._listing.files.get(reader.path)
        if status is None or reader.is_presized or reader.end < reader.saved.end:
            return True
        replaced = status.st_ino != reader.saved.identity.inode and not self._is_copy
        return replaced or (status.st_size, status.st_mtime_ns) != reader.looked_at

    # The state

    def update(self, reader: VolumeReader) -> None:
        if (version := self.state.version()) in (self._synced, self._updated.get(reader)):
            return
        if not reader.seen:
            self._sync()
            return
        key = reader.saved.id
        self._take(key, self.state.read(tables.saved_document, key))
        self._updated[reader] = version

    def _sync(self) -> None:
        if (version := self.state.version()) == self._synced:
            return
        meta = self.state.read(tables.meta)
        self._hosts = meta.get("hosts", [])
        if self.root is None:
            self._root_name = meta.get("root", self._root_name)
        else:
            identity, _ = files.identify_directory(self.root)
            self._is_copy = meta.get("volume", [])[:2] != list(identity)
        documents = self.state.read(tables.stream_documents, self._since_ns)
        for stream_id in sorted(documents.keys() | self._documents.keys()):
            self._take(stream_id, documents.get(stream_id))
        self._synced = version

    def _take(self, stream_id: str, document: str | None) -> None:
        if document == self._documents.get(stream_id):
            return
        if document is None:
            del self._documents[stream_id]
            self._by_id[stream_id].give_up_file()
            return
        self._documents[stream_id] = document
        stream = stream_from_document(stream_id, json.loads(document))
        if (reader := self._by_id.get(stream_id) or self._claim(stream)) is None:
            reader = VolumeReader(self, stream, self._root_name, seen=True)
            self._readers.append(reader)
        elif not stream.closed and stream.identity != reader.saved.identity:
            self._change_file(reader, stream)
        self._by_id[stream_id] = reader
        reader.saved, reader.seen = stream, True
        reader.stream = reader.stream._replace(id=stream_id)

    def _change_file(self, reader: VolumeReader, stream: Stream) -> None:
        """Its stream has gone on in a copy, which may have passed for a log of its own."""
        if reader in self._descriptors:
            os.close(self._descriptors.pop(reader))
        reader.forget_file()
        if double := self._claim(stream):
            self._readers.remove(double)

    def _claim(self, stream: Stream) -> VolumeReader | None:
        """The log that was being read before a sidecar came to know it."""
        for key, reader in self._unseen.items():
            if stream.closed:  # it has forgotten its inode
                is_same = reader.saved.file == stream.file
            else:
                is_same = reader.saved.identity == stream.identity and on_one_filesystem(
                    self.settings.dir, reader.path, stream.path
                )
            if is_same:
                return self._unseen.pop(key)
        return None

    # The files

    def descriptor(self, reader: VolumeReader) -> int:
        if reader not in self._descriptors:
            self._descriptors[reader] = self._open(reader)
            if len(self._descriptors) > _OPEN_FILES:
                os.close(self._descriptors.popitem(last=False)[1])
        self._descriptors.move_to_end(reader)
        return self._descriptors[reader]

    def _open(self, reader: VolumeReader) -> int:
        for path in self._likely_paths(reader):
            try:
                fd = files.open_beneath(self.settings.dir, path)
            except OSError as error:
                if files.is_absent(error):
                    continue
                raise
            # In a copy every inode is new, and the content alone decides.
            in_place = self._is_copy and reader.seen and path == reader.saved.path
            if in_place or files.identify(fd) == reader.saved.identity:
                reader.path = path
                return fd
            os.close(fd)
        raise FileNotFoundError(reader.path)

    def _likely_paths(self, reader: VolumeReader) -> Iterator[str]:
        if self.root:
            yield from dict.fromkeys((reader.path, reader.saved.path))
        if path := self._listed_path(reader):
            yield path
            self._list()  # it has moved since
            if path := self._listed_path(reader):
                yield path

    def _listed_path(self, reader: VolumeReader) -> str | None:
        return self._listing.find(reader.saved.identity.inode, reader.path)

    def _list(self) -> None:
        if self.root:
            self._listing.renew(self._cannot_read)

    def _add_unseen_files(self) -> None:
        listing = self._listing
        following = (each for each in self._readers if not (each.finished or each.saved.closed))
        paths = (r.path if self._is_copy and r.seen else self._listed_path(r) for r in following)
        taken = {listing.key(path) for path in paths if path and path in listing.files}
        for path, status in listing.files.items():
            if listing.key(path) not in taken and self.selection.wants(path):
                taken.add(listing.key(path))
                self._add_unseen(path, status)

    def _add_unseen(self, path: str, status: os.stat_result) -> None:
        if self._own_output.includes(f"{self.root}/{path}", status):
            return
        try:
            fd = files.open_beneath(self.settings.dir, path)
        except OSError as error:
            self._cannot_read(path, error)
            return
        with files.closing(fd):
            identity = files.identify(fd)
            if self._is_following and self._may_prove_a_copy(path, fd, status):
                return
        if identity.inode != status.st_ino:
            return  # renamed since the listing
        key = f"unseen-{identity.inode}"
        if not on_one_filesystem(self.settings.dir, "", path):
            key += f"-{status.st_dev}"
        stream = Stream(key, path.removesuffix(ASIDE_SUFFIX), path, identity)
        self._unseen[key] = VolumeReader(self, stream, self._root_name, seen=False)
        self._readers.append(self._unseen[key])

    def _may_prove_a_copy(self, path: str, fd: int, status: os.stat_result) -> bool:
        """A running sidecar is given time to decide, so that its lines are not shown twice."""
        if abs(time.time() - status.st_ctime) > 2 * copies.WAIT_S:
            return False
        names = path, original_name(path)
        related = (r.saved for r in self._readers if r.seen and r.saved.path in names)
        is_alike = any(
            not status.st_size or copies.holds_start(stream, fd, layout)
            for stream in related
            for layout in copies.possible_layouts(stream)
            if not stream.closed
        )
        return is_alike and bool(lock.running_owner(self.state.directory))

    def _cannot_read(self, path: str, error: OSError) -> None:
        if not files.is_absent(error) and path not in self.unreadable:
            self.unreadable.add(path)
            where = self.settings.dir / path
            logger.warning("cannot read %s as uid %d: %s", where, os.geteuid(), error.strerror)
