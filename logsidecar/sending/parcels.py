"""What a query selects of one origin, a chunk at a time, as one sink is to get it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from logsidecar.delivery.copies.finder import CopyFinder
from logsidecar.delivery.excerpts import WholeLines, excerpt_of
from logsidecar.delivery.sink import Excerpt
from logsidecar.inspection.logs.entries import Entries, Entry
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.logs.scan import Scan, Scanner
from logsidecar.names import is_deaths_file
from logsidecar.records import CHUNK_BYTES, Context, Pipeline, Records, Timing, filters, omission
from logsidecar.records.patterns import reading
from logsidecar.settings import Settings, SinkOptions, SinkSettings
from logsidecar.streams import Chunk, Cursor, Missing, Reader

Span = tuple[int, int]


class Parcel(NamedTuple):
    reader: Reader
    end: int  # up to here the stream is dealt with, once this is
    size: int  # of the text that it was made of
    records: Records | None = None
    excerpt: Excerpt | None = None
    left_out: int = 0  # records, by the sink's filters


class _File(NamedTuple):
    id: str
    file: str
    mtime_ns: int


def scanner_for(settings: Settings, sink: SinkSettings, query: Query, gaps: Gaps) -> Scanner:
    """Its records are redacted, but the selectors see them before any filter or OMIT does."""
    given = sink.options
    options = SinkOptions(
        redact=given.redact, redact_pattern=given.redact_pattern, keep_json=given.keep_json
    )
    return Scanner(Pipeline(settings, replace(sink, options=options)), query, gaps)


def can_tell_copies(query: Query) -> bool:
    """Other selectors could pass over an original and take its copy."""
    return not (query.ties or replace(query, since_ns=None).picks_records)


class RecordParcels:
    def __init__(self, scanner: Scanner, sink: SinkSettings, readers: Sequence[Reader]) -> None:
        self._scanner = scanner
        self._options = sink.options
        self._patterns = filters.patterns_of(sink)
        self._pipeline = Pipeline(scanner.pipeline.settings, sink)
        self._finder = None
        if sink.options.deduplicate and can_tell_copies(scanner.query):
            by_id = {reader.stream.id: reader for reader in readers}
            files = [_File(key, each.stream.file, each.written_ns) for key, each in by_id.items()]
            self._finder = CopyFinder(self._pipeline, lambda: files, by_id.get)

    def of(self, reader: Reader, span: Span) -> Iterator[Parcel]:
        entries = Scan(self._scanner, reader, span[0]).entries(span[1])
        if is_deaths_file(reader.stream.file):
            yield from self._deaths(reader, list(entries))
            return
        state: Context = {}
        last = None
        for _, group in groupby(entries, key=lambda entry: id(entry.run)):
            members = list(group)
            last = _selected(members), members[-1].end
            parcel, state = self._filtered(reader, *last, state, final=False)
            yield parcel
        if last and state:  # the counts of repeats and of a rate limit
            yield self._filtered(reader, last[0].slice(0, 0), last[1], state, final=True)[0]

    def _deaths(self, reader: Reader, selected: Sequence[Entry]) -> Iterator[Parcel]:
        """They quote other files, and the sink's own pipeline knows what of that it may get."""
        source = Entries(self._pipeline, reader, self._scanner.gaps, CHUNK_BYTES)
        sizes = {each.offset: each.end - each.offset for each in selected}
        while sizes and (entries := source.read(final=True)) is not None:
            for each in entries:
                if size := sizes.pop(each.offset, 0):
                    yield Parcel(reader, each.end, size, _selected([each]))
        yield Parcel(reader, source.position, 0, left_out=len(sizes))

    def _filtered(
        self, reader: Reader, run: Records, end: int, state: Context, *, final: bool
    ) -> tuple[Parcel, Context]:
        size, left_out = sum(map(len, run.messages)) + len(run), 0
        if self._finder or filters.has_filters(self._options):
            timing = Timing(time.time_ns(), 0, 0, final)
            copies = self._without_copies(reader, run, end)
            with reading(reader.stream.file):
                run, state, _, left_out, _ = filters.apply_filters(
                    self._options, self._patterns, run, end, state, timing, copies
                )
        if self._options.omit:
            run = omission.without(self._options.omit, run)
        return Parcel(reader, end, size, run, left_out=left_out), state

    def _without_copies(
        self, reader: Reader, run: Records, end: int
    ) -> filters.WithoutCopies | None:
        if not (self._finder and run):
            return None
        chunk = reader.read(run.offsets[0], end - run.offsets[0])
        context = {"markers": {"actor_name": run.common.get("actor_name", "")}}
        return self._finder(reader.stream, chunk, context) if isinstance(chunk, Chunk) else None


def _selected(entries: Sequence[Entry]) -> Records:
    """Given some entries of one run."""
    run, rows = entries[0].run, [entry.row for entry in entries]
    if rows[-1] - rows[0] == len(rows) - 1:
        return run if len(rows) == len(run) else run.slice(rows[0], rows[-1] + 1)
    return Records(
        run.common,
        [run.offsets[row] for row in rows],
        [run.messages[row] for row in rows],
        [run.times[row] for row in rows],
        [run.levels[row] for row in rows],
        {at: run.extras[row] for at, row in enumerate(rows) if row in run.extras},
    )


class ExcerptParcels:
    """For a sink that takes the original bytes."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._decoder = WholeLines(scanner.pipeline)

    def of(self, reader: Reader, span: Span) -> Iterator[Parcel]:
        for start, stop in self._ranges(reader, span):
            context: Mapping[str, object] | None = None
            while start < stop:
                cursor = Cursor(start, context)
                step = self._decoder.step(reader, cursor, stop, CHUNK_BYTES, final=True)
                if isinstance(step, Missing):
                    self._scanner.gaps.note(reader, start, step)
                    start, context = step.end, None
                    continue
                end, context = step.decoded.end, step.decoded.context
                yield Parcel(reader, end, end - start, excerpt=excerpt_of(reader, step))
                start = end

    def _ranges(self, reader: Reader, span: Span) -> Iterator[Span]:
        if not self._scanner.query.picks_records:
            yield span
            return
        start = stop = 0
        for entry in Scan(self._scanner, reader, span[0]).entries(span[1]):
            if entry.offset != stop or stop - start >= CHUNK_BYTES:
                yield start, stop
                start = entry.offset
            stop = entry.end
        yield start, stop
