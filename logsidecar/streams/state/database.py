"""Opening the state's SQLite file, and setting a damaged one aside."""

import logging
import os
import sqlite3
from pathlib import Path

from logsidecar.streams.format import (
    DAMAGED,
    DATABASE,
    JOURNAL_SCHEMA,
    SCHEMA,
    VERSION,
    NewerFormat,
)
from logsidecar.streams.model import new_id

log = logging.getLogger(__name__)

# What reading the state may raise. Only SQLite's own errors can mean anything but damage.
LOAD_ERRORS = (ValueError, LookupError, TypeError, AttributeError, sqlite3.Error)


def open_in_memory() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.executescript(SCHEMA + JOURNAL_SCHEMA)
    return connection


def open_for_writing(state_dir: Path, wal_bytes: int) -> sqlite3.Connection:
    """Sets a damaged file aside and starts a new one."""
    if sqlite3.sqlite_version_info < (3, 24):  # its syntax errors would pass for damage
        raise OSError(f"this Python has SQLite {sqlite3.sqlite_version}, and 3.24 is needed")
    try:
        return _open(state_dir / DATABASE, wal_bytes)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        set_aside(state_dir, error)
        return _open(state_dir / DATABASE, wal_bytes)


def open_for_reading(state_dir: Path) -> sqlite3.Connection:
    """Needs no free block and no inode. Only whoever holds the state's lock may use it."""
    path = state_dir / DATABASE
    # With no locks, SQLite keeps its log's index in memory and not in a file.
    how = "mode=ro&vfs=unix-none" if os.path.exists(f"{path}-wal") else "immutable=1"
    connection = sqlite3.connect(f"{path.as_uri()}?{how}", uri=True)
    connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY;")
    return connection


def is_full(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", None)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def set_aside(state_dir: Path, error: Exception) -> None:
    aside = state_dir / DAMAGED / f"{new_id()}.{DATABASE}"
    aside.parent.mkdir(exist_ok=True)
    for suffix in ("-shm", "-wal", ""):
        if (state_dir / (DATABASE + suffix)).exists():
            os.replace(state_dir / (DATABASE + suffix), f"{aside}{suffix}")
    log.warning("the state is damaged (%s); it is set aside as %s", error, aside)


def is_damage(error: Exception) -> bool:
    """As opposed to trouble with the disk, which leaves the file sound."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def commits(connection: sqlite3.Connection) -> int:
    """Changes with each commit of another connection."""
    return int(connection.execute("PRAGMA data_version").fetchone()[0])


def format_of(connection: sqlite3.Connection) -> int:
    """0 for an empty file."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise NewerFormat(f"state format {version}; this release reads up to {VERSION}")
    return version


def checkpoint(connection: sqlite3.Connection) -> None:
    """Empties the log too, but waits for no reader."""
    (timeout,) = connection.execute("PRAGMA busy_timeout").fetchone()
    try:
        connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.execute(f"PRAGMA busy_timeout = {timeout}")


def _open(path: Path, wal_bytes: int) -> sqlite3.Connection:
    connection = sqlite3.connect(path)
    try:
        version = format_of(connection)
        connection.executescript(f"""
            PRAGMA auto_vacuum = FULL;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA temp_store = MEMORY;
            PRAGMA cache_size = -1024;
            PRAGMA wal_autocheckpoint = {wal_bytes // 4096};
            PRAGMA journal_size_limit = {wal_bytes + wal_bytes // 4};
        """)
        if not version:
            connection.executescript(SCHEMA)
        verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
        connection.executescript(JOURNAL_SCHEMA)
    except BaseException:
        connection.close()
        raise
    return connection
