"""Chooses the finished files to remove: the longest idle first, and crashed workers' last."""

import os
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from logsidecar.globs import without_backup_number
from logsidecar.messages import Warnings
from logsidecar.records.formats.traces import FAILED_CHECK, FATAL_PYTHON
from logsidecar.records.symptoms import symptom_of
from logsidecar.rotation import copier
from logsidecar.rotation.finished import FinishedFiles
from logsidecar.rotation.limits import Limit, Need
from logsidecar.rotation.slices import Slices
from logsidecar.streams import Store, Stream
from logsidecar.streams.tailing import content
from logsidecar.units import KIB, MIB

# Looking for finished files opens each idle one.
_FRUITLESS_PAUSE_S, _PAUSE_PER_FILE_S = 2, 0.00015
_LONGEST_PROBE_PAUSE_S = 60
_TAIL_BYTES = 64 * KIB  # a fatal signal's report lists every thread and extension module
_OUTPUTS = (".out", ".err")
# A fatal signal or a traceback has one of these, and they are found far faster than by a pattern.
_HINTS = (b"*** SIG", FATAL_PYTHON.encode(), b'File "')
_BATCH_BYTES = 32 * MIB  # no file is cut while a batch is archived


class _Verdict(NamedTuple):
    end: int
    crashed: bool


class _Failure(NamedTuple):
    """Of a file that had no writer, and yet could not be removed."""

    end: int
    at: float
    pause_s: float


class Removal:
    def __init__(
        self,
        store: Store,
        finished: FinishedFiles,
        stopping: Callable[[], bool],
        cut_due_files: Callable[[], Awaitable[None]],
        now: Callable[[], float],
    ) -> None:
        self._catalog, self._live = store.catalog, store.live
        self._finished, self._stopping, self._now = finished, stopping, now
        self._cut_due_files = cut_due_files
        self._verdicts: dict[Stream, _Verdict] = {}
        self._failures: dict[Stream, _Failure] = {}
        self._none_until: dict[object, float] = {}
        self._warnings = Warnings(__name__)

    def forget(self, stream: Stream) -> None:
        self._verdicts.pop(stream, None)
        self._failures.pop(stream, None)

    def may_find(self, limit: Limit, *, crashed_too: bool) -> bool:
        return self._now() >= self._none_until.get((limit.path, crashed_too), 0)

    async def remove(self, limit: Limit, need: Need, *, crashed_too: bool) -> bool:
        """Returns whether it found as many as were needed."""
        if not self.may_find(limit, crashed_too=crashed_too):
            return False
        batch: list[Stream] = []
        batch_bytes, slices = 0, Slices(self._now)
        try:
            for stream in self._in_order(limit, crashed_too):
                if stream and self._is_removable(stream):
                    batch.append(stream)
                    batch_bytes += stream.unarchived_bytes
                    need = need.less(stream.disk_bytes)
                is_full = len(batch) == copier.MAX_PIECES or batch_bytes >= _BATCH_BYTES
                if is_over := is_full or not need:
                    await self._remove(batch)
                    batch, batch_bytes = [], 0
                if is_over or await slices.give_way():
                    await self._cut_due_files()
                if not need or self._stopping():
                    return True
            await self._remove(batch)
        except OSError as error:
            self._catalog.totals.rotation_errors += 1
            self._warnings.warn("remove", f"cannot archive finished files: {error}")
        pause_s = max(_FRUITLESS_PAUSE_S, self._catalog.live_count * _PAUSE_PER_FILE_S)
        self._none_until[limit.path, crashed_too] = self._now() + pause_s
        return False

    def _in_order(self, limit: Limit, crashed_too: bool) -> Iterator[Stream | None]:
        """None for each that is put off, as reading its end took time too."""
        crashed = []
        for stream in sorted(self._catalog.live(), key=lambda each: each.mtime_ns):
            if limit.holds(stream) and self._finished.may_be_finished(stream):
                if any(map(self._tells_of_a_crash, self._outputs(stream))):
                    crashed.append(stream)
                    yield None
                else:
                    yield stream
        yield from crashed if crashed_too else ()

    def _outputs(self, stream: Stream) -> set[Stream]:
        """Itself, and the other half of its writer's output."""
        stem, suffix = os.path.splitext(without_backup_number(stream.path))
        paths = (stem + each for each in _OUTPUTS if suffix in _OUTPUTS)
        return {stream, *filter(None, map(self._live.index.stream_at, paths))}

    def _tells_of_a_crash(self, stream: Stream) -> bool:
        verdict = self._verdicts.get(stream)
        if stream.end and (verdict is None or verdict.end != stream.end):
            start = max(stream.freed, stream.end - _TAIL_BYTES)
            try:
                fd = self._live.descriptor(stream)
                tail = content.read_range(fd, stream.layout, start, stream.end)
            except OSError:
                return False
            verdict = self._verdicts[stream] = _Verdict(stream.end, _is_a_crash(tail))
        return bool(verdict and verdict.crashed)

    def _is_removable(self, stream: Stream) -> bool:
        """A lease holds up whoever opens the file, so a useless one is not soon repeated."""
        failure = self._failures.get(stream)
        if failure and failure.end == stream.end and self._now() < failure.at + failure.pause_s:
            return False
        return self._finished.is_removable(stream)

    async def _remove(self, batch: list[Stream]) -> None:
        try:
            await self._finished.remove(batch)
        finally:
            for stream in (each for each in batch if not each.closed):
                last = self._failures.get(stream)
                pause_s = 2 * last.pause_s if last and last.end == stream.end else 0
                pause_s = min(pause_s or _FRUITLESS_PAUSE_S, _LONGEST_PROBE_PAUSE_S)
                self._failures[stream] = _Failure(stream.end, self._now(), pause_s)


def _is_a_crash(tail: bytes) -> bool:
    if FAILED_CHECK.encode() in tail:
        return True
    if (hint := max(map(tail.rfind, _HINTS))) < 0:
        return False
    # What follows the last hint nearly always settles it.
    return _shows_a_crash(tail[tail.rfind(b"\n", 0, hint) + 1 :]) or _shows_a_crash(tail)


def _shows_a_crash(data: bytes) -> bool:
    symptom = symptom_of(data.decode(errors="replace"))
    return bool(symptom and (symptom.is_death or symptom.place))
