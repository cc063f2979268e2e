"""Opens a state directory and its streams, and keeps the state saved."""

import asyncio
import contextlib
import logging
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from logsidecar.account import DiskUse
from logsidecar.messages import Warnings
from logsidecar.settings import Settings
from logsidecar.streams import files
from logsidecar.streams.archive import ARCHIVE, Archive
from logsidecar.streams.reader import StreamReader
from logsidecar.streams.state import database, lock, recovery
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.state.reserve import Reserve
from logsidecar.streams.tailing.discovery import Discovery
from logsidecar.streams.tailing.live import LiveFiles
from logsidecar.streams.tailing.selection import OwnOutput, Selection
from logsidecar.units import KIB, MIB

log = logging.getLogger(__name__)


class StateLost(Exception):
    """The state was deleted or damaged under a running sidecar. It must be opened anew."""


def _segment_bytes(settings: Settings) -> int:
    """Punching more than 4 MiB at once stalls the writer; little room needs finer steps."""
    disk = os.statvfs(
        next(filter(os.path.exists, (settings.state_dir, *settings.state_dir.parents)))
    )
    room = min(filter(None, (settings.disk_bytes, disk.f_blocks * disk.f_frsize, 64 * MIB)))
    return max(64 * KIB, room // 16)


class Store:
    def __init__(
        self, settings: Settings, sink_paths: Iterable[Path] = (), waiting_since_ns: int = 0
    ) -> None:
        """`waiting_since_ns` is when the sidecar started, if DIR has only appeared since."""
        self.settings = settings
        self.segment_bytes = _segment_bytes(settings)
        self.reserve = Reserve(settings.state_dir, self.segment_bytes)
        self.rebuilt = False  # the state was lost, so nobody knows what the sinks have
        self.rotation_behind = False  # delivery gives way while this is set
        self._warnings = Warnings(__name__)
        self._lock: lock.StateLock | None = None
        self._held = contextlib.ExitStack()
        self._database_files: dict[Path, os.stat_result] = {}
        self._durable_cursor_moves = 0
        self._damage: sqlite3.Error | None = None
        try:
            self.catalog = self._open_catalog()
            self.archive = Archive(settings.state_dir, self.catalog)
            self.archive.before_delete = self._make_cursors_durable
            self.live = LiveFiles(settings.dir, self.catalog)
            self._held.callback(self.live.descriptors.release_all)
            self.reader = StreamReader(self.live, self.archive)
            self._recover()
            if waiting_since_ns:
                self.catalog.meta.setdefault("first_run_ns", waiting_since_ns)
            self.discovery = Discovery(
                self.catalog, self.live, Selection(settings), OwnOutput(sink_paths)
            )
            self._first_scan()
        except BaseException:
            self._held.close()
            raise

    def _open_catalog(self) -> Catalog:
        sinks = [sink.name for sink in self.settings.sinks]
        if self.settings.rotate_bytes:
            self._held.callback(os.close, lock.lock_directory(self.settings.dir))
        try:
            connection = self._connect()
        except (OSError, sqlite3.OperationalError) as error:
            if not self._is_full(error) or any(self.settings.state_dir.glob(f"{ARCHIVE}/*")):
                raise
            log.warning("the disk is full; forwarding without saved state until there is room")
            return Catalog(database.open_in_memory(), sinks)
        try:
            return Catalog(connection, sinks)
        except (ValueError, LookupError, TypeError, AttributeError, sqlite3.DatabaseError) as error:
            if isinstance(error, sqlite3.Error) and not database.is_damage(error):
                raise
            connection.close()
            database.set_aside(self.settings.state_dir, error)
            return Catalog(self._connect(), sinks)

    def _connect(self) -> sqlite3.Connection:
        state_dir = self.settings.state_dir
        if self._lock is None:
            state_dir.mkdir(parents=True, exist_ok=True)
            self._lock = lock.StateLock(state_dir)
            self._held.callback(self._lock.release)
            self._held.callback(self._set_aside_if_damaged)
        if link := self._find_symlink():
            raise OSError(f"{link} is a symlink, which could lead anywhere; remove it")
        wal_bytes = min(MIB, self.segment_bytes)
        try:
            connection = database.open_for_writing(state_dir, wal_bytes)
        except sqlite3.OperationalError as error:
            if not (self._is_full(error) and self.reserve.release()):
                raise
            connection = database.open_for_writing(state_dir, wal_bytes)
        self._held.callback(connection.close)
        (state_dir / ARCHIVE).mkdir(exist_ok=True)
        files.sync_directory(state_dir)
        files.sync_directory(state_dir.parent)
        paths = state_dir / database.FILE_NAME, self._wal
        self._database_files = {path: path.stat() for path in paths}
        return connection

    def _set_aside_if_damaged(self) -> None:
        """The checks at the next opening might not find what a save has found."""
        if self._damage:
            database.set_aside(self.settings.state_dir, self._damage)

    @property
    def _wal(self) -> Path:
        return self.settings.state_dir / f"{database.FILE_NAME}-wal"

    def _find_symlink(self) -> Path | None:
        names = ARCHIVE, database.DAMAGED, database.FILE_NAME
        return next(filter(os.path.islink, (self.settings.state_dir / n for n in names)), None)

    def _is_full(self, error: Exception) -> bool:
        if isinstance(error, OSError):
            return files.is_disk_full(error)
        # SQLite reports a full disk under several names.
        return self.reserve.free_bytes() < self.reserve.size

    @property
    def on_disk(self) -> bool:
        return bool(self.catalog.connection.execute("PRAGMA database_list").fetchone()[2])

    def _recover(self) -> None:
        meta = self.catalog.meta
        fresh = "running" not in meta
        root = os.open(self.settings.dir, os.O_RDONLY)
        volume = [*files.identify(root), *(files.identify(self._lock.fd) if self._lock else ())]
        mount = files.identify_mount(root)
        os.close(root)
        crashed = meta.get("running", False)
        last_mount = meta.get("mount")
        self.live.may_have_lost_power = mount != last_mount if mount and last_mount else crashed
        self.live.after_restore = meta.get("volume") != volume
        if self.on_disk:
            knows_cuts = crashed and not self.live.after_restore
            count = recovery.index_archive(self.catalog, self.archive, knows_cuts=knows_cuts)
            if count and fresh:
                self.rebuilt = True
                log.warning("indexed %d segments again; sinks may get repeats", count)
        self.rebuilt |= fresh and (self.settings.state_dir / database.DAMAGED).exists()
        self.earlier_sinks: dict[str, str] = meta.get("sinks", {})
        meta.update(
            running=True,
            volume=volume,
            mount=mount,
            root=str(self.settings.dir),
            sinks={sink.name: sink.shown_url for sink in self.settings.sinks},
            budget_bytes=self.settings.disk_bytes,
        )

    def _first_scan(self) -> None:
        self.discovery.scan()
        if self._lock:
            # By the filesystem's clock, which is the one that stamps the files.
            self._lock.beat()
            self.catalog.meta.setdefault("first_run_ns", os.fstat(self._lock.fd).st_mtime_ns)
        self.reserve.refill()

    def save(self) -> bool:
        """Survives a crash of the process. False if the disk would not take it."""
        try:
            self.catalog.save()
        except sqlite3.DatabaseError as error:
            if database.is_damage(error):
                self._damage = error
                raise StateLost("the state cannot be saved") from error
            if self.reserve.release():
                return self.save()
            self._warnings.warn("save", f"cannot save the state ({error}); forwarding goes on")
            return False
        return True

    async def save_durably(self) -> None:
        """Survives a power cut. Raises OSError if it cannot be had."""
        if not (self.save() and self.on_disk):
            raise OSError("the state cannot be saved")
        moves = self.catalog.cursor_moves
        # SQLite would sync on the event loop's thread; its log can be synced from any.
        await asyncio.to_thread(_sync_file, self._wal)
        self._durable_cursor_moves = max(self._durable_cursor_moves, moves)

    def _make_cursors_durable(self) -> None:
        """Or after a crash, a sink would seem to lack a delivered segment that is gone."""
        if self._durable_cursor_moves < self.catalog.cursor_moves and self.save() and self.on_disk:
            with contextlib.suppress(OSError):
                _sync_file(self._wal)
            self._durable_cursor_moves = self.catalog.cursor_moves

    def confirm_ownership(self) -> None:
        """Another host may have taken over from a sidecar that was frozen for a few seconds."""
        if (self._lock and not self._lock.beat()) or self._find_symlink():
            raise StateLost(f"{self.settings.state_dir} was deleted or taken over")
        for path, status in self._database_files.items():
            if files.is_replaced(path, status):
                raise StateLost(f"{path} was deleted or replaced")

    def keep_alive(self) -> None:
        """Called about once a second."""
        self.confirm_ownership()
        if not self.on_disk:
            with contextlib.suppress(OSError, sqlite3.OperationalError):
                connection = self._connect()
                self.catalog.connection.backup(connection)
                self.catalog.connection = connection
                self._first_scan()
                log.info("the disk has room again, and the state is saved")
        self.save()

    def disk_use(self, live_bytes: int) -> DiskUse:
        segments = self.catalog.segments
        state = 0
        for directory, subdirectories, names in os.walk(self.settings.state_dir):
            subdirectories[:] = [name for name in subdirectories if name != ARCHIVE]
            for name in (*names, "."):
                if f"{os.path.basename(directory)}/{name}" not in segments:
                    with contextlib.suppress(OSError):
                        state += files.allocated(os.lstat(f"{directory}/{name}"))
        with contextlib.suppress(OSError):
            state += files.allocated(os.lstat(self.settings.state_dir / ARCHIVE))
        live_bytes += self.discovery.directory_bytes if live_bytes else 0
        return DiskUse(live_bytes, sum(each.disk_bytes for each in segments.values()), state)

    def close(self, *, save: bool = True) -> None:
        with self._held:
            if save:
                self.catalog.meta["running"] = False
                self.save()


def _sync_file(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        files.sync(fd)
    finally:
        os.close(fd)
