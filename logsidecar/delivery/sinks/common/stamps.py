"""The times under which a back end files records, where their own will not do."""

import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import add
from typing import NamedTuple

from logsidecar.delivery.sink import Batch
from logsidecar.records import epoch_ns
from logsidecar.units import KIB, NS_PER_S

MILLISECOND_NS = 1_000_000
# The nanoseconds start again after this many bytes. Prime, so that no line length divides it.
_LAP_BYTES = 999_983
# A time may last into the next lap if it has this many records, or ends this close to it.
_MANY_RECORDS = 64
_NEAR_BYTES = 16 * KIB
_MAX_CARRIED_STREAMS = 512

# The millisecond of a stream's newest record, and the lap in which that millisecond began.
Carry = Sequence[int]


def with_own_times(batch: Batch) -> Batch:
    return replace(batch, stamps=[each for run in batch.records for each in epoch_ns(run)])


class Window(NamedTuple):
    """The times that a back end takes. A record outside them is filed under the present."""

    behind_s: float  # 0 for any age
    ahead_s: float
    # The present stays the same at each retry, until the batch has waited this long.
    step_s: int

    def fit(self, batch: Batch) -> Batch:
        waited_ns = max(time.time_ns() - batch.created_ns, 0)
        now_ns = batch.created_ns + waited_ns - waited_ns % (self.step_s * NS_PER_S)
        oldest = now_ns - int(self.behind_s * NS_PER_S) if self.behind_s else 0
        newest = now_ns + int(self.ahead_s * NS_PER_S)
        runs, stamps = [], []
        for run in filter(None, batch.records):
            times_ns = epoch_ns(run)
            if min(times_ns) < oldest or max(times_ns) > newest:
                run = replace(run, extras=dict(run.extras))
                for index in (at for at, ns in enumerate(times_ns) if not oldest <= ns <= newest):
                    times_ns[index] = now_ns
                    if run.sends("original_time"):
                        own = {"original_time": run.times[index]}
                        run.extras[index] = run.extras.get(index, {}) | own
            runs.append(run)
            stamps += times_ns
        return replace(batch, records=runs, stamps=stamps)


class Distinct:
    """Stamps for Loki, which merges entries equal in labels, time and text, and sorts by time.

    An entry keeps its millisecond, and its place in the stream gives the nanoseconds. So equal
    lines stay apart and in order, and a resend has the same stamps.
    """

    def __init__(self) -> None:
        self._carried: dict[str, Carry] = {}

    def position(self) -> dict[str, Carry]:
        return dict(self._carried)

    def spread(self, batch: Batch) -> Batch:
        """Given a batch that has stamps."""
        carried, columns = dict(batch.position or {}), []
        for run, indexes in batch.runs():
            if run:
                stream, times_ns = run.common["stream"], batch.stamps[indexes.start : indexes.stop]
                stamps, carry = _distinct_stamps(stream, times_ns, run.offsets, carried)
                columns.append((stamps, run.messages))
                for memory in (carried, self._carried):
                    memory.pop(stream, None)
                    if carry:
                        memory[stream] = carry
        while len(self._carried) > _MAX_CARRIED_STREAMS:
            del self._carried[next(iter(self._carried))]
        if len({run.common["stream"] for run in batch.records}) > 1:
            _part_twins(columns)
        return replace(batch, stamps=[stamp for stamps, _ in columns for stamp in stamps])


def _distinct_stamps(
    stream: str, times_ns: Sequence[int], offsets: Sequence[int], carried: Mapping[str, Carry]
) -> tuple[list[int], Carry | None]:
    """Also returns what the stream's next records need, if they may share a time with these.

    A time that outlasts its lap, as in a large file without stamps, counts on past its millisecond.
    """
    shift = zlib.crc32(stream.encode()) % _LAP_BYTES  # parts workers that print the same
    floors = [ns - ns % MILLISECOND_NS for ns in times_ns]
    first_offsets = dict(zip(reversed(floors), reversed(offsets), strict=True))
    laps = {floor: (offset + shift) // _LAP_BYTES for floor, offset in first_offsets.items()}
    carried_floor, carried_lap = carried.get(stream, (None, 0))
    if carried_floor in laps:
        laps[carried_floor] = carried_lap
    bases = {floor: floor + shift - lap * _LAP_BYTES for floor, lap in laps.items()}
    stamps = list(map(add, map(bases.__getitem__, floors), offsets))

    newest = max(laps)
    near_a_lap = not _NEAR_BYTES < (offsets[-1] + shift) % _LAP_BYTES < _LAP_BYTES - _NEAR_BYTES
    may_last = newest == carried_floor or floors.count(newest) >= _MANY_RECORDS or near_a_lap
    return stamps, [newest, laps[newest]] if may_last else None


def _part_twins(columns: Sequence[tuple[list[int], Sequence[str]]]) -> None:
    """Changes stamps in place where, by chance, equal lines of two streams got the same."""
    seen: set[tuple[int, str]] = set()
    for stamps, lines in columns:
        entries = list(zip(stamps, lines, strict=True))
        if seen.isdisjoint(entries):
            seen.update(entries)
            continue
        for index, line in enumerate(lines):
            while (stamps[index], line) in seen:
                stamps[index] += 1
            seen.add((stamps[index], line))
