"""Timestamps for Loki, which merges entries equal in labels, time and text, and sorts by time.

An entry keeps its millisecond, and its place in the stream gives the nanoseconds. So equal lines
stay apart and in order, and a resend has the same stamps, which Loki then merges.
"""

import zlib
from collections.abc import Mapping, Sequence
from operator import add

from logsidecar.units import KIB

MILLISECOND_NS = 1_000_000
# The nanoseconds start again after this many bytes. Prime, so that no line length divides it.
_LAP_BYTES = 999_983
# A time may last into the next lap if it has this many records, or ends this close to it.
_MANY_RECORDS = 64
_NEAR_BYTES = 16 * KIB

# The millisecond of a stream's newest record, and the lap in which that millisecond began.
Carry = Sequence[int]


def distinct_stamps(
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


def part_twins(columns: Sequence[tuple[list[int], Sequence[str]]]) -> None:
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
