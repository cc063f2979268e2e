"""Reads a state directory's database, whether or not a sidecar is writing it."""

import contextlib
import logging
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from logsidecar.inspection import CannotInspect
from logsidecar.streams import Archive, Catalog
from logsidecar.streams.format import DATABASE
from logsidecar.streams.indexing import index_segments
from logsidecar.streams.state import database, lock, tables

logger = logging.getLogger(__name__)

T = TypeVar("T")

# SQLite can refuse for a moment while a sidecar starts or stops.
_ATTEMPTS = 20
_PAUSE_S = 0.05
_SAVE_S = 3


class SavedState:
    """Creates no file beside the database, since the sidecar might not be let to write it.

    Without a usable database it answers from the segments' headers, and `rebuilt` is set.
    """

    def __init__(self, state_dir: Path) -> None:
        self.directory = state_dir
        self.rebuilt = False
        self._path = state_dir / DATABASE
        self._held = contextlib.ExitStack()
        self._connection: sqlite3.Connection | None = None
        self._shared = False  # reads through the sidecar's write-ahead log, and sees its commits
        self._files: list[tuple[int, ...] | None] = []
        self._openings = 0

    def close(self) -> None:
        self._held.close()
        self._connection = None

    def version(self) -> tuple[int, int]:
        """Changes whenever the answer to a query may have."""
        commits = self.read(database.commits)  # first, as it may open the file anew
        return self._openings, commits

    def keeps_listing(self, segment: str) -> bool:
        """Of a segment that is gone. A sidecar deletes one first, and saves that a moment later."""
        deadline = time.monotonic() + (_SAVE_S if lock.running_owner(self.directory) else 0)
        while self.read(tables.has_segment, segment):
            if time.monotonic() >= deadline:
                return True
            time.sleep(_PAUSE_S)
        return False

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        """The answer is of one instant. A long query would hold up the sidecar's checkpoints."""
        problem = "it keeps changing"
        for _ in range(_ATTEMPTS):
            try:
                connection = self._connection or self._open()
                connection.execute("BEGIN")
                answer = query(connection, *arguments)
                connection.rollback()
                if self._is_current():
                    return answer
            except database.LOAD_ERRORS as error:
                if database.is_damage(error) and self._is_current():
                    logger.warning(f"{self._path} is damaged ({error}); reading the archive alone")
                    self.close()
                    self._use_headers()
                    continue
                problem = str(error)
                time.sleep(_PAUSE_S)
            except OSError as error:
                problem = error.strerror or str(error)
                time.sleep(_PAUSE_S)
            self.close()
        raise CannotInspect(f"cannot read {self._path} as uid {os.geteuid()}: {problem}")

    def _is_current(self) -> bool:
        now = self._look()
        if self._shared:
            return [each and each[0] for each in now] == [each and each[0] for each in self._files]
        return now == self._files

    def _look(self) -> list[tuple[int, ...] | None]:
        return [_signature(f"{self._path}{suffix}") for suffix in ("", "-wal", "-shm")]

    def _open(self) -> sqlite3.Connection:
        self._files = main, wal, index = self._look()
        if not main:
            return self._use_headers()
        # The log's index is shared memory, which does not reach from one host to another.
        shared = bool(wal and index) and not lock.runs_elsewhere(self.directory)
        if shared or not wal:
            address = f"{self._path.as_uri()}?{'mode=ro' if shared else 'immutable=1'}"
            connection = sqlite3.connect(address, uri=True, isolation_level=None)
        else:
            scratch = self._held.enter_context(tempfile.TemporaryDirectory())
            for suffix in ("", "-wal"):
                shutil.copyfile(f"{self._path}{suffix}", f"{scratch}/copy{suffix}")
            connection = sqlite3.connect(f"{scratch}/copy", isolation_level=None)
        self._use(connection, shared=shared, rebuilt=False)
        if not database.format_of(connection):  # a sidecar is creating it
            return self._use_headers()
        return connection

    def _use_headers(self) -> sqlite3.Connection:
        def unreadable(name: str, error: Exception) -> None:
            logger.warning("cannot read %s: %s", self.directory / name, error)

        catalog = Catalog(database.open_in_memory(), [])
        index_segments(catalog, Archive(self.directory, catalog), unreadable)
        catalog.save()
        self._use(catalog.connection, shared=False, rebuilt=True)
        return catalog.connection

    def _use(self, connection: sqlite3.Connection, *, shared: bool, rebuilt: bool) -> None:
        self._held.callback(connection.close)
        self._connection, self._shared, self.rebuilt = connection, shared, rebuilt
        self._openings += 1


def _signature(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
