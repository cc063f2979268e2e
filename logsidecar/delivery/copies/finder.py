"""Tells the copies among a chunk's records, for one sink."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Protocol

from logsidecar import ray
from logsidecar.delivery.copies import rules
from logsidecar.delivery.copies.search import Budget, Need, Search
from logsidecar.names import StreamName
from logsidecar.records import Context, Pipeline
from logsidecar.records.filters import WithoutCopies
from logsidecar.records.patterns import Allowance
from logsidecar.records.storms import Row
from logsidecar.streams import Chunk, Reader, Store, Unavailable
from logsidecar.units import KIB, MIB

# What the searches for one chunk may decode, and how much more for each byte of the chunk.
_BUDGET_BYTES, _BUDGET_FACTOR = 5 * MIB // 4, 8
# The CPU time that they may take in a sidecar, whose event loop waits meanwhile.
_ON_THE_LOOP_S = 0.25
_MAX_CANDIDATES = 32
_MAX_PLACES = 1024  # they are saved with the cursor
_MARKERS_WITHIN = 16 * KIB


class File(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def file(self) -> str: ...

    @property
    def mtime_ns(self) -> int: ...


class CopyFinder:
    def __init__(
        self,
        pipeline: Pipeline,
        files: Callable[[], Iterable[File]],
        reader_of: Callable[[str], Reader | None],
        chunk_s: float = math.inf,
    ) -> None:
        """`files` are those of the copies' own node. `reader_of` takes the id of one."""
        # What a counter leaves out is told in its notice, so such a line is an original too.
        options = replace(pipeline.sink.options, repeats=None, rate_limit=None, omit=None)
        self._pipeline = Pipeline(pipeline.settings, replace(pipeline.sink, options=options))
        self._files = files
        self._reader_of = reader_of
        self._chunk_s = chunk_s
        self._tags: dict[str, list[str]] = {}  # by stream
        self._actors: dict[str, str] = {}

    def __call__(self, stream: StreamName, chunk: Chunk, context: Context) -> WithoutCopies | None:
        def actor_name() -> str:
            return ray.markers_after(chunk.data, context.get("markers", {})).get("actor_name", "")

        rule = rules.rule_for(stream.first_path, actor_name)
        return partial(self._without_copies, stream, rule, chunk) if rule else None

    def _without_copies(
        self, stream: StreamName, rule: rules.Rule, chunk: Chunk, rows: list[Row], places: Context
    ) -> tuple[list[Row], Context]:
        of_row: dict[int, list[Need]] = {}
        by_place: defaultdict[rules.Where, list[Need]] = defaultdict(list)
        for index, row in enumerate(rows):
            if not (row.extra and "part" in row.extra) and (claim := rule(row)):
                of_row[index] = [Need(line, claim.in_any_order) for line in claim.lines]
                by_place[claim.where] += of_row[index]
        if not of_row:
            return rows, places
        session, _ = ray.locate(stream.first_path) or ("", "")
        tagged = self._tagged(stream.root)
        after = {original: place for original, place in places.items() if original in self._tags}
        budget = Budget(_BUDGET_BYTES + _BUDGET_FACTOR * len(chunk.data), Allowance(self._chunk_s))
        copied_ns = chunk.marks[-1][1] if chunk.marks else 0
        for where, needs in filter(itemgetter(1), by_place.items()):
            if budget.is_spent:
                break
            search = Search(self._pipeline, needs, budget, by_stamp=where.by_stamp)
            files = [tagged.get(f"{session} {tag}", []) for tag in where.tags]
            search.run(self._originals(files, where.actor, after), copied_ns)
            for original, place in search.places.items():
                after.pop(original, None)  # so that the latest used come last
                after[original] = place
        copies = {at for at, needs in of_row.items() if all(each.is_found for each in needs)}
        kept = [row for index, row in enumerate(rows) if index not in copies]
        return kept, dict(list(after.items())[-_MAX_PLACES:])

    def _tagged(self, root: str) -> dict[str, list[File]]:
        """The files that the sink gets, by their tags."""
        known, self._tags, tagged = self._tags, {}, defaultdict(list)
        for each in self._files():
            if (tags := known.get(each.id)) is None:
                is_sent = self._pipeline.wants(each.file)
                tags = rules.tags_of(f"{root}/{each.file}") if is_sent else []
            self._tags[each.id] = tags
            for tag in tags:
                tagged[tag].append(each)
        self._actors = {key: name for key, name in self._actors.items() if key in self._tags}
        return tagged

    def _originals(
        self, ranks: list[list[File]], actor: str, places: Mapping[str, int]
    ) -> Iterator[tuple[Reader, int]]:
        """Of each rank, those that have answered before, and then the latest written."""
        for files in ranks:
            latest = sorted(files, key=attrgetter("mtime_ns"), reverse=True)
            likely = sorted(latest, key=lambda each: each.id not in places)
            fitting = [each for each in likely if not actor or self._actor_of(each) == actor]
            for each in fitting[:_MAX_CANDIDATES]:
                if reader := self._reader_of(each.id):
                    yield reader, places.get(each.id, 0)

    def _actor_of(self, file: File) -> str:
        if file.id not in self._actors and (reader := self._reader_of(file.id)):
            try:
                markers = reader.markers_at(reader.oldest() + _MARKERS_WITHIN)
            except Unavailable:
                return ""
            # Until a new worker has its first task, it may yet become any actor.
            if markers.keys() & {"actor_name", "task_name"} or reader.end > _MARKERS_WITHIN:
                self._actors[file.id] = rules.actor_key(markers.get("actor_name", ""))
        return self._actors.get(file.id, "")


def copy_finder(store: Store, pipeline: Pipeline) -> CopyFinder | None:
    """Among a sidecar's own streams. None unless the sink has asked for it."""

    def reader_of(stream_id: str) -> Reader | None:
        if not (stream := store.catalog.streams.get(stream_id)):
            return None
        store.live.refresh(stream)  # its copy may have been looked at more lately
        return store.readers.of(stream)

    if not pipeline.sink.options.deduplicate:
        return None
    streams = store.catalog.streams
    return CopyFinder(pipeline, lambda: list(streams.values()), reader_of, _ON_THE_LOOP_S)
