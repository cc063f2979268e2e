"""All that is known of streams, segments and cursors: in memory, and written behind to SQLite.

Only the event loop's thread changes it. A closed stream that every sink has leaves memory, and
stays in the database for as long as a segment holds any of it. So may one that is parked.
"""

import contextlib
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from logsidecar.account import SinkTotals
from logsidecar.streams import format
from logsidecar.streams.format import SINK, TOTALS, Meta, SinkDocument
from logsidecar.streams.model import Mark, Piece, Segment, marks_within
from logsidecar.streams.state import tables
from logsidecar.streams.state.parking import Parking
from logsidecar.streams.stream import Ledger, Stream

_MAX_UNSAVED_MARKS = 256


class Catalog(Ledger):
    def __init__(self, connection: sqlite3.Connection, sinks: Iterable[str]) -> None:
        """`sinks` names the sinks whose cursors hold data back."""
        super().__init__()
        self.connection = connection
        self.streams: dict[str, Stream] = {}
        self.segments = {segment.name: segment for segment in tables.segments(connection)}
        self.listeners: list[Callable[[Stream], None]] = []
        self.new_sinks: set[str] = set()
        self.light_sinks: set[str] = set()  # that are idle, or whose batch has few records
        self.cursor_moves = 0
        self.journal_bytes = 0  # the most that the journal may hold
        self._changes = tables.Changes()
        self._documents = tables.meta(connection)
        self._saved_meta = {key: format.to_json(each) for key, each in self._documents.items()}
        self.meta = cast(Meta, self._documents)
        format.read_totals(self.totals, self._documents.setdefault(TOTALS, {}))
        self.parking = Parking(self)
        for name in sinks:
            self._load_sink(name)
        for stream in tables.live_streams(connection, self.sinks, self).values():
            self.enter(stream)
        self._wake_for(self.sinks)

    @property
    def connection(self) -> sqlite3.Connection:
        """It is replaced when a full disk has room again."""
        return self._connection

    @connection.setter
    def connection(self, connection: sqlite3.Connection) -> None:
        tables.add_functions(connection)
        self._connection = connection

    def _load_sink(self, name: str) -> None:
        if SINK + name not in self._documents:
            self.new_sinks.add(name)
        document = self._documents.setdefault(SINK + name, {"totals": {}, "in_flight": None})
        document.pop("removed", None)
        self.sinks[name] = SinkTotals()
        format.read_totals(self.sinks[name], document.setdefault("totals", {}))

    def _wake_for(self, sinks: Iterable[str]) -> None:
        """Brings into memory the closed streams that these sinks need first."""
        self.parking.count()
        try:
            for name in sinks:
                self.parking.claims[name] = {step[0] for step in self.steps_in_flight(name)}
                self.parking.wake(self.parking.claims[name])
                self.parking.wake_next(name)
        except OSError:
            self._raise_read_error()

    def _raise_read_error(self) -> None:
        error, self.parking.read_error = self.parking.read_error, None
        if error:
            raise error

    def save(self) -> None:
        """Commits without syncing. If it fails, everything is saved by the next call instead."""
        self._raise_read_error()
        changes = self._changes
        touched = changes.streams.union(stream for stream, _ in changes.cursors)
        settled = list(filter(self._is_settled, touched))
        self.forget([each for each in settled if not each.pieces])
        self.parking.merge()
        format.write_totals(self.totals, self._documents[TOTALS])
        for name, totals in self.sinks.items():
            format.write_totals(totals, self.sink_document(name)["totals"])
        meta = {key: format.to_json(value) for key, value in self._documents.items()}
        for name in self.new_sinks:  # after a crash it must still be new, as it has no cursors yet
            del meta[SINK + name]
        changes.meta = dict(meta.items() - self._saved_meta.items())
        tables.write(self.connection, changes, self.journal_bytes)
        self._saved_meta, self._changes = meta, tables.Changes()
        for segment in changes.segments:
            segment.saved_as = segment.name
        self.leave([each for each in settled if each.pieces])
        self.parking.park()

    def _is_settled(self, stream: Stream) -> bool:
        through = (stream.is_through(sink, stream.end) for sink in self.sinks)
        return stream.closed and self.holds(stream) and bool(self.sinks) and all(through)

    # Sinks

    def sink_document(self, name: str) -> SinkDocument:
        return cast(SinkDocument, self._documents[SINK + name])

    def former_sinks(self) -> list[str]:
        saved = (key.removeprefix(SINK) for key in self._documents if key.startswith(SINK))
        return [name for name in saved if name not in self.sinks]

    def add_sink(self, name: str) -> None:
        """One that has been here before goes on from its cursors. Raises sqlite3.Error."""
        self.save()
        self._load_sink(name)
        for stream in self.streams.values():
            tables.load_cursor(self.connection, stream, name)
        self._wake_for([name])

    def start_parked_streams(self, name: str, *, at_end: bool, since_ns: int = 0) -> None:
        """For a new sink, before its other cursors are set. Raises sqlite3.Error."""
        if self.parking.backlogs[name].streams:
            self.save()
            tables.start_closed_streams(self.connection, name, at_end=at_end, since_ns=since_ns)
            self.parking.count()

    def remove_sink(self, name: str) -> None:
        """Its cursors stay saved, but hold nothing back. Raises sqlite3.Error."""
        self.save()
        del self.sinks[name]
        for stream in self.streams.values():
            stream.forget_cursor(name)
        del self.parking.backlogs[name], self.parking.claims[name]
        self._changes.streams.update(filter(self._is_settled, self.streams.values()))

    def steps_in_flight(self, name: str) -> Sequence[Sequence[Any]]:
        in_flight = self.sink_document(name).get("in_flight")
        return in_flight["steps"] if in_flight else ()

    def lag_bytes(self, sink: str) -> int:
        parked = self.parking.backlogs[sink].size
        return parked + sum(stream.lag_bytes(sink) for stream in self.streams.values())

    # Streams

    def add(self, stream: Stream) -> None:
        self.streams[stream.id] = stream
        self.changed(stream)

    def changed(self, stream: Stream) -> None:
        self._changes.streams.add(stream)
        self._tell(stream)

    def grew(self, stream: Stream) -> None:
        if stream not in self._changes.streams:
            self._changes.grown.add(stream)
        self._tell(stream)

    def _tell(self, stream: Stream) -> None:
        if stream.closed and self.holds(stream):
            self.parking.awake[stream.id] = stream
        for listener in self.listeners:
            listener(stream)

    def holds(self, stream: Stream) -> bool:
        """False once it has left memory. If it is woken, that is as another object."""
        return self.streams.get(stream.id) is stream

    def enter(self, stream: Stream) -> None:
        """Takes a stream as it was saved."""
        self.streams[stream.id] = stream
        for piece in stream.pieces:
            self.segments[piece.segment].pieces.append(piece)
        self._tell(stream)

    def leave(self, streams: Iterable[Stream]) -> None:
        """Lets closed streams that are saved leave memory."""
        leaving: defaultdict[str, set[Piece]] = defaultdict(set)
        for stream in streams:
            del self.streams[stream.id], self.parking.awake[stream.id]
            for piece in stream.pieces:
                leaving[piece.segment].add(piece)
            self._tell(stream)
        for name, pieces in leaving.items():
            segment = self.segments[name]
            segment.pieces = [piece for piece in segment.pieces if piece not in pieces]

    def forget(self, streams: Sequence[Stream]) -> None:
        """Of closed streams with no pieces, nothing is kept."""
        self.leave(streams)
        changes = self._changes
        for stream in streams:
            changes.forgotten.add(stream.id)
            changes.streams.discard(stream)
            changes.grown.discard(stream)
            changes.cursors.difference_update((stream, sink) for sink in stream.cursors)
            changes.trimmed.pop(stream, None)

    @property
    def forgotten(self) -> set[str]:
        """The ids that the database has yet to forget."""
        return self._changes.forgotten

    def cursor_moved(self, stream: Stream, sink: str) -> None:
        if self.holds(stream):
            self._changes.cursors.add((stream, sink))
            self.cursor_moves += 1

    @property
    def live_count(self) -> int:
        return len(self.streams) - len(self.parking.awake)

    def live(self) -> list[Stream]:
        return [stream for stream in self.streams.values() if not stream.closed]

    # Time marks of the live part. Those of the archived part are in the segments' headers.

    def add_mark(self, stream: Stream, mark: Mark) -> Mark | None:
        """None if too many are unsaved, which only makes times rougher."""
        unsaved = self._changes.marks.setdefault(stream, [])
        if len(unsaved) >= _MAX_UNSAVED_MARKS:
            return None
        unsaved.append(mark)
        return mark

    def marks(self, stream: Stream, start: int, end: int) -> list[Mark]:
        """Those that give the times of a range of the live file."""
        if start >= stream.last_mark[0]:
            return [stream.last_mark]
        found: dict[int, int] = {}
        with contextlib.suppress(sqlite3.DatabaseError):  # rougher times stop nothing
            found.update(tables.marks(self.connection, stream.id, start, end))
        found.update(self._changes.marks.get(stream, ()))
        return marks_within(sorted(found.items()) or [stream.last_mark], start, end)

    def drop_marks_after(self, stream: Stream, offset: int) -> None:
        self._changes.marks.pop(stream, None)
        self._changes.trimmed[stream] = min(offset, self._changes.trimmed.get(stream, offset))

    # Segments

    def add_segment(self, segment: Segment, pieces: Iterable[Piece]) -> None:
        self.segments[segment.name] = segment
        self._changes.segments.add(segment)
        self.totals.compressed_bytes += segment.disk_bytes
        for piece in pieces:
            stream = self.streams[piece.stream]
            stream.add_piece(piece)
            segment.pieces.append(piece)
            segment.size += piece.end - piece.start
            self._changes.trimmed.setdefault(stream, sys.maxsize)

    def is_delivered(self, segment: Segment) -> bool:
        return not any(self._lacks(sink, segment) for sink in self.sinks)

    def sinks_lacking(self, segment: Segment) -> set[str]:
        return {sink for sink in self.sinks if self._lacks(sink, segment)}

    def _lacks(self, sink: str, segment: Segment) -> bool:
        behind = (self.streams[p.stream].cursor(sink).offset < p.end for p in segment.pieces)
        return segment.name in self.parking.backlogs[sink].pieces or any(behind)

    def rename_segment(self, segment: Segment, name: str) -> None:
        self.parking.wake_in(segment)
        self.segments[name] = self.segments.pop(segment.name)
        segment.name = name
        for index, piece in enumerate(segment.pieces):
            segment.pieces[index] = piece._replace(segment=name)
            self.streams[piece.stream].replace_piece(piece, segment.pieces[index])
        self._changes.segments.add(segment)

    def remove_range(
        self, piece: Piece, gone: range, reason: str, *, dropped: bool = False
    ) -> None:
        segment, stream = self.segments[piece.segment], self.streams[piece.stream]
        segment.pieces.remove(piece)
        segment.pieces += stream.remove_range(piece, gone.start, gone.stop, reason, dropped=dropped)
        segment.size -= len(gone)
        self._changes.segments.add(segment)
        if segment.saved_as:
            self._changes.removed_pieces.add((piece.stream, piece.start))

    def remove_segment(self, segment: Segment, reason: str, *, dropped: bool = False) -> None:
        self.parking.wake_in(segment)
        for piece in list(segment.pieces):
            self.remove_range(piece, range(piece.start, piece.end), reason, dropped=dropped)
        self.meta["expired_until_ns"] = max(
            self.meta.get("expired_until_ns", 0), segment.created_ns
        )
        self.totals.expired_bytes += segment.size  # of streams that have left memory
        del self.segments[segment.name]
        self._changes.segments.discard(segment)
        if segment.saved_as:
            self._changes.removed_segments.add(segment.saved_as)
        self.parking.merge()
