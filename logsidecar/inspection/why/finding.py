"""Every death that a place's logs tell of, each once."""

import logging
import sys
from collections.abc import Iterator, Sequence

from logsidecar.deaths import blaming, exits, floods, told
from logsidecar.deaths.finder import END_BYTES, Finder, Kind, kind_of, may_be_last_words
from logsidecar.deaths.merging import Known
from logsidecar.deaths.model import Dating, Death
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.originals import original_bytes
from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.places.shelf import Shelf
from logsidecar.inspection.places.volume import Volume
from logsidecar.names import is_deaths_file
from logsidecar.settings import Settings
from logsidecar.streams import Reader
from logsidecar.units import MIB, NS_PER_S, count_files, format_size

logger = logging.getLogger(__name__)

# Shared out among the files of a kind, each of which is searched from its end.
SEARCHED_BYTES = 128 * MIB
MAX_DEATHS = 1000  # of each source, the latest
_MAX_FOUND = 5 * MAX_DEATHS  # among which those are chosen
_FRAMES = 8  # one file is read at a time
_LEADS_BY_NS = 3600 * NS_PER_S


class Finding:
    def __init__(self, settings: Settings, place: Place, query: Query) -> None:
        self._since_ns = (query.since_ns or 0) - _LEADS_BY_NS
        self._until_ns = (query.until_ns or sys.maxsize) + _LEADS_BY_NS
        self._exclude = settings.exclude
        self._kinds: dict[Reader, Kind] = {}
        self._volume = place if isinstance(place, Volume) else None
        if self._volume:
            self._volume.segments.keep_frames(_FRAMES)
        self._shelf = Shelf(place, self._is_searched)
        self._finder = Finder(settings, self._shelf.files)
        if self._volume:
            self._finder.exits = exits.read_exits(self._volume.settings.dir)
        self.gaps = Gaps()
        self.files = len(self._shelf.names)
        self._is_partial = False

    def _is_searched(self, reader: Reader) -> bool:
        if is_deaths_file(reader.stream.file):
            return True
        kind = kind_of(reader.stream)
        if not kind or (self._exclude and self._exclude.match(reader.name)):
            return False
        if kind == "worker":
            # This finds only a crash after Ray has let the worker go. Where that would cost a
            # download or a segment for each worker, the sidecar that put it there has looked.
            end = self._volume.peek(reader, END_BYTES) if self._volume else None
            if not (end and may_be_last_words(end, kind)):
                return False
        self._kinds[reader] = kind
        return True

    def deaths(self) -> list[Death]:
        """In the order of their times, each with its leader."""
        readers = [each for each in self._shelf.chosen if each.written_ns >= self._since_ns]
        readers.sort(key=lambda each: -each.written_ns)
        known = Known()
        for death in self._latest(self._search([r for r in readers if r in self._kinds])):
            for each in self._finder.explain(death) if death.owner else (death,):
                known.add(each)
        _correct_zones(list(known.deaths))
        for death in self._latest(self._told([r for r in readers if r not in self._kinds])):
            known.add(death)
        if self._is_partial:
            logger.warning(
                f"only the latest {MAX_DEATHS:,} deaths were looked into; --until goes back"
            )
        blaming.find_leaders(known.deaths, known.deaths)
        return sorted(known.deaths, key=lambda each: (each.time_ns, each.evidence[0].offset))

    def _latest(self, deaths: Iterator[Death]) -> list[Death]:
        """Given about the latest first."""
        found = Known()
        for death in filter(self._is_in_time, deaths):
            found.add(death)
            if len(found.deaths) > _MAX_FOUND:
                break
        self._is_partial |= len(found.deaths) > MAX_DEATHS
        by_time = sorted(found.deaths, key=lambda each: each.time_ns)
        latest = set(floods.thinned(by_time, MAX_DEATHS, floods.sort_of))
        return [each for each in found.deaths if each in latest]

    def _is_in_time(self, death: Death) -> bool:
        return self._since_ns <= death.time_ns <= self._until_ns

    def _search(self, readers: Sequence[Reader]) -> Iterator[Death]:
        for ended in self._finder.exits.values():
            if ended.time_ns >= self._since_ns:
                yield from self._finder.of_exit(ended)
        for is_output in (False, True):
            alike = [each for each in readers if (self._kinds[each] == "output") == is_output]
            share = _share([r.end - r.oldest() for r in alike if self._kinds[r] != "worker"])
            cut_short = 0
            for reader in alike:
                kind = self._kinds[reader]
                if self._finder.may_be_dying(reader, kind) and self._finder.has_ended(reader):
                    yield from self._finder.at_the_end(reader, kind)
                if kind != "worker":
                    start = max(reader.oldest(), reader.end - share)
                    cut_short += start > reader.oldest()
                    yield from self._finder.search(reader, kind, start, reader.end)
            if cut_short:
                searched = f"the last {format_size(share)} of {count_files(cut_short)}"
                logger.info(f"searched {searched}; an earlier death shows if a sidecar saw it")

    def _told(self, readers: Sequence[Reader]) -> Iterator[Death]:
        for reader in readers:
            data = b"".join(original_bytes(reader, reader.oldest(), reader.end, self.gaps))
            yield from told.from_lines(data, reader.pod)


def _share(sizes: list[int]) -> int:
    """The most that each may have, where the small ones leave their rest to the others."""
    left = SEARCHED_BYTES
    for index, size in enumerate(sizes := sorted(sizes)):
        if size > (share := left // (len(sizes) - index)):
            return share
        left -= size
    return SEARCHED_BYTES


def _correct_zones(deaths: list[Death]) -> None:
    """One death that has both a stamp and an epoch time shows the zone of its node's stamps."""
    certain = (each for each in deaths if each.dating == Dating.EPOCH and each.owner)
    skews = {(d.pod, d.writer.get("session")): d.skew_ns for d in certain if d.skew_ns is not None}
    for death in deaths:
        if (
            death.dating == Dating.LOCAL
            and (node := (death.pod, death.writer.get("session"))) in skews
        ):
            death.time_ns += skews[node] - (death.skew_ns or 0)
