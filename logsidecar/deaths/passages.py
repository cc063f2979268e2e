"""The few passages of a stream that may tell of a death, found without decoding the rest."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import stringzilla

from logsidecar.deaths.model import Dating, Evidence
from logsidecar.names import readable_name
from logsidecar.records import CHUNK_BYTES, Pipeline, Timing, epoch_ns, zones
from logsidecar.records.model import Records
from logsidecar.records.text import with_details
from logsidecar.settings import Settings
from logsidecar.streams import NOTHING, Chunk, Mark, Reader
from logsidecar.units import KIB, NS_PER_S

_SEAM_BYTES = 64  # no hint is longer
_MAX_RANGE_BYTES = 256 * KIB
_SPACE_AT_LINE_ENDS = re.compile(r"(?<! ) ++\n")
_SAMPLE_BYTES = 4 * KIB


class Said(NamedTuple):
    """One record."""

    reader: Reader
    offset: int
    text: str
    level: str | None
    time_ns: int
    dating: Dating
    written_ns: int
    fields: dict[str, Any]
    is_stamped: bool

    @property
    def evidence(self) -> Evidence:
        return Evidence(readable_name(self.reader.stream.file), self.reader.stream.id, self.offset)


def hits(
    reader: Reader,
    start: int,
    stop: int,
    hints: Sequence[bytes],
    confirm: Callable[[bytes], bool] = bool,
) -> Iterator[int]:
    """The offsets of the hints, in order. `confirm` is given the line of each."""
    before = b""
    for offset, found in reader.chunks(max(start - _SEAM_BYTES, reader.oldest()), stop):
        data = before + found.data if isinstance(found, Chunk) else b""
        places = []
        for hint in hints:
            at = stringzilla.find(data, hint, max(len(before) - len(hint) + 1, 0))
            while at >= 0:
                first, last = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)
                is_new = offset - len(before) + at + len(hint) > start
                if is_new and (not first or last < 0 or confirm(data[first : last + 1])):
                    places.append(offset - len(before) + at)
                at = stringzilla.find(data, hint, last + 1) if last >= 0 else -1
        yield from sorted(places)
        before = data[-_SEAM_BYTES:]


def around(offsets: Iterator[int], before: int, after: int) -> list[tuple[int, int]]:
    """Ranges that reach so far from each offset, joined where they meet, up to a size."""
    ranges: list[tuple[int, int]] = []
    for offset in offsets:
        start = max(offset - before, 0)
        if ranges and start <= ranges[-1][1] and offset - ranges[-1][0] < _MAX_RANGE_BYTES:
            start = ranges.pop()[0]
        ranges.append((start, offset + after))
    return ranges


class Passages:
    def __init__(self, settings: Settings) -> None:
        # The user's own ways of parsing and grouping know no crash, and may be slow.
        own = dataclasses.replace(settings, parse="auto", multiline="auto", labels={})
        self._pipeline = Pipeline(own)

    def read(self, reader: Reader, start: int, stop: int, *, mid_line: bool = False) -> list[Said]:
        """The records between the first line start, unless `mid_line`, and the last line end."""
        start, stop = max(start, reader.oldest()), min(stop, reader.end)
        context = self._pipeline.context_at(reader.head, NOTHING)
        is_aligned = mid_line or start in (0, reader.oldest()) or not reader.seekable
        start -= 0 if reader.seekable else start % 2
        said: list[Said] = []
        while start < stop:
            found = reader.read(start, min(stop - start, CHUNK_BYTES))
            if not isinstance(found, Chunk):
                start, is_aligned = found.end, False
                continue
            skip = 0 if is_aligned else found.data.find(b"\n") + 1 or len(found.data)
            is_last = len(found.data) < CHUNK_BYTES or start + CHUNK_BYTES == stop
            data = found.data[skip:]
            timing = Timing(time.time_ns(), 0, 0, final=is_last)
            chunk = start + skip, data, found.marks
            decoded = self._pipeline.decode(reader.stream, chunk, context, timing)
            said += (each for run in decoded.records for each in _said(reader, run, found.marks))
            start, context, is_aligned = max(decoded.end, start + 1), decoded.context, True
        return _no_later_than_the_next_stamp(said)

    def tail(self, reader: Reader, size: int) -> list[Said]:
        return self.read(reader, reader.end - size, reader.end)

    def skew_ns(self, reader: Reader) -> int:
        """By how much its stamps are in the wrong zone, if its last line shows that."""
        for last in self.tail(reader, _SAMPLE_BYTES)[-1:]:
            hours = zones.hours_behind(last.time_ns, reader.written_ns)
            return round((hours or 0) * 3600) * NS_PER_S if last.dating else 0
        return 0


def _said(reader: Reader, run: Records, marks: Sequence[Mark]) -> Iterator[Said]:
    later = list(reversed(marks))
    written_ns = later[-1][1]
    for index, (offset, time_ns) in enumerate(zip(run.offsets, epoch_ns(run), strict=True)):
        while later and later[-1][0] <= offset:
            written_ns = later.pop()[1]
        extra = run.extras.get(index, NOTHING)
        text = with_details(run.messages[index], extra) if extra else run.messages[index]
        dating = Dating.WRITING if time_ns == written_ns - written_ns % 1000 else Dating.LOCAL
        fields = {**run.common, **extra}
        times = time_ns, dating, written_ns
        text = _SPACE_AT_LINE_ENDS.sub("\n", text).rstrip(" ")
        yield Said(reader, offset, text, run.levels[index], *times, fields, bool(dating))


def _no_later_than_the_next_stamp(said: list[Said]) -> list[Said]:
    """In a file that no sidecar watched, a line without a stamp has the time of the last write."""
    next_ns = None
    for index, each in reversed(list(enumerate(said))):
        if each.dating:
            next_ns = each.time_ns
        elif next_ns is not None and next_ns < each.time_ns:
            said[index] = each._replace(time_ns=next_ns, dating=Dating.LOCAL)
    return said
