"""Sends what `logs` would select: origin by origin, and in each one file after another."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from logsidecar.delivery.progress import Progress
from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sizing import memory_bytes
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.logs.tail import last_records
from logsidecar.records import CHUNK_BYTES, Pipeline
from logsidecar.sending import parcels
from logsidecar.sending.courier import Courier, Tally, courier
from logsidecar.sending.origins import Origin
from logsidecar.sending.parcels import Parcel, Span
from logsidecar.settings import SinkSettings
from logsidecar.streams import EXPIRED, Missing, Reader
from logsidecar.units import MIB

_MAX_RECORDS, _MAX_PARCELS = 8000, 2000
# What a search for a refused record may add to a batch.
_MAX_ADDED_BYTES = 4 * MIB
# The last records have no neighbours to show that the back end takes others. Earlier ones do.
_MAX_UNPROVEN = 64


@dataclass(slots=True)
class Outcome:
    tally: Tally = field(default_factory=Tally)
    left_out: int = 0  # records, by the sink's filters
    raw_bytes: int = 0
    wanted: int = 0  # files that the sink's INCLUDE and EXCLUDE let through
    files: set[Reader] = field(default_factory=set)  # of which something was sent
    spans: dict[Reader, Span] = field(default_factory=dict)  # what is not through yet
    unsent_bytes: int = 0  # their size


class LogSending:
    def __init__(
        self, sink: SinkSettings, origins: Sequence[Origin], query: Query, gaps: Gaps
    ) -> None:
        self.outcome = outcome = Outcome()
        self._sink = sink
        self._gaps = gaps
        self._origins = []
        for settings, readers in origins:
            scanner = parcels.scanner_for(settings, sink, query, gaps)
            wants = Pipeline(settings, sink).wants
            wanted = [reader for reader in readers if wants(reader.stream.file)]
            self._origins.append((scanner, wanted))
            outcome.wanted += len(wanted)
            outcome.spans |= {reader: scanner.bounds(reader) for reader in wanted}
        if query.tail is not None and self._origins:
            outcome.spans = last_records(self._origins[0][0], outcome.spans, query.tail)
        outcome.spans = {each: span for each, span in outcome.spans.items() if span[0] < span[1]}
        outcome.unsent_bytes = sum(stop - start for start, stop in outcome.spans.values())

    async def run(self, show: Callable[[int], None]) -> None:
        """`show` is told how many bytes are left. Raises GaveUp."""
        show(self.outcome.unsent_bytes)
        for scanner, readers in self._origins:
            if self.outcome.spans.keys().isdisjoint(readers):
                continue
            async with courier(self._sink, scanner.pipeline.settings) as bearer:
                source = (
                    parcels.ExcerptParcels(scanner)
                    if bearer.sink.raw
                    else parcels.RecordParcels(scanner, self._sink, readers)
                )
                queue = self._parcels(source.of, readers)
                while taken := _take(queue, bearer.sink.limits.batch_bytes):
                    await self._deliver(bearer, taken, queue)
                    show(self.outcome.unsent_bytes)

    def _parcels(
        self, of: Callable[[Reader, Span], Iterator[Parcel]], readers: Sequence[Reader]
    ) -> Iterator[Parcel]:
        for reader in readers:
            if span := self.outcome.spans.get(reader):
                if (oldest := reader.oldest()) > span[0]:  # a scan would begin there in silence
                    self._gaps.note(reader, span[0], Missing(oldest, EXPIRED))
                yield from of(reader, span)
                yield Parcel(reader, span[1], 0)

    async def _deliver(self, bearer: Courier, taken: list[Parcel], queue: Iterator[Parcel]) -> None:
        created_ns, position, added = time.time_ns(), await bearer.sink.position(), 0

        def batch() -> Batch:
            records = [each.records for each in taken if each.records]
            return Batch(records, created_ns, [e.excerpt for e in taken if e.excerpt], position)

        def extend(_: frozenset[str]) -> Batch | None:
            nonlocal added
            if added >= _MAX_ADDED_BYTES:
                return None
            taken.extend(more := _take(queue, 1))
            added += sum(each.size for each in more)
            added += memory_bytes([each.records for each in more if each.records])
            if not more and self.outcome.tally.accepted and len(progress.batch) <= _MAX_UNPROVEN:
                progress.needs_proof = False
            return batch()

        progress = Progress(batch())
        try:
            if progress.batch.records or progress.batch.excerpts:
                await bearer.deliver(progress, extend)
            else:
                await asyncio.sleep(0)  # so that it can be interrupted
        finally:
            self.outcome.tally.add(progress)
        for parcel in taken:
            self._note_through(parcel)

    def _note_through(self, parcel: Parcel) -> None:
        outcome, reader = self.outcome, parcel.reader
        outcome.left_out += parcel.left_out
        outcome.raw_bytes += parcel.size if parcel.excerpt else 0
        if parcel.records or parcel.excerpt:
            outcome.files.add(reader)
        if span := outcome.spans.get(reader):
            reached = min(max(parcel.end, span[0]), span[1])
            outcome.unsent_bytes -= reached - span[0]
            outcome.spans[reader] = reached, span[1]
            if reached == span[1]:
                del outcome.spans[reader]


def _take(source: Iterator[Parcel], batch_bytes: int) -> list[Parcel]:
    """About one batch's worth, and nothing only at the end."""
    room = batch_bytes - min(CHUNK_BYTES, batch_bytes // 2)
    max_records = max(_MAX_RECORDS, batch_bytes // 128)
    taken, size, records = [], 0, 0
    for parcel in source:
        taken.append(parcel)
        size, records = size + parcel.size, records + len(parcel.records or ())
        if size >= room or records >= max_records or len(taken) >= _MAX_PARCELS:
            break
    return taken
