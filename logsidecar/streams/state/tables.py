"""Every query of the state's tables. Columns are named, as a later release may add some.

Each answer includes what is still in the journal, which never speaks of a closed stream.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from sqlite3 import Connection
from sqlite3 import Cursor as Rows
from typing import Any

from logsidecar.streams.format import (
    GROWTH_KEYS,
    SINK,
    TOTALS,
    Document,
    JournalEntry,
    stream_document,
    stream_from_document,
    to_json,
)
from logsidecar.streams.model import Cursor, Mark, Piece, Segment, has_all
from logsidecar.streams.state import journal
from logsidecar.streams.stream import Ledger, Stream

_PIECES = "SELECT stream, start, end, segment, at FROM pieces"
_CURSORS = "SELECT stream, offset, context, racy_cuts, waiting FROM cursors WHERE sink = ?"
_CURSOR_COLUMNS = "cursors", "stream,sink", "offset,context,racy_cuts,waiting"
_RACY_CUTS = "coalesce(json_extract(document, '$.racy_cuts'), 0)"
# These three are about the sink ?1, which may have no cursor yet.
_WITH_CURSOR = "streams LEFT JOIN cursors ON cursors.stream = id AND sink = ?1"
_OFFSET = "coalesce(offset, 0)"
_LACKED = f"""closed AND ({_OFFSET} < streams.end OR NOT
    has_all({_OFFSET}, coalesce(racy_cuts, 0), waiting, streams.end, {_RACY_CUTS}))"""
_ONLY_IN_SEGMENT = """IN (SELECT stream FROM pieces AS own WHERE segment = ?1 AND NOT EXISTS
    (SELECT 1 FROM pieces WHERE stream = own.stream AND segment != ?1))"""
_growth = attrgetter(*GROWTH_KEYS)
# More share their pages in the table, and would take megabytes to read back from the journal.
_MAX_JOURNAL_CURSORS = 1000


def add_functions(db: Connection) -> None:
    """Each connection needs these before it can tell what a sink lacks."""
    db.create_function("has_all", 5, has_all)


def meta(db: Connection) -> dict[str, Any]:
    texts = dict(db.execute("SELECT key, document FROM meta")) | journal.read(db).meta
    return {key: json.loads(text) for key, text in texts.items()}


def segments(db: Connection) -> list[Segment]:
    query = "SELECT name, disk_bytes, size, created_ns, name FROM segments ORDER BY created_ns"
    return [Segment(*row) for row in db.execute(query)]


def has_segment(db: Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM segments WHERE name = ?", (name,)).fetchall())


def stream_documents(db: Connection, since_ns: int = 0) -> dict[str, str]:
    """Leaves out closed streams that were last written before a time."""
    query = """SELECT id, document FROM streams
        WHERE NOT (closed AND ?1) OR json_extract(document, '$.mtime_ns') >= ?1"""
    growth = journal.read(db).growth
    return {key: _grown(text, growth.get(key)) for key, text in db.execute(query, (since_ns,))}


def saved_document(db: Connection, key: str) -> str | None:
    query = "SELECT closed, document FROM streams WHERE id = ?"
    for closed, text in db.execute(query, (key,)).fetchall():
        return _grown(text, None if closed else journal.read(db).growth.get(key))
    return None


def _grown(text: str, growth: Sequence[Any] | None) -> str:
    return to_json(json.loads(text) | _by_key(growth)) if growth else text


def _by_key(growth: Sequence[Any]) -> Document:
    return dict(zip(GROWTH_KEYS, growth, strict=True))


def live_streams(db: Connection, sinks: Iterable[str], ledger: Ledger) -> dict[str, Stream]:
    live = "(SELECT id FROM streams WHERE NOT closed)"
    recent, found = journal.read(db), {}
    for key, text in db.execute("SELECT id, document FROM streams WHERE NOT closed"):
        document = json.loads(_grown(text, recent.growth.get(key)))
        found[key] = stream_from_document(key, document, ledger=ledger)
    for row in db.execute(f"{_PIECES} WHERE stream IN {live} ORDER BY stream, start"):
        found[row[0]].load_piece(Piece(*row))
    for sink in sinks:
        for key, *row in db.execute(f"{_CURSORS} AND stream IN {live}", (sink,)):
            found[key].load_cursor(sink, _cursor(*row))
        for key, its_sink, *row in recent.cursors.values():
            if its_sink == sink:
                found[key].load_cursor(sink, _cursor(*row))
    return found


def stream(db: Connection, key: str, sinks: Iterable[str], ledger: Ledger | None) -> Stream | None:
    """With its pieces, and these sinks' cursors. Without a ledger it is a copy."""
    if not (key and (text := saved_document(db, key))):
        return None
    found = stream_from_document(key, json.loads(text), ledger=ledger or Ledger())
    for piece in pieces_of(db, "stream", key):
        found.load_piece(piece)
    for sink in sinks:
        load_cursor(db, found, sink)
    return found


def load_cursor(db: Connection, stream: Stream, sink: str) -> None:
    for _, *row in db.execute(f"{_CURSORS} AND stream = ?", (sink, stream.id)).fetchall():
        stream.load_cursor(sink, _cursor(*row))
    if not stream.closed and (newer := journal.read(db).cursors.get((stream.id, sink))):
        stream.load_cursor(sink, _cursor(*newer[2:]))


def _cursor(offset: int, context: str | None, racy_cuts: int, waiting: int) -> Cursor:
    return Cursor(offset, _context(context) if context else None, racy_cuts, bool(waiting))


# Thousands of workers' cursors are alike, and a context is never changed in place.
_context = lru_cache(maxsize=64)(json.loads)


def backlog(db: Connection, sink: str, but_not: Iterable[str]) -> tuple[int, int, Counter[str]]:
    """Of the closed streams that a sink lacks: how many, the bytes, and the pieces by segment."""
    others, values = "id NOT IN (SELECT value FROM json_each(?2))", (sink, to_json([*but_not]))
    query = (
        f"SELECT count(*), total(end - {_OFFSET}) FROM {_WITH_CURSOR} WHERE {_LACKED} AND {others}"
    )
    count, size = db.execute(query, values).fetchone()
    query = f"""SELECT segment FROM {_WITH_CURSOR} CROSS JOIN pieces ON pieces.stream = id
        WHERE closed AND pieces.end > {_OFFSET} AND {others}"""
    return (
        count,
        int(size),
        Counter(name for (name,) in (db.execute(query, values) if count else ())),
    )


def lacked_from(db: Connection, sink: str, first: str) -> Rows:
    """The ids of the closed streams that a sink lacks, in order."""
    query = f"SELECT id FROM {_WITH_CURSOR} WHERE id >= ?2 AND {_LACKED} ORDER BY id"
    return db.execute(query, (sink, first))


def lacked_in(db: Connection, sink: str, segment: str) -> list[str]:
    query = f"""SELECT id FROM pieces CROSS JOIN {_WITH_CURSOR}
        WHERE segment = ?2 AND id = pieces.stream AND {_LACKED} ORDER BY at"""
    return [key for (key,) in db.execute(query, (sink, segment))]


def start_closed_streams(db: Connection, sink: str, *, at_end: bool, since_ns: int = 0) -> None:
    """Gives a new sink a cursor in each: at its end, or at the oldest byte that is left of it.

    The cursor is always at the end of one that was last written before `since_ns`.
    """
    is_wanted = "NOT ?2 AND coalesce(json_extract(document, '$.mtime_ns'), ?3) >= ?3"
    oldest = f"SELECT min(start) FROM pieces WHERE stream = id AND {is_wanted}"
    with db:
        db.execute(
            f"""INSERT OR REPLACE INTO cursors (stream, sink, offset, racy_cuts, waiting)
            SELECT id, ?1, coalesce(({oldest}), end), {_RACY_CUTS}, 0 FROM streams WHERE closed""",
            (sink, at_end, since_ns or -(2**63)),
        )


def pieces_of(db: Connection, column: str, value: str) -> list[Piece]:
    """`column` is "stream" or "segment"."""
    rows = db.execute(f"{_PIECES} WHERE {column} = ? ORDER BY start", (value,))
    return list(map(Piece._make, rows))


def bytes_on_the_volume(db: Connection) -> tuple[int, int]:
    """In live files and in segments, counted apart from the totals, as a check on them."""
    key = "coalesce(json_extract(document, '$.{}'), 0)".format
    live = f"end - {key('archived')} - {key('past_backup')}"
    query = f"""SELECT (SELECT coalesce(sum({live}), 0) FROM streams WHERE NOT closed),
        (SELECT coalesce(sum(end - start), 0) FROM pieces)"""
    in_files, in_segments = db.execute(query).fetchone()
    for stream, growth in journal.read(db).growth.items():
        (end,) = db.execute("SELECT end FROM streams WHERE id = ?", (stream,)).fetchone()
        in_files += _by_key(growth)["end"] - end
    return in_files, in_segments


def marks(db: Connection, stream: str, start: int, end: int) -> list[Mark]:
    """Those that give the times of a range of the live file."""
    query = """SELECT offset, time_ns FROM marks WHERE stream = ?1 AND offset < ?3 AND offset >=
        (SELECT coalesce(max(offset), 0) FROM marks WHERE stream = ?1 AND offset <= ?2)
        ORDER BY offset"""
    found = dict(db.execute(query, (stream, start, end))) | journal.read(db).marks.get(stream, {})
    first = max((offset for offset in found if offset <= start), default=0)
    return sorted(mark for mark in found.items() if first <= mark[0] < end)


def delete_marks(db: Connection, stream: str, offsets: Iterable[int]) -> None:
    rows = [(stream, offset) for offset in offsets]
    recent = journal.read(db).marks.get(stream, {})
    with db:
        if any(offset in recent for _, offset in rows):
            _empty_the_journal(db)
        db.executemany("DELETE FROM marks WHERE (stream, offset) = (?,?)", rows)


@dataclass(slots=True)
class Changes:
    """What is yet to be saved. Each thing is in it once, however often it has changed."""

    meta: dict[str, str] = field(default_factory=dict)
    streams: set[Stream] = field(default_factory=set)
    grown: set[Stream] = field(default_factory=set)  # of which only GROWTH_KEYS may have changed
    cursors: set[tuple[Stream, str]] = field(default_factory=set)
    marks: dict[Stream, list[Mark]] = field(default_factory=dict)
    trimmed: dict[Stream, int] = field(default_factory=dict)  # its saved marks hold up to here
    segments: set[Segment] = field(default_factory=set)  # with their pieces
    removed_segments: set[str] = field(default_factory=set)
    removed_pieces: set[tuple[str, int]] = field(default_factory=set)
    forgotten: set[str] = field(default_factory=set)  # streams with nothing left on the volume

    @property
    def fit_the_journal(self) -> bool:
        """A release that reads no journal must find every cut and every segment in the tables."""
        others = self.streams, self.trimmed, self.segments, self.forgotten
        return not (
            any((*others, self.removed_segments, self.removed_pieces))
            or len(self.cursors) > _MAX_JOURNAL_CURSORS
            or any(stream.closed for stream, _ in self.cursors)
            or not all(key == TOTALS or key.startswith(SINK) for key in self.meta)
        )


def write(db: Connection, changes: Changes, journal_bytes: int) -> None:
    """Commits without syncing. The journal is used until it has reached that size."""
    if not (changes.fit_the_journal and journal.has_room(db, journal_bytes)):
        _write_tables(db, changes)
    elif changes.meta or changes.grown or changes.cursors or changes.marks:
        entry = JournalEntry(
            meta=changes.meta,
            growth={stream.id: _growth(stream) for stream in changes.grown},
            cursors=[_cursor_row(*each) for each in changes.cursors],
            marks=_mark_rows(changes),
        )
        with db:
            journal.append(db, entry)


def _write_tables(db: Connection, changes: Changes) -> None:
    with db:
        _empty_the_journal(db)
        for key in changes.forgotten:
            db.execute("DELETE FROM streams WHERE id = ?", (key,))
            db.execute("DELETE FROM cursors WHERE stream = ?", (key,))
            db.execute("DELETE FROM marks WHERE stream = ?", (key,))
        _upsert(db, "meta", "key", "document", changes.meta.items())
        changed = chain(changes.streams, changes.grown - changes.streams)
        streams = ((s.id, s.closed, s.end, stream_document(s)) for s in changed)
        _upsert(db, "streams", "id", "closed,end,document", streams)
        cursors = (_cursor_row(*each) for each in changes.cursors)
        _upsert(db, *_CURSOR_COLUMNS, cursors)
        _write_segments(db, changes)
        _write_marks(db, changes)


def _empty_the_journal(db: Connection) -> None:
    if (recent := journal.read(db)).last_ns < 0:
        return
    journal.clear(db)
    _upsert(db, "meta", "key", "document", recent.meta.items())
    for key, growth in recent.growth.items():
        row = _by_key(growth)["end"], _grown(saved_document(db, key) or "{}", growth), key
        db.execute("UPDATE streams SET end = ?, document = ? WHERE id = ?", row)
    _upsert(db, *_CURSOR_COLUMNS, recent.cursors.values())
    rows = ((key, *mark) for key, marks in recent.marks.items() for mark in marks.items())
    _upsert(db, "marks", "stream,offset", "time_ns", rows)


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
    _upsert(db, "marks", "stream,offset", "time_ns", _mark_rows(changes))


def _mark_rows(changes: Changes) -> list[Sequence[Any]]:
    return [(stream.id, *mark) for stream, marks in changes.marks.items() for mark in marks]


def _upsert(db: Connection, table: str, key: str, rest: str, rows: Iterable[Sequence[Any]]) -> None:
    places = ",".join("?" for _ in f"{key},{rest}".split(","))
    updates = ",".join(f"{column} = excluded.{column}" for column in rest.split(","))
    insert = f"INSERT INTO {table} ({key},{rest}) VALUES ({places})"
    db.executemany(f"{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}", rows)
