"""The cut: copy a live file's head, make the copy durable, and only then remove that head.

docs/architecture.md says why the system calls of each kind go in this order.
"""

import asyncio
import contextlib
import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from logsidecar import garbage, ray
from logsidecar.concurrency import on_disk_thread
from logsidecar.rotation import filesystems, policy, syscalls
from logsidecar.rotation.copier import Copier, Copy
from logsidecar.rotation.diagnosis import refuse_hard_link
from logsidecar.settings import Settings
from logsidecar.streams import Chunk, LiveFiles, StateDirectory, Stream, Unavailable, files
from logsidecar.streams.tailing import content, padding
from logsidecar.streams.tailing.content import FINGERPRINT_BYTES
from logsidecar.units import KIB, MIB

# One file's backlog must not keep the others from being cut.
_MAX_PER_CUT = 128 * MIB
_BOUNDARIES_TRIED = 256
_CHECK_BYTES = 256 * KIB
_LAST_READ_BYTES = 64 * KIB
_MAX_BEFORE_TRUNCATE = 32 * MIB
_ONLY_A_PUNCH = "its writer sizes it first, so it must not shrink, and this filesystem cannot punch"


@dataclass
class Cutter:
    _settings: Settings
    _state: StateDirectory
    _live: LiveFiles
    _copier: Copier
    _filesystems: filesystems.Filesystems
    _stopping: Callable[[], bool]

    async def cut(self, stream: Stream, keep: int) -> None:
        """A punch leaves about `keep` bytes in place; the other cuts leave as little as they can.

        Raises OSError, and then has removed nothing that is not in the archive.
        """
        self._live.refresh(stream)
        if stream.closed or stream.intent or stream.past_backup or not stream.examined:
            return
        self._state.confirm_ownership()
        with self._live.open_to_cut(stream) as fd:
            refuse_hard_link(fd)
            abilities = self._filesystems.of(stream)
            if stream.presized and not abilities.punch:
                raise OSError(errno.EOPNOTSUPP, _ONLY_A_PUNCH)
            method = policy.choose_method(self._settings, stream, abilities)
            if method == "truncate":
                await self._by_truncate(stream, fd)
            elif method == "collapse":
                await self._by_collapse(stream, fd)
            else:
                await self._by_punch(stream, fd, keep)

    async def close_hole(self, stream: Stream) -> None:
        """Collapses what punches have freed, and keeps the rest in place. Raises as `cut` does."""
        self._live.refresh(stream)
        if stream.closed or stream.intent or stream.past_backup:
            return
        if not self._filesystems.of(stream).collapse:
            return
        self._state.confirm_ownership()
        with self._live.open_to_cut(stream) as fd:
            refuse_hard_link(fd)
            await self._collapse_archived(stream, fd)

    async def _by_punch(self, stream: Stream, fd: int, keep: int) -> None:
        """Sync the file. Then, a step at a time: publish a segment, and punch what it holds."""
        freed = stream.freed
        await self._archive_head(stream, fd, stream.end - max(keep, FINGERPRINT_BYTES), punch=True)
        self._state.catalog.totals.punches += stream.freed > freed

    async def _by_collapse(self, stream: Stream, fd: int) -> None:
        """Archive as for a punch. Then: punch, sync, commit the intent, collapse, sync, commit."""
        # Ray reads a job's log whole, and a hole would become as many NULs in its memory.
        is_job_log = policy.role(self._settings, stream) is ray.Role.JOB_DRIVER
        backlog = stream.unarchived_bytes
        await self._archive_head(stream, fd, stream.end, punch=not is_job_log)
        self._live.refresh(stream)
        if is_job_log and backlog > max(_MAX_PER_CUT, stream.unarchived_bytes):
            return  # its followers stall at each collapse, so a later turn makes one for it all
        await self._collapse_archived(stream, fd)

    async def _collapse_archived(self, stream: Stream, fd: int) -> None:
        length, block = stream.layout.position(stream.archived), self._filesystems.of(stream).block
        if not _can_collapse(stream, fd, length, block):
            return
        punch_first_block = partial(syscalls.punch, fd, 0, block)
        collapse, sync = partial(_collapse, stream, fd, length), partial(files.sync_all, fd)
        with self._copier.frozen([stream]):
            if not await _if_intact(stream, fd, None, punch_first_block, sync):
                return
            try:
                stream.begin_cut("collapse")
                await self._state.save_durably()
                if await _if_intact(stream, fd, None, collapse, sync):
                    stream.shifted()
                    self._state.catalog.totals.collapses += 1
            except OSError as error:  # the intent stands until a look at the file succeeds
                if syscalls.is_unsupported(error) or error.errno == errno.EINVAL:
                    self._filesystems.cannot_collapse(stream)
                raise
            await self._end_cut(stream)

    async def _by_truncate(self, stream: Stream, fd: int) -> None:
        """Archive, sync, commit the intent, read the rest, truncate, publish, sync, commit."""
        self._filesystems.warn_of_racy_cuts(stream)
        await self._copier.archive_to_the_end([stream])
        self._live.refresh(stream)
        if stream.unarchived_bytes > self._state.segment_bytes:
            await self._copier.archive_to_the_end([stream])
        if stream.closed or stream.presized or self._stopping():
            return
        if stream in self._live.unsettled.waiting:
            raise Unavailable
        under_way = self._live.unsettled.sign(stream, fd, os.fstat(fd))
        with self._copier.frozen([stream]):
            try:
                # Unsynced, a file that a power cut has shortened would pass for a truncated one.
                await on_disk_thread(files.sync, fd)
                stream.begin_cut("truncate")
                await self._state.save_durably()
                rest = await on_disk_thread(_read_rest_and_truncate, fd, stream, under_way)
                if rest is not None:
                    stream.truncated()
                    await self._publish_rest(stream, rest)
                    await on_disk_thread(files.sync_all, fd)
            finally:
                await self._end_cut(stream)

    # Their steps

    async def _archive_head(self, stream: Stream, fd: int, goal: int, *, punch: bool) -> None:
        """Archives up to about `goal`, and with `punch` frees each step as it goes."""
        step = self._state.segment_bytes
        goal = self._boundary(stream, fd, min(goal, stream.archived + _MAX_PER_CUT, stream.end - 1))
        # Unsynced, the file could be shorter than its archive after a power cut.
        synced = stream.end
        await on_disk_thread(files.sync, fd)
        while stream.archived < goal and not stream.closed and not self._stopping():
            start = stream.archived
            end = goal if goal - start <= step else self._boundary(stream, fd, start + step)
            copy = self._copier.read(stream, end if end > start else start + step, synced)
            if copy is None:
                return
            with self._copier.frozen([stream]):
                await self._copier.publish([copy])
                intact = not punch or await self._punch(stream, fd, copy)
            del copy  # so that two are not in memory while the next is read
            if not (intact or stream.closed):
                self._live.restart(stream)
        left_by_a_crash = stream.freed < stream.archived <= stream.fingerprint.start
        if punch and left_by_a_crash and not stream.closed:
            with self._copier.frozen([stream]):
                await self._punch(stream, fd, None)

    def _boundary(self, stream: Stream, fd: int, offset: int) -> int:
        """A block boundary at or before the offset: a line's start if one is near."""
        block, position = self._filesystems.of(stream).block, stream.layout.position(offset)
        reach = min(_BOUNDARIES_TRIED * block, (offset - stream.archived) // 16 + 2 * block)
        nearest = offset - position % block
        before_data = None
        for candidate in range(nearest, max(nearest - reach, stream.archived), -block):
            around = content.read_range(fd, stream.layout, candidate - 1, candidate + 1)
            if around[1:].strip(b"\0"):
                if around.startswith(b"\n"):
                    return candidate
                before_data = before_data or candidate
        return before_data or nearest

    async def _punch(self, stream: Stream, fd: int, copy: Copy | None) -> bool:
        """False if the file no longer holds what was archived."""
        block = self._filesystems.of(stream).block
        start, end = map(stream.layout.position, (stream.freed, stream.archived))
        if stream.presized:
            start = 0  # a posix_fallocate of the whole file gives the hole its blocks back
        punch = partial(syscalls.punch, fd, start - start % block, end - end % block)
        try:
            if intact := await _if_intact(stream, fd, copy, punch):
                stream.punched()
        except OSError as error:
            if syscalls.is_unsupported(error):
                self._filesystems.cannot_punch(stream)
            raise
        return intact

    async def _publish_rest(self, stream: Stream, rest: bytes) -> None:
        start, end = stream.archived, stream.archived + len(rest)
        try:
            if rest:
                chunk = Chunk(start, rest, self._state.catalog.marks(stream, start, end))
                await self._copier.publish([self._copier.describe(stream, chunk, b"")])
        except OSError:
            stream.lose_up_to(end, "they could not be archived after a truncate")
            raise
        finally:
            stream.shifted()

    async def _end_cut(self, stream: Stream) -> None:
        if asyncio.current_task().cancelling():  # type: ignore[union-attr]
            return  # the cut may be going on in its thread; the next start finds out
        stream.end_cut()
        with contextlib.suppress(OSError):
            await self._state.save_durably()


def _can_collapse(stream: Stream, fd: int, length: int, block: int) -> bool:
    if stream.closed or stream.presized or stream.layout.gap_bytes or length % block or not length:
        return False
    # After a crash, a first byte that is not NUL is what shows that the collapse happened.
    starts_with_data = bool(os.pread(fd, 1, length).strip(b"\0"))
    return starts_with_data and stream.fingerprint.start >= stream.archived


def _collapse(stream: Stream, fd: int, length: int) -> None:
    """A gap that the last collapse led to must be seen first, as a layout has room for one.

    So must padding: a writer that has mapped the file would die of SIGBUS.
    """
    size = os.fstat(fd).st_size
    if padding.is_padded(fd, size) or content.layout_with_gap(stream, fd, size) != stream.layout:
        raise Unavailable
    syscalls.collapse(fd, length)


async def _if_intact(
    stream: Stream, fd: int, copy: Copy | None, *calls: Callable[[], None]
) -> bool:
    """Checks the file and makes the calls in one go, which leaves others the least time."""

    def check_and_call() -> bool:
        if intact := _still_holds(fd, stream, copy):
            for call in calls:
                call()
        return intact

    return await on_disk_thread(check_and_call)


def _still_holds(fd: int, stream: Stream, copy: Copy | None) -> bool:
    if copy:
        start = copy.header.start
        for at in range(0, len(copy.data), _CHECK_BYTES):
            size = min(_CHECK_BYTES, len(copy.data) - at)
            found = content.read_range(fd, stream.layout, start + at, start + at + size)
            if len(found) < size or not copy.data.startswith(found, at):
                return False
    return content.matches(fd, stream.layout, stream.fingerprint)


def _read_rest_and_truncate(fd: int, stream: Stream, under_way: bytes | None) -> bytes | None:
    """None, with the file as it was, if it has changed, is padded or cannot be caught up with.

    So too if the rest has `under_way` in it, which is what text reads as before it has arrived.
    """
    layout = stream.layout
    if not _still_holds(fd, stream, None):
        return None
    parts = [content.read_range(fd, layout, stream.archived, stream.end)]
    start = position = layout.position(stream.end)
    size = files.current_status(fd).st_size  # a read that ends before this is not the last
    while position - start < _MAX_BEFORE_TRUNCATE:
        with garbage.put_off:  # what is written between these two calls is lost
            data = os.pread(fd, _LAST_READ_BYTES, position)
            if data.endswith(padding.PADDING) or (under_way and under_way in data):
                return None
            if len(data) < _LAST_READ_BYTES and position + len(data) >= size:
                os.ftruncate(fd, 0)
                return b"".join((*parts, data))
        if not data:
            return None
        parts.append(data)
        position += len(data)
    return None
