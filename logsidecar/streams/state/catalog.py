"""All that is known of streams, segments and cursors: in memory, and written behind to SQLite.

Only the event loop's thread changes it. A closed stream that every sink has leaves memory, and
stays in the database for as long as a segment holds any of it.
"""

import bisect
import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from logsidecar.account import SinkTotals, Totals
from logsidecar.streams.model import Cursor, Mark, Piece, Segment, Stream
from logsidecar.streams.state.database import stream_document, stream_from_document, to_json

_MAX_UNSAVED_MARKS = 256


@dataclass(slots=True)
class SinkState:
    totals: SinkTotals = field(default_factory=SinkTotals)
    in_flight: dict[str, Any] | None = None  # how to build the batch again after a crash


class Catalog:
    def __init__(self, connection: sqlite3.Connection, sinks: Sequence[str]) -> None:
        """`sinks` names the sinks whose cursors hold data back."""
        self.connection = connection
        self.streams: dict[str, Stream] = {}
        self.segments: dict[str, Segment] = {}
        self.listeners: list[Callable[[Stream], None]] = []
        self.cursor_moves = 0
        self._changed_streams: set[Stream] = set()
        self._changed_cursors: set[tuple[Stream, str]] = set()
        self._unsaved_marks: dict[str, list[Mark]] = {}
        self._statements: list[tuple[str, Sequence[Any]]] = []
        self._saved_meta: dict[str, str] = dict(connection.execute("SELECT * FROM meta"))
        self.meta: dict[str, Any] = {
            key: json.loads(text) for key, text in self._saved_meta.items()
        }
        self.totals = Totals(**self.meta.pop("totals", {}))
        self.new_sinks = [name for name in sinks if f"sink:{name}" not in self.meta]
        self.sinks = {name: _sink_state(self.meta.pop(f"sink:{name}", {})) for name in sinks}
        self._load()

    def _load(self) -> None:
        query = self.connection.execute
        for row in query("SELECT * FROM segments ORDER BY created_ns"):
            self.segments[row[0]] = Segment(*row)
        names = ",".join("?" * len(self.sinks))
        unsettled = f"""SELECT id, document FROM streams WHERE NOT closed OR ? > (
            SELECT count(*) FROM cursors WHERE stream = id AND sink IN ({names})
            AND offset >= end AND NOT waiting)"""
        for stream_id, document in query(unsettled, (len(self.sinks), *self.sinks)):
            self.streams[stream_id] = stream_from_document(stream_id, document)
        for stream_id, start, end, name, at in query("SELECT * FROM pieces ORDER BY 1, 2"):
            if stream := self.streams.get(stream_id):
                self._link(Piece(stream, start, end, self.segments[name], at))
        own_names = {name: name for name in self.sinks}  # one string for all the streams
        for stream_id, sink, offset, context, racy, waiting in query("SELECT * FROM cursors"):
            if sink in self.sinks and (stream := self.streams.get(stream_id)):
                cursor = Cursor(offset, context and json.loads(context), racy, bool(waiting))
                stream.cursors[own_names[sink]] = cursor
        for stream in self.streams.values():
            offsets = (stream.archived, stream.freed, *(c.offset for c in stream.cursors.values()))
            if max(offsets) > stream.end:
                raise ValueError(f"an offset lies past the end of {stream.file}")

    def save(self) -> None:
        """Commits without syncing. If it fails, everything is saved by the next call instead."""
        meta = {key: to_json(value) for key, value in self.meta.items()}
        meta["totals"] = to_json(asdict(self.totals))
        for name, sink in self.sinks.items():
            document = {"totals": asdict(sink.totals), "in_flight": sink.in_flight}
            meta[f"sink:{name}"] = to_json(document)
        with self.connection as db:
            db.executemany(
                "REPLACE INTO meta VALUES (?,?)", meta.items() - self._saved_meta.items()
            )
            db.executemany(
                "REPLACE INTO streams VALUES (?,?,?,?)",
                ((s.id, s.closed, s.end, stream_document(s)) for s in self._changed_streams),
            )
            db.executemany("REPLACE INTO cursors VALUES (?,?,?,?,?,?)", self._cursor_rows())
            for statement in self._statements:
                db.execute(*statement)
            db.executemany(
                "REPLACE INTO marks VALUES (?,?,?)",
                ((key, *mark) for key, marks in self._unsaved_marks.items() for mark in marks),
            )
        self._saved_meta = meta
        self._changed_streams, self._changed_cursors = set(), set()
        self._statements, self._unsaved_marks = [], {}

    def _cursor_rows(self) -> Iterable[Sequence[Any]]:
        for stream, sink in self._changed_cursors:
            offset, context, racy_cuts, waiting = stream.cursor(sink)
            saved = None if context is None else to_json(context)
            yield stream.id, sink, offset, saved, racy_cuts, waiting

    def _later(self, statement: str, *parameters: Any) -> None:
        self._statements.append((statement, parameters))

    # Streams

    def add(self, stream: Stream) -> None:
        self.streams[stream.id] = stream
        self.changed(stream)

    def changed(self, stream: Stream) -> None:
        self._changed_streams.add(stream)
        for listener in self.listeners:
            listener(stream)

    def has_retired(self, stream_id: str) -> bool:
        found = self.connection.execute("SELECT 1 FROM streams WHERE id = ?", (stream_id,))
        return stream_id not in self.streams and found.fetchone() is not None

    def live(self) -> list[Stream]:
        return [stream for stream in self.streams.values() if not stream.closed]

    def delivered(self, stream: Stream) -> int:
        """Every sink has what lies before this offset."""
        return min((stream.cursor(sink).offset for sink in self.sinks), default=0)

    def lag_bytes(self, sink: str) -> int:
        return sum(stream.end - stream.cursor(sink).offset for stream in self.streams.values())

    def count_gone(self, stream: Stream, start: int, end: int, reason: str) -> int:
        """Accounts for a range that has left the volume. Returns how much a sink still lacked."""
        lacked = end - min(end, max(start, self.delivered(stream)))
        self.totals.expired_bytes += end - start - lacked
        if lacked:
            stream.loss = reason
            self.changed(stream)
        return lacked

    def close(self, stream: Stream, reason: str) -> int:
        """Ends a stream whose live file is gone. Returns how many bytes that lost."""
        stream.closed, stream.intent, stream.disk_bytes = True, None, 0
        lost = self.count_gone(stream, stream.archived, stream.end, reason)
        self.totals.lost_bytes += lost
        self.drop_marks_from(stream, 0)
        self.changed(stream)
        self._retire_if_settled(stream)
        return lost

    def move_cursor(self, stream: Stream, sink: str, cursor: Cursor) -> None:
        if stream.id in self.streams:
            stream.cursors[sink] = cursor
            self._changed_cursors.add((stream, sink))
            self.cursor_moves += 1
            self._retire_if_settled(stream)

    def _retire_if_settled(self, stream: Stream) -> None:
        if not stream.closed or not self.sinks:
            return
        for cursor in map(stream.cursor, self.sinks):
            if cursor.offset < stream.end or cursor.waiting or cursor.racy_cuts < stream.racy_cuts:
                return
        del self.streams[stream.id]
        for piece in stream.pieces:
            piece.segment.pieces.remove(piece)
        if not stream.pieces:
            self._later("DELETE FROM streams WHERE id = ?", stream.id)
            self._later("DELETE FROM cursors WHERE stream = ?", stream.id)
        stream.pieces = []

    # Time marks of the live part. Those of the archived part are in the segments' headers.

    def add_mark(self, stream: Stream, mark: Mark) -> None:
        unsaved = self._unsaved_marks.setdefault(stream.id, [])
        if len(unsaved) < _MAX_UNSAVED_MARKS:
            unsaved.append(mark)
            stream.last_mark = mark

    def marks(self, stream: Stream, start: int, end: int) -> list[Mark]:
        """Those that give the times of a range of the live file."""
        if start >= stream.last_mark[0]:
            return [stream.last_mark]
        query = """SELECT offset, time_ns FROM marks WHERE stream = ?1 AND offset < ?3 AND offset >=
            (SELECT coalesce(max(offset), 0) FROM marks WHERE stream = ?1 AND offset <= ?2)"""
        found: dict[int, int] = {}
        with contextlib.suppress(sqlite3.DatabaseError):  # rougher times stop nothing
            found.update(self.connection.execute(query, (stream.id, start, end)))
        found.update(self._unsaved_marks.get(stream.id, ()))
        return marks_within(sorted(found.items()) or [stream.last_mark], start, end)

    def drop_marks_from(self, stream: Stream, offset: int) -> None:
        self._unsaved_marks.pop(stream.id, None)
        self._later("DELETE FROM marks WHERE stream = ? AND offset >= ?", stream.id, offset)

    def drop_archived_marks(self, stream: Stream) -> None:
        self._later(
            """DELETE FROM marks WHERE stream = ?1
            AND offset < (SELECT max(offset) FROM marks WHERE stream = ?1 AND offset <= ?2)""",
            stream.id,
            stream.archived,
        )

    # Segments

    def add_segment(self, segment: Segment, pieces: Iterable[Piece]) -> None:
        self.segments[segment.name] = segment
        self._save_segment(segment)
        for piece in pieces:
            self._add_piece(piece)

    def _save_segment(self, segment: Segment) -> None:
        row = segment.name, segment.disk_bytes, segment.size, segment.created_ns
        self._later("REPLACE INTO segments VALUES (?,?,?,?)", *row)

    def _add_piece(self, piece: Piece) -> None:
        self._link(piece)
        row = piece.stream.id, piece.start, piece.end, piece.segment.name, piece.at
        self._later("REPLACE INTO pieces VALUES (?,?,?,?,?)", *row)

    @staticmethod
    def _link(piece: Piece) -> None:
        bisect.insort(piece.stream.pieces, piece, key=lambda each: each.start)
        piece.segment.pieces.append(piece)

    def rename_segment(self, segment: Segment, name: str) -> None:
        self._later("UPDATE pieces SET segment = ? WHERE segment = ?", name, segment.name)
        self._later("DELETE FROM segments WHERE name = ?", segment.name)
        self.segments[name] = self.segments.pop(segment.name)
        segment.name = name
        self._save_segment(segment)

    def remove_range(self, piece: Piece, start: int, end: int, reason: str) -> int:
        """Takes a range out of a piece. Returns how many of its bytes a sink still lacked."""
        piece.stream.pieces.remove(piece)
        piece.segment.pieces.remove(piece)
        piece.segment.size -= end - start
        self._save_segment(piece.segment)
        self._later(
            "DELETE FROM pieces WHERE (stream, start) = (?,?)", piece.stream.id, piece.start
        )
        if piece.start < start:
            self._add_piece(piece._replace(end=start))
        if end < piece.end:
            self._add_piece(piece._replace(start=end, at=piece.at + end - piece.start))
        return self.count_gone(piece.stream, start, end, reason)

    def remove_segment(self, segment: Segment, reason: str) -> int:
        """Returns how many of its bytes a sink still lacked."""
        lacked = sum(self.remove_range(p, p.start, p.end, reason) for p in list(segment.pieces))
        self.totals.expired_bytes += segment.size
        # The pieces that are left belong to streams that have left memory.
        finished = """IN (SELECT stream FROM pieces AS own WHERE segment = ?1 AND NOT EXISTS
            (SELECT 1 FROM pieces WHERE stream = own.stream AND segment != ?1))"""
        self._later(f"DELETE FROM cursors WHERE stream {finished}", segment.name)
        self._later(f"DELETE FROM streams WHERE id {finished}", segment.name)
        self._later("DELETE FROM pieces WHERE segment = ?", segment.name)
        self._later("DELETE FROM segments WHERE name = ?", segment.name)
        del self.segments[segment.name]
        return lacked


def _sink_state(document: dict[str, Any]) -> SinkState:
    return SinkState(SinkTotals(**document.get("totals", {})), document.get("in_flight"))


def marks_within(marks: Sequence[Mark], start: int, end: int) -> list[Mark]:
    """The mark in force at `start`, moved there, and those that follow before `end`."""
    first = max(bisect.bisect_right(marks, start, key=lambda mark: mark[0]) - 1, 0)
    last = bisect.bisect_left(marks, end, key=lambda mark: mark[0])
    return [(start, marks[first][1]), *marks[first + 1 : last]]
