"""Thins out the time marks of files that are not cut, which would otherwise pile up for ever."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

from logsidecar.streams.model import Mark
from logsidecar.streams.state import tables
from logsidecar.streams.state.catalog import Catalog
from logsidecar.units import NS_PER_S

# Marks stay this many times closer together than they are old: under 1,000 for a busy week.
_DENSITY = 64
_EVERY_NS = 30 * NS_PER_S
_STREAMS_AT_ONCE = 100


class Thinning:
    def __init__(self, catalog: Catalog, rotate_bytes: int) -> None:
        self._catalog, self._rotate_bytes = catalog, rotate_bytes
        self._started_ns = time.time_ns()
        self._thinned_ns: dict[str, int] = {}

    def step(self) -> None:
        """Takes the streams over the limit that have grown for a while since their last turn."""
        catalog, thinned = self._catalog, self._thinned_ns
        for gone in thinned.keys() - catalog.streams.keys():
            del thinned[gone]
        due = [
            stream
            for stream in catalog.live()
            if stream.unarchived_bytes > self._rotate_bytes
            and stream.last_mark[1] - thinned.get(stream.id, self._started_ns) > _EVERY_NS
        ]
        for stream in due[:_STREAMS_AT_ONCE]:
            thinned[stream.id] = stream.last_mark[1]
            # A batch that is sent again must have the same times.
            steps = (step for sink in catalog.sinks for step in catalog.steps_in_flight(sink))
            in_flight = [(step[2], step[3]) for step in steps if step[0] == stream.id]
            try:
                marks = tables.marks(catalog.connection, stream.id, 0, stream.end)
                tables.delete_marks(catalog.connection, stream.id, surplus(marks, in_flight))
            except sqlite3.DatabaseError:
                return  # the next save tells of it


def surplus(marks: Sequence[Mark], spared: Sequence[tuple[int, int]]) -> Iterator[int]:
    """The offsets of the marks to delete. None of them gives a time to a spared range."""
    kept_ns = marks[0][1] if marks else 0
    for (offset, time_ns), (end, end_ns) in pairwise(marks[1:]):
        is_close = 0 <= end_ns - kept_ns < (marks[-1][1] - end_ns) // _DENSITY
        if is_close and not any(start < end and offset <= stop for start, stop in spared):
            yield offset
        else:
            kept_ns = time_ns
