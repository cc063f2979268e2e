"""Which files are worth cutting before they reach their limit, and how much of each stays."""

import enum
import os
from typing import NamedTuple

from logsidecar import ray
from logsidecar.concurrency import on_disk_thread
from logsidecar.rotation import policy
from logsidecar.rotation.filesystems import Filesystems
from logsidecar.streams import Store, Stream, files
from logsidecar.streams.model import Layout
from logsidecar.streams.tailing import content
from logsidecar.units import KIB, MIB

KEPT_LINES = 50_000  # what Ray's dashboard asks for
_MAX_SHARE = 8 * MIB
_MIN_WORTH_A_CUT = 12 * KIB
_READ_BYTES = 256 * KIB
# Lines are counted again once a file has grown by this part of what was to stay.
_RECOUNT_PART = 4


class Depth(enum.Enum):
    LARGE_FILES = enum.auto()  # but for job logs; a punched file keeps its last lines
    JOB_LOGS = enum.auto()  # likewise
    TO_A_SHARE = enum.auto()  # the files together keep half the budget
    TO_THE_LEAST = enum.auto()


class _Count(NamedTuple):
    end: int
    kept_bytes: int


class EarlyCuts:
    def __init__(self, store: Store, filesystems: Filesystems) -> None:
        self._settings, self._catalog, self._live = store.settings, store.catalog, store.live
        self._filesystems = filesystems
        self._counts: dict[Stream, _Count] = {}

    def forget(self, stream: Stream) -> None:
        self._counts.pop(stream, None)

    def candidates(self, depth: Depth) -> tuple[list[Stream], int]:
        """Largest first, and the least that a punch leaves of each."""
        settings, live = self._settings, self._catalog.live()
        streams = [each for each in live if policy.may_cut(settings, each)]
        share = min(settings.disk_bytes // (2 * len(streams) or 1) or _MAX_SHARE, _MAX_SHARE)
        spared = share // 16 if depth is Depth.TO_THE_LEAST else share
        least = spared + max(spared // 2, _MIN_WORTH_A_CUT)
        large = [each for each in streams if each.uncut_bytes >= least]
        if depth in (Depth.LARGE_FILES, Depth.JOB_LOGS):
            large = [each for each in large if self._is_job_log(each) == (depth is Depth.JOB_LOGS)]
        return sorted(large, key=lambda each: -each.uncut_bytes), spared

    def _is_job_log(self, stream: Stream) -> bool:
        return policy.role(self._settings, stream) is ray.Role.JOB_DRIVER

    async def keep(self, stream: Stream, depth: Depth, spared: int) -> int | None:
        """How many bytes a cut is to leave. None if too few would go."""
        if depth not in (Depth.LARGE_FILES, Depth.JOB_LOGS):
            return spared
        if policy.choose_method(self._settings, stream, self._filesystems.of(stream)) != "punch":
            return spared
        if stream.uncut_bytes <= KEPT_LINES:
            return None
        count = self._counts.get(stream)
        if count is None or abs(stream.end - count.end) > count.kept_bytes // _RECOUNT_PART:
            try:
                count = await self._count(stream)
            except OSError:
                return None
        keep = max(count.kept_bytes + stream.end - count.end, spared)
        return keep if stream.uncut_bytes - keep >= max(keep // 8, _MIN_WORTH_A_CUT) else None

    async def _count(self, stream: Stream) -> _Count:
        if stream.closed:
            raise FileNotFoundError
        limit, end = policy.limit(self._settings, stream), stream.end
        oldest = max(stream.freed, end - policy.kept(limit))
        with files.closing(os.dup(self._live.descriptor(stream))) as fd:
            start = await on_disk_thread(_start_of_last_lines, fd, stream.layout, oldest, end)
        count = _Count(end, end - start)
        if not stream.closed:
            self._counts[stream] = count
        return count


def _start_of_last_lines(fd: int, layout: Layout, oldest: int, end: int) -> int:
    """The newline before them stays too, as it tells a reader where the first one begins."""
    wanted = KEPT_LINES + 1
    while end > oldest:
        start = max(end - _READ_BYTES, oldest)
        data = content.read_range(fd, layout, start, end)
        if (found := data.count(b"\n")) >= wanted:
            return start + len(data.rsplit(b"\n", wanted)[0])
        wanted, end = wanted - found, start
    return oldest
