"""The state's SQLite file: its format, and opening it."""

import dataclasses
import json
import logging
import os
import sqlite3
from pathlib import Path
from typing import Any

from logsidecar.streams.model import NOTHING, FileId, Fingerprint, Layout, Stream, new_id
from logsidecar.streams.segments import NewerFormat

log = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "state.db"
DAMAGED = "damaged"

_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, document TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE streams (
    id TEXT PRIMARY KEY, closed INTEGER NOT NULL, end INTEGER NOT NULL, document TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE marks (
    stream TEXT, offset INTEGER, time_ns INTEGER NOT NULL, PRIMARY KEY (stream, offset)
) WITHOUT ROWID;
CREATE TABLE segments (
    name TEXT PRIMARY KEY, disk_bytes INTEGER NOT NULL, size INTEGER NOT NULL,
    created_ns INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE pieces (
    stream TEXT, start INTEGER, end INTEGER NOT NULL, segment TEXT NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (stream, start)
) WITHOUT ROWID;
CREATE INDEX pieces_by_segment ON pieces (segment);
CREATE TABLE cursors (
    stream TEXT, sink TEXT, offset INTEGER NOT NULL, context TEXT, racy_cuts INTEGER NOT NULL,
    waiting INTEGER NOT NULL, PRIMARY KEY (stream, sink)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""

_FIELDS = [field.name for field in dataclasses.fields(Stream)]
_BLANK = Stream("", "", "", FileId(0, 0))
_SAVED = {name: getattr(_BLANK, name) for name in _FIELDS[1 : _FIELDS.index("pieces")]}
_SAVED_WHEN_CLOSED = ("file", "end", "archived", "mtime_ns", "head", "racy_cuts", "closed", "loss")
_SHAPES = {"identity": FileId, "layout": Layout, "fingerprint": Fingerprint, "seam": Fingerprint}


def stream_document(stream: Stream) -> str:
    """Leaves defaults out, as there can be a row for each of 100,000 files."""
    names = _SAVED_WHEN_CLOSED if stream.closed else _SAVED
    document = {name: value for name in names if (value := getattr(stream, name)) != _SAVED[name]}
    if stream.path == stream.file:
        document.pop("path", None)
    return to_json(document)


def stream_from_document(stream_id: str, text: str) -> Stream:
    document = json.loads(text)
    document = {"path": document["file"], "identity": (0, 0), "markers": NOTHING} | document
    document |= {
        name: shape(*document[name]) for name, shape in _SHAPES.items() if name in document
    }
    document["last_mark"] = tuple(document.get("last_mark", (0, 0)))
    return Stream(stream_id, **document)


def to_json(value: Any) -> str:
    # Unlike orjson, json keeps the surrogate escapes of names that are not UTF-8.
    return json.dumps(value, separators=(",", ":"), default=dict)


def open_in_memory() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.executescript(_SCHEMA)
    return connection


def open_for_writing(state_dir: Path, wal_bytes: int) -> sqlite3.Connection:
    """Sets a damaged file aside and starts a new one."""
    try:
        return _open(state_dir / FILE_NAME, wal_bytes)
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        set_aside(state_dir, error)
        return _open(state_dir / FILE_NAME, wal_bytes)


def set_aside(state_dir: Path, error: Exception) -> None:
    aside = state_dir / DAMAGED / f"{new_id()}.{FILE_NAME}"
    aside.parent.mkdir(exist_ok=True)
    for suffix in ("-shm", "-wal", ""):
        if (state_dir / (FILE_NAME + suffix)).exists():
            os.replace(state_dir / (FILE_NAME + suffix), f"{aside}{suffix}")
    log.warning("the state is damaged (%s); it is set aside as %s", error, aside)


def is_damage(error: sqlite3.Error) -> bool:
    """As opposed to trouble with the disk, which leaves the file sound."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def format_of(connection: sqlite3.Connection) -> int:
    """0 for an empty file."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise NewerFormat(f"state format {version}; this release reads up to {FORMAT}")
    return version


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
            connection.executescript(_SCHEMA)
        verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
    except BaseException:
        connection.close()
        raise
    return connection
