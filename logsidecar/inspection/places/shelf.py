"""A place's logs by name, of which only those that are asked for are looked at."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from logsidecar.deaths import owners
from logsidecar.deaths.finder import Files
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.names import StreamName
from logsidecar.streams import Reader, mounts


class Shelf:
    def __init__(self, place: Place, wanted: Callable[[Reader], bool]) -> None:
        """`chosen` are those that are wanted from the start."""
        self._place = place
        self._is_ready: dict[Reader, bool] = {}

        def note(reader: Reader) -> bool:
            if reader not in self._is_ready:
                self._is_ready[reader] = wanted(reader)
            return self._is_ready[reader]

        self.chosen = place.readers(note)
        self.files = Files(self._of, self._matching, self.has_writer)

    @property
    def names(self) -> list[StreamName]:
        return [each.stream for each in self._is_ready]

    def _of(self, pod: str, owner: str) -> list[Reader]:
        part = owner.rpartition("/")[2]
        likely = self._by_worker.get(owners.worker_in(owner), ())
        named = (each for each in likely if each.pod == pod and part in each.stream.file)
        return self._ready(each for each in named if owners.of_stream(each.stream) == owner)

    @cached_property
    def _by_worker(self) -> dict[str, list[Reader]]:
        """Most files of a node are its workers', so these are not searched for one by one."""
        by_worker = defaultdict(list)
        for reader in self._is_ready:
            by_worker[owners.worker_in(reader.stream.file)].append(reader)
        return by_worker

    def _matching(self, wanted: Callable[[StreamName], bool]) -> list[Reader]:
        return self._ready(each for each in self._is_ready if wanted(each.stream))

    def _ready(self, readers: Iterable[Reader]) -> list[Reader]:
        readers = list(readers)
        fresh = {each for each in readers if not self._is_ready[each]}
        self._is_ready |= dict.fromkeys(fresh, True)
        for reader in fresh:
            if isinstance(reader, VolumeReader):
                reader.refresh()
        if fresh and not isinstance(self._place, Volume):
            self._place.readers(fresh.__contains__)
        return readers

    def has_writer(self, reader: Reader) -> bool | None:
        if reader.finished or not isinstance(self._place, Volume):
            return False
        assert isinstance(reader, VolumeReader)
        try:
            return mounts.has_any_writer(self._place.descriptor(reader))
        except OSError:
            return None
