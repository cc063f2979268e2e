"""Keeps the closed streams that wait for a sink from filling memory, however many there are.

Beyond the first thousand they are parked: they stay in the database alone, and are woken when a
sink is ready for them or their segment changes. Those of which nothing is left but the news that
they were dropped are merged, so that they do not fill the database either.
"""

import contextlib
import itertools
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from logsidecar.streams.model import Cursor, Segment, new_id
from logsidecar.streams.state import database, tables
from logsidecar.streams.stream import Phase, Stream

if TYPE_CHECKING:
    from logsidecar.streams.state.catalog import Catalog

AWAKE = 1000
# While the state cannot be saved, what is woken cannot leave memory again.
_MAX_AWAKE_PER_SINK = 8 * AWAKE


@dataclass(slots=True)
class Backlog:
    """What one sink lacks of the parked streams."""

    streams: int = 0
    size: int = 0
    pieces: Counter[str] = field(default_factory=Counter)  # by segment
    first: str = ""  # none has a lower id


class Parking:
    def __init__(self, catalog: "Catalog") -> None:
        self._catalog = catalog
        self.awake: dict[str, Stream] = {}  # the closed streams that are in memory
        self.backlogs: dict[str, Backlog] = {}
        self.claims: dict[str, set[str]] = {}  # by sink: the streams that must stay as they are
        self.read_error: Exception | None = None  # for the next save to raise

    def count(self) -> None:
        """Call this once the sinks, or their saved cursors, have changed."""
        db, others = self._catalog.connection, [*self.awake, *self._catalog.forgotten]
        found = {sink: tables.backlog(db, sink, others) for sink in self._catalog.sinks}
        self.backlogs = {sink: Backlog(*each) for sink, each in found.items()}

    def _book(self, stream: Stream, sign: int) -> None:
        for sink in self._lacking(stream):
            backlog, offset = self.backlogs[sink], stream.cursor(sink).offset
            backlog.streams += sign
            backlog.size += sign * stream.lag_bytes(sink)
            backlog.first = min(backlog.first, stream.id) if sign > 0 else backlog.first
            for piece in (each for each in stream.pieces if each.end > offset):
                backlog.pieces[piece.segment] += sign
                if not backlog.pieces[piece.segment]:
                    del backlog.pieces[piece.segment]

    def _lacking(self, stream: Stream) -> tuple[str, ...]:
        return tuple(sink for sink in self.backlogs if not stream.is_through(sink, stream.end))

    # Waking. Each of these raises OSError if the database cannot be read.

    def wake(self, ids: Iterable[str]) -> list[Stream]:
        """Those that are neither in memory nor merged. Settled ones leave at the next save."""
        with self._reading() as db:
            sinks, keys = self._catalog.sinks, dict.fromkeys(filter(self._is_away, ids))
            found = (tables.stream(db, key, sinks, self._catalog) for key in keys)
            woken = list(filter(None, found))
            for stream in woken:
                self._book(stream, -1)  # first, as a listener may move its cursors
                self._catalog.enter(stream)
        return woken

    def wake_next(self, sink: str) -> list[Stream]:
        """The oldest that a sink lacks. Those of one segment come together, to be read together."""
        woken: list[Stream] = []
        wanted = min(AWAKE, _MAX_AWAKE_PER_SINK * len(self.backlogs) - len(self.awake))
        while len(woken) < wanted and (first := self._first(sink)):
            woken += self._wake_in(first.pieces[-1].segment, [sink]) if first.pieces else []
            woken += self.wake([first.id])
        return woken

    def wake_in(self, segment: Segment) -> None:
        """A segment may change only while the streams that need it are in memory."""
        self._wake_in(segment.name, [sink for sink, each in self.backlogs.items() if each.streams])

    def _wake_in(self, segment: str, sinks: Iterable[str]) -> list[Stream]:
        with self._reading() as db:
            ids = [key for sink in sinks for key in tables.lacked_in(db, sink, segment)]
        return self.wake(ids)

    def _first(self, sink: str) -> Stream | None:
        """A copy of the oldest parked stream that a sink lacks."""
        if not (backlog := self.backlogs[sink]).streams:
            return None
        with self._reading() as db:
            with contextlib.closing(tables.lacked_from(db, sink, backlog.first)) as rows:
                backlog.first = next((key for (key,) in rows if self._is_away(key)), "")
            return tables.stream(db, backlog.first, [sink], None)

    def _is_away(self, key: str) -> bool:
        return key not in self._catalog.streams and key not in self._catalog.forgotten

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            yield self._catalog.connection
        except database.LOAD_ERRORS as error:
            is_sqlites = isinstance(error, sqlite3.Error)
            self.read_error = error if is_sqlites else sqlite3.DatabaseError(repr(error))
            raise OSError(f"the state cannot be read: {error}") from error

    # Making room

    def park(self) -> None:
        """Call this only when everything is saved."""
        parked = list(itertools.islice(self._unclaimed(bare=False), AWAKE, None))
        for stream in parked:
            self._book(stream, +1)
        self._catalog.leave(parked)

    def merge(self) -> None:
        if len(bare := self._unclaimed(bare=True)) <= AWAKE:
            return
        alike: defaultdict[object, list[Stream]] = defaultdict(list)
        for stream in bare:
            alike[self._lacking(stream), stream.loss].append(stream)
        for streams in alike.values():
            if self._lacking(streams[0]):
                self._stand_in_for(streams)
            self._catalog.forget(streams)

    def _unclaimed(self, *, bare: bool) -> list[Stream]:
        if len(self.awake) <= AWAKE:
            return []
        claimed = set().union(*self.claims.values())
        return [s for s in self.awake.values() if s.id not in claimed and _is_bare(s) == bare]

    def _stand_in_for(self, streams: Sequence[Stream]) -> None:
        """Adds one stream of which each sink lacks as much as it does of all these."""
        catalog, first = self._catalog, min(streams, key=lambda each: each.mtime_ns)
        lags = {sink: sum(each.lag_bytes(sink) for each in streams) for sink in catalog.sinks}
        end, cuts = max(lags.values()), sum(each.racy_cuts for each in streams)
        merged = Stream(
            new_id(),
            first.file,
            first.file,
            phase=Phase.CLOSED,
            end=end,
            archived=end,
            mtime_ns=first.mtime_ns,
            racy_cuts=cuts,
            loss=first.loss,
            merged=sum(each.merged + 1 for each in streams) - 1,
            ledger=catalog,
        )
        catalog.streams[merged.id] = merged
        for sink, lag in lags.items():
            told = sum(each.cursor(sink).racy_cuts for each in streams)
            merged.move_cursor(sink, Cursor(end - lag, None, told))
        for sink in catalog.former_sinks():  # to these it counts as skipped
            merged.move_cursor(sink, Cursor(end, None, cuts))
        catalog.add(merged)


def _is_bare(stream: Stream) -> bool:
    """Nothing of it can be sent but a notice."""
    return not (stream.pieces or any(cursor.waiting for cursor in stream.cursors.values()))
