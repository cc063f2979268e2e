"""Opens a state directory and its streams, and brings the two into agreement."""

import contextlib
import copy
import logging
import os
import sys

from logsidecar.settings import Settings
from logsidecar.streams import archive, files, own_reader
from logsidecar.streams.format import DAMAGED
from logsidecar.streams.hosts import with_this_host
from logsidecar.streams.indexing import recover_archive
from logsidecar.streams.state.directory import StateDirectory
from logsidecar.streams.state.thinning import Thinning
from logsidecar.streams.tailing.discovery import Discovery
from logsidecar.streams.tailing.live import LiveFiles
from logsidecar.streams.tailing.selection import OwnOutput, Selection

log = logging.getLogger(__name__)

# Finished files are removed only above MAX_FILES, so there has to be room beyond it.
_SPARE_FILES = 1000


class Store:
    def __init__(
        self, settings: Settings, own_output: OwnOutput, waiting_since_ns: int = 0
    ) -> None:
        """`waiting_since_ns` is when the sidecar started, if DIR has only appeared since."""
        self.settings = settings
        with contextlib.ExitStack() as held:
            self.state = StateDirectory(settings, held.enter_context(contextlib.ExitStack()))
            self.catalog = catalog = self.state.catalog
            self.archive = archive.Archive(settings.state_dir, catalog)
            self._thinning = Thinning(catalog, settings.rotate_bytes)
            self.rebuilt = False  # the state was lost, so nobody knows what the sinks have
            self.live = self._recover()
            held.callback(self.live.descriptors.release_all)
            self.readers = own_reader.OwnReaders(catalog, self.live, self.archive)
            if waiting_since_ns:
                catalog.meta.setdefault("first_run_ns", waiting_since_ns)
            self.selection = selection = Selection(settings)
            selection.names_symlinks = True
            room = self.room_for(self._max_files(is_holding_back=False))
            self.discovery = Discovery(catalog, self.live, selection, own_output, room)
            held.callback(self.discovery.close)
            self._first_scan()
            self._held = held.pop_all()

    @property
    def max_files(self) -> int:
        return self._max_files(is_holding_back=self.discovery.is_holding_back)

    def _max_files(self, *, is_holding_back: bool) -> int:
        """A third less while thousands of files wait, since working them off takes memory too."""
        has_parked = any(each.streams for each in self.catalog.parking.backlogs.values())
        usual = self.settings.max_files
        return usual - usual // 3 if has_parked or is_holding_back else usual

    def room_for(self, max_files: int) -> int:
        """Beyond this many live files, new ones wait."""
        return max_files + _SPARE_FILES if max_files and self.settings.rotate_bytes else sys.maxsize

    def _recover(self) -> LiveFiles:
        settings, meta, lock = self.settings, self.catalog.meta, self.state.lock
        fresh, crashed, last_mount = "running" not in meta, meta.get("running"), meta.get("mount")
        root, mount = files.identify_directory(settings.dir)
        volume = [*root, *(files.identify(lock.fd) if lock else ())]
        was_copied = meta.get("volume") != volume
        knows_cuts = bool(crashed) and not was_copied
        count = recover_archive(self.state, self.archive, settings.dir, knows_cuts=knows_cuts)
        if count and fresh:
            self.rebuilt = True
            log.warning("indexed %d segments again; sinks may get repeats", count)
        self.rebuilt |= fresh and (settings.state_dir / DAMAGED).exists()
        meta["running"], meta["root"] = True, str(settings.dir)
        meta["hosts"] = with_this_host(meta.get("hosts", []))
        meta["volume"], meta["mount"] = volume, mount
        self._note_limits()
        remounted = mount != last_mount if mount and last_mount else bool(crashed)
        return LiveFiles(settings.dir, self.catalog, remounted=remounted, was_copied=was_copied)

    def _note_limits(self) -> None:
        settings, meta = self.settings, self.catalog.meta
        meta["budget_bytes"], meta["rotate_bytes"] = settings.disk_bytes, settings.rotate_bytes
        meta["remove_finished"], meta["labels"] = settings.remove_finished, settings.labels

    def change_settings(self, settings: Settings) -> None:
        """Files that are followed already stay so. Raises AlreadyRunning, with nothing changed."""
        self.state.change_settings(settings)
        self.settings = settings
        self._note_limits()
        self._thinning = Thinning(self.catalog, settings.rotate_bytes)
        self.selection.change_settings(settings)
        self.live.index.settled.clear()

    def as_now(self) -> "Store":
        """The same state and streams, under settings that do not change with this one's."""
        return copy.copy(self)

    def _first_scan(self) -> None:
        self.discovery.scan()
        if lock := self.state.lock:
            # By the filesystem's clock, which is the one that stamps the files.
            lock.beat()
            self.catalog.meta.setdefault("first_run_ns", os.fstat(lock.fd).st_mtime_ns)
        self.state.reserve.refill()

    def keep_alive(self) -> None:
        """Called about once a second."""
        self.state.confirm_ownership()
        if not self.state.on_disk and self.state.move_to_disk():
            self._first_scan()
            log.info("the disk has room again, and the state is saved")
        if self.state.save():
            self._thinning.step()

    def close(self, *, save: bool = True) -> None:
        with self._held:
            if save:
                self.catalog.meta["running"] = False
                self.state.save()
