"""A state directory as its sidecar holds it: locked, with its catalog open and kept saved."""

import contextlib
import logging
import os
import sqlite3
from pathlib import Path

from logsidecar.concurrency import on_disk_thread
from logsidecar.messages import Warnings
from logsidecar.settings import Settings
from logsidecar.streams import files
from logsidecar.streams.format import ARCHIVE, DAMAGED, DATABASE
from logsidecar.streams.state import database, lock, reserve, tables
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.state.space import space_at
from logsidecar.units import KIB, MIB

log = logging.getLogger(__name__)

_INODES = 4  # that opening a database may need
_JOURNAL_BYTES = 512 * KIB


class StateLost(Exception):
    """The state was deleted or damaged under a running sidecar. It must be opened anew."""


def _segment_bytes(settings: Settings) -> int:
    """Punching more than 4 MiB at once stalls the writer; little room needs finer steps."""
    room = min(filter(None, (settings.disk_bytes, space_at(settings.state_dir).size, 64 * MIB)))
    return max(64 * KIB, room // 16)


class StateDirectory:
    def __init__(self, settings: Settings, held: contextlib.ExitStack) -> None:
        """Closing `held` lets go of it, and of the right to cut DIR's files."""
        self._held, self._may_cut = held, False
        self._right_to_cut: lock.FileLock | None = None
        self._take_right_to_cut(settings)
        self.path = settings.state_dir
        self.segment_bytes = _segment_bytes(settings)
        self.reserve = reserve.Reserve(self.path, self.segment_bytes)
        self.lock: lock.FileLock | None = None
        self.on_disk = True  # False while a full disk keeps the catalog's changes in memory
        self._is_read_only = False  # meanwhile it reads what was saved before
        self._wal = self.path / f"{DATABASE}-wal"
        self._warnings = Warnings(__name__)
        self._database_files: dict[Path, os.stat_result] = {}
        self._durable_cursor_moves = 0
        self._damage: sqlite3.Error | None = None
        self.catalog = self._open_catalog([sink.name for sink in settings.sinks])
        self._size_the_journal()
        held.callback(lambda: self.catalog.connection.close())

    def _take_right_to_cut(self, settings: Settings) -> None:
        if settings.rotate_bytes and not self._may_cut:
            with contextlib.ExitStack() as locking:
                self._right_to_cut = lock.lock_directory(settings.dir, locking)
                self._held.enter_context(locking.pop_all())
            self._may_cut = True

    def change_settings(self, settings: Settings) -> None:
        """Raises AlreadyRunning if it is now to cut files that another sidecar cuts."""
        self._take_right_to_cut(settings)
        self.segment_bytes = self.reserve.size = _segment_bytes(settings)
        self.reserve.refill()
        self._size_the_journal()

    def _size_the_journal(self) -> None:
        self.catalog.journal_bytes = min(_JOURNAL_BYTES, self.segment_bytes // 4)

    def _open_catalog(self, sinks: list[str]) -> Catalog:
        try:
            return self._open_on_disk(sinks)
        except (OSError, sqlite3.OperationalError) as error:
            if not self._is_full(error):
                raise
            log.warning("the disk is full; forwarding without saving state until there is room")
            self.on_disk = False
            return self._read_catalog(sinks) or Catalog(database.open_in_memory(), sinks)

    def _open_on_disk(self, sinks: list[str]) -> Catalog:
        connection = self._connect()
        try:
            return Catalog(connection, sinks)
        except database.LOAD_ERRORS as error:
            connection.close()
            if not database.is_damage(error):
                raise
            database.set_aside(self.path, error)
            return Catalog(self._connect(), sinks)

    def _read_catalog(self, sinks: list[str]) -> Catalog | None:
        """None if there is no sound one."""
        with contextlib.suppress(*database.LOAD_ERRORS), contextlib.ExitStack() as opened:
            connection = database.open_for_reading(self.path)
            opened.callback(connection.close)
            if database.format_of(connection):
                catalog, self._is_read_only = Catalog(connection, sinks), True
                opened.pop_all()
                return catalog
        return None

    def _connect(self, copy_of: sqlite3.Connection | None = None) -> sqlite3.Connection:
        if self.lock is None:
            self.path.mkdir(parents=True, exist_ok=True)
            self.lock = lock.lock_state(self.path)
            self._held.callback(self.lock.release)
            self._held.callback(self._set_aside_if_damaged)
        if link := self._find_symlink():
            raise OSError(f"{link} is a symlink, which could lead anywhere; remove it")
        wal_bytes = min(MIB, self.segment_bytes)
        try:
            connection = database.open_for_writing(self.path, wal_bytes)
        except sqlite3.OperationalError as error:
            if not (self._is_full(error) and self.reserve.release()):
                raise
            connection = database.open_for_writing(self.path, wal_bytes)
        try:
            (self.path / ARCHIVE).mkdir(exist_ok=True)
            files.sync_directory(self.path)
            files.sync_directory(self.path.parent)
            if copy_of:
                copy_of.backup(connection)
            self._database_files = {path: path.stat() for path in (self.path / DATABASE, self._wal)}
        except BaseException:
            connection.close()
            raise
        return connection

    def _set_aside_if_damaged(self) -> None:
        """The checks at the next opening might not find what a save has found."""
        if self._damage:
            database.set_aside(self.path, self._damage)

    def _find_symlink(self) -> Path | None:
        paths = (self.path / name for name in (ARCHIVE, DAMAGED, DATABASE))
        return next(filter(os.path.islink, paths), None)

    def _is_full(self, error: Exception) -> bool:
        if isinstance(error, OSError):
            return files.is_disk_full(error)
        # SQLite reports a full disk under several names.
        space = space_at(self.path)
        is_short = space.free_inodes < _INODES or space.free_bytes < self.reserve.size
        return database.is_full(error) or is_short

    def move_to_disk(self) -> bool:
        """False if there is still no room."""
        catalog = self.catalog
        if self._is_read_only:
            catalog.connection.close()
        try:
            catalog.connection = self._connect(None if self._is_read_only else catalog.connection)
        except (OSError, sqlite3.OperationalError):
            self._read_again()
            return False
        if self._is_read_only and not tables.meta(catalog.connection):
            raise StateLost("the state was damaged")
        self.on_disk, self._is_read_only = True, False
        return True

    def _read_again(self) -> None:
        if self._is_read_only:
            try:
                self.catalog.connection = database.open_for_reading(self.path)
            except sqlite3.Error as error:
                raise StateLost("the state cannot be read") from error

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
            why = "the disk is full" if self._is_read_only else error
            self._warnings.warn("save", f"cannot save the state ({why}); forwarding goes on")
            return False
        return True

    def database_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return os.lstat(self.path / DATABASE).st_size
        return 0

    def shrink(self) -> None:
        """The room of deleted rows is otherwise given back only at the next checkpoint."""
        if self.save():
            with contextlib.suppress(sqlite3.Error):
                database.checkpoint(self.catalog.connection)

    async def save_durably(self) -> None:
        """Survives a power cut. Raises OSError if it cannot be had."""
        if not (self.save() and self.on_disk):
            raise OSError("the state cannot be saved")
        moves = self.catalog.cursor_moves
        # SQLite would sync on the event loop's thread; its log can be synced from any.
        await on_disk_thread(files.sync_file, self._wal)
        self._durable_cursor_moves = max(self._durable_cursor_moves, moves)

    async def make_cursors_durable(self) -> None:
        """After a crash, a sink must not seem to lack a delivered segment that is gone."""
        if self._durable_cursor_moves < self.catalog.cursor_moves:
            with contextlib.suppress(OSError):
                await self.save_durably()

    def confirm_ownership(self) -> None:
        """Another host may have taken over from a sidecar that was frozen for a few seconds."""
        if (self.lock and not self.lock.beat()) or self._find_symlink():
            raise StateLost(f"{self.path} was deleted or taken over")
        if self._right_to_cut and not self._right_to_cut.beat():
            raise StateLost("the lock on the watched directory was deleted or taken over")
        for path, status in self._database_files.items():
            if files.is_replaced(path, status):
                raise StateLost(f"{path} was deleted or replaced")
