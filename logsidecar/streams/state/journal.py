"""Saves that only tell of growth and delivery, kept as one appended row each.

In their own tables, a line in each of a hundred files would rewrite a hundred pages.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import orjson
from isal import isal_zlib

from logsidecar.streams.format import JournalEntry
from logsidecar.units import NS_PER_S

_LONGEST_NS = 60 * NS_PER_S
_UNREADABLE: tuple[Any, ...] = (isal_zlib.error, ValueError, LookupError, TypeError)


@dataclass(slots=True)
class Recent:
    """What the entries add up to."""

    meta: dict[str, str] = field(default_factory=dict)
    growth: dict[str, Sequence[Any]] = field(default_factory=dict)
    cursors: dict[tuple[str, str], Sequence[Any]] = field(default_factory=dict)  # by stream, sink
    marks: defaultdict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    last_ns: int = -1

    def add(self, entry: JournalEntry) -> None:
        self.meta.update(entry["meta"])
        self.growth.update(entry["growth"])
        self.cursors.update({(row[0], row[1]): row for row in entry["cursors"]})
        for stream, offset, time_ns in entry["marks"]:
            self.marks[stream][offset] = time_ns


def read(db: sqlite3.Connection) -> Recent:
    """The caller must not change it."""
    query = "SELECT time_ns, entry FROM journal ORDER BY time_ns LIMIT 1"
    if not (_exists(db) and (first := db.execute(query).fetchall())):
        return Recent()
    recent = _read_so_far(db, first[0])
    query = "SELECT time_ns, entry FROM journal WHERE time_ns > ? ORDER BY time_ns"
    for time_ns, packed in db.execute(query, (recent.last_ns,)).fetchall():
        try:
            recent.add(orjson.loads(isal_zlib.decompress(packed)))
        except _UNREADABLE as error:
            raise sqlite3.DatabaseError(f"an entry of the journal is unreadable: {error}") from None
        recent.last_ns = time_ns
    return recent


@lru_cache(maxsize=1)
def _read_so_far(db: sqlite3.Connection, first_row: tuple[int, bytes]) -> Recent:
    """Entries are only added, or deleted all at once, so each has to be read only once."""
    return Recent()


def has_room(db: sqlite3.Connection, max_bytes: int) -> bool:
    """False if it is time to move its entries into the tables."""
    if not _exists(db):
        return False
    query = "SELECT min(time_ns), total(length(entry)) FROM journal"
    first_ns, size = db.execute(query).fetchone()
    return size < max_bytes and (first_ns is None or 0 <= time.time_ns() - first_ns < _LONGEST_NS)


def append(db: sqlite3.Connection, entry: JournalEntry) -> None:
    insert = "INSERT INTO journal SELECT max(?, coalesce(max(time_ns), 0) + 1), ? FROM journal"
    db.execute(insert, (time.time_ns(), isal_zlib.compress(orjson.dumps(entry, default=tuple), 1)))


def clear(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM journal")
    _read_so_far.cache_clear()


def _exists(db: sqlite3.Connection) -> bool:
    """An earlier release's state has none until it is opened for writing."""
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'journal'").fetchall())
