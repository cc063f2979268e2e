"""Every query of the state's tables. Columns are named, as a later release may add some."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any

from logsidecar.streams.format import stream_document, to_json
from logsidecar.streams.model import Cursor, Mark, Piece, Segment, has_all
from logsidecar.streams.stream import Stream

_PIECES = "SELECT stream, start, end, segment, at FROM pieces"
_ONLY_IN_SEGMENT = """IN (SELECT stream FROM pieces AS own WHERE segment = ?1 AND NOT EXISTS
    (SELECT 1 FROM pieces WHERE stream = own.stream AND segment != ?1))"""


def meta(db: Connection) -> dict[str, Any]:
    return {key: json.loads(text) for key, text in db.execute("SELECT key, document FROM meta")}


def segments(db: Connection) -> list[Segment]:
    query = "SELECT name, disk_bytes, size, created_ns, name FROM segments ORDER BY created_ns"
    return [Segment(*row) for row in db.execute(query)]


def has_segment(db: Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM segments WHERE name = ?", (name,)).fetchall())


def stream_documents(db: Connection, only: str | None = None) -> dict[str, str]:
    query = "SELECT id, document FROM streams"
    return dict(db.execute(f"{query} WHERE id = ?", (only,)) if only else db.execute(query))


def unsettled_documents(db: Connection, sinks: Collection[str]) -> Iterator[tuple[str, str]]:
    """Of the streams that are live, or that one of these sinks has not got all of."""
    db.create_function("has_all", 5, has_all)
    query = f"""SELECT id, document FROM streams WHERE NOT closed OR ? > (
        SELECT count(*) FROM cursors WHERE stream = id AND sink IN ({",".join("?" * len(sinks))})
        AND has_all(offset, racy_cuts, waiting, end,
            coalesce(json_extract(document, '$.racy_cuts'), 0)))"""
    return db.execute(query, (len(sinks), *sinks))


def pieces(db: Connection) -> Iterator[Piece]:
    return map(Piece._make, db.execute(f"{_PIECES} ORDER BY stream, start"))


def pieces_of(db: Connection, column: str, value: str) -> list[Piece]:
    """`column` is "stream" or "segment"."""
    rows = db.execute(f"{_PIECES} WHERE {column} = ? ORDER BY start", (value,))
    return list(map(Piece._make, rows))


def bytes_on_the_volume(db: Connection) -> tuple[int, int]:
    """In live files and in segments, counted apart from the totals, as a check on them."""
    archived = "coalesce(json_extract(document, '$.archived'), 0)"
    query = f"""SELECT (SELECT coalesce(sum(end - {archived}), 0) FROM streams WHERE NOT closed),
        (SELECT coalesce(sum(end - start), 0) FROM pieces)"""
    return tuple(db.execute(query).fetchone())


def cursors(db: Connection, sink: str) -> Iterator[tuple[str, Cursor]]:
    query = "SELECT stream, offset, context, racy_cuts, waiting FROM cursors WHERE sink = ?"
    for stream, offset, context, racy_cuts, waiting in db.execute(query, (sink,)):
        yield stream, Cursor(offset, context and json.loads(context), racy_cuts, bool(waiting))


def marks(db: Connection, stream: str, start: int, end: int) -> list[Mark]:
    """Those that give the times of a range of the live file."""
    query = """SELECT offset, time_ns FROM marks WHERE stream = ?1 AND offset < ?3 AND offset >=
        (SELECT coalesce(max(offset), 0) FROM marks WHERE stream = ?1 AND offset <= ?2)
        ORDER BY offset"""
    return db.execute(query, (stream, start, end)).fetchall()


@dataclass(slots=True)
class Changes:
    """What is yet to be saved. Each thing is in it once, however often it has changed."""

    meta: dict[str, str] = field(default_factory=dict)
    streams: set[Stream] = field(default_factory=set)
    cursors: set[tuple[Stream, str]] = field(default_factory=set)
    marks: dict[Stream, list[Mark]] = field(default_factory=dict)
    trimmed: dict[Stream, int] = field(default_factory=dict)  # its saved marks hold up to here
    segments: set[Segment] = field(default_factory=set)  # with their pieces
    removed_segments: set[str] = field(default_factory=set)
    removed_pieces: set[tuple[str, int]] = field(default_factory=set)


def write(db: Connection, changes: Changes, forgotten: Iterable[Stream]) -> None:
    """Commits without syncing. `forgotten` streams have nothing left on the volume."""
    with db:
        _upsert(db, "meta", "key", "document", changes.meta.items())
        streams = [(s.id, s.closed, s.end, stream_document(s)) for s in changes.streams]
        _upsert(db, "streams", "id", "closed,end,document", streams)
        cursors = [_cursor_row(*each) for each in changes.cursors]
        _upsert(db, "cursors", "stream,sink", "offset,context,racy_cuts,waiting", cursors)
        _write_segments(db, changes)
        _write_marks(db, changes)
        for stream in forgotten:
            db.execute("DELETE FROM streams WHERE id = ?", (stream.id,))
            db.execute("DELETE FROM cursors WHERE stream = ?", (stream.id,))


def _cursor_row(stream: Stream, sink: str) -> Sequence[Any]:
    offset, context, *rest = stream.cursor(sink)
    return stream.id, sink, offset, None if context is None else to_json(context), *rest


def _write_segments(db: Connection, changes: Changes) -> None:
    db.executemany("DELETE FROM pieces WHERE (stream, start) = (?,?)", changes.removed_pieces)
    for name in changes.removed_segments:
        # The pieces that are left belong to streams that have left memory.
        db.execute(f"DELETE FROM cursors WHERE stream {_ONLY_IN_SEGMENT}", (name,))
        db.execute(f"DELETE FROM streams WHERE id {_ONLY_IN_SEGMENT}", (name,))
        db.execute("DELETE FROM pieces WHERE segment = ?", (name,))
        db.execute("DELETE FROM segments WHERE name = ?", (name,))
    for segment in changes.segments:
        if segment.saved_as not in (None, segment.name):
            names = segment.name, segment.saved_as
            db.execute("UPDATE pieces SET segment = ? WHERE segment = ?", names)
            db.execute("UPDATE OR REPLACE segments SET name = ? WHERE name = ?", names)
        row = segment.name, segment.disk_bytes, segment.size, segment.created_ns
        _upsert(db, "segments", "name", "disk_bytes,size,created_ns", [row])
        _upsert(db, "pieces", "stream,start", "end,segment,at", segment.pieces)


def _write_marks(db: Connection, changes: Changes) -> None:
    """Those of the archived part are in the segments' headers."""
    trim = """DELETE FROM marks WHERE stream = ?1 AND (offset > ?3
        OR offset < (SELECT max(offset) FROM marks WHERE stream = ?1 AND offset <= ?2))"""
    db.executemany(trim, ((s.id, s.archived, last) for s, last in changes.trimmed.items()))
    rows = [(stream.id, *mark) for stream, marks in changes.marks.items() for mark in marks]
    _upsert(db, "marks", "stream,offset", "time_ns", rows)


def _upsert(db: Connection, table: str, key: str, rest: str, rows: Iterable[Sequence[Any]]) -> None:
    places = ",".join("?" for _ in f"{key},{rest}".split(","))
    updates = ",".join(f"{column} = excluded.{column}" for column in rest.split(","))
    insert = f"INSERT INTO {table} ({key},{rest}) VALUES ({places})"
    db.executemany(f"{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}", rows)
