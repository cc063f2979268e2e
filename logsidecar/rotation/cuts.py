"""The cut: copy a live file's head, make the copy durable, and only then remove that head."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Callable

from logsidecar import ray
from logsidecar.rotation import policy, syscalls
from logsidecar.rotation.copier import Copier, Copy
from logsidecar.rotation.filesystems import Filesystems
from logsidecar.streams import files
from logsidecar.streams.model import Chunk, Intent, Stream
from logsidecar.streams.state import recovery
from logsidecar.streams.store import Store
from logsidecar.streams.tailing import content
from logsidecar.streams.tailing.content import FINGERPRINT_BYTES
from logsidecar.units import KIB, MIB

# One file's backlog must not keep the others from being cut.
_MAX_PER_CUT = 128 * MIB
_BOUNDARIES_TRIED = 256
_CHECK_BYTES = 256 * KIB
_LAST_READ_BYTES = 64 * KIB
_MAX_BEFORE_TRUNCATE = 32 * MIB


class Cutter:
    def __init__(
        self, store: Store, copier: Copier, filesystems: Filesystems, stopping: Callable[[], bool]
    ) -> None:
        self._store = store
        self._copier = copier
        self._filesystems = filesystems
        self._stopping = stopping

    async def cut(self, stream: Stream, keep: int) -> None:
        """A punch leaves about `keep` bytes in place; the other cuts leave as little as they can.

        Raises OSError, and then has removed nothing that is not in the archive.
        """
        self._store.discovery.refresh(stream)
        if stream.closed or stream.intent or stream.size < 0:
            return
        self._store.confirm_ownership()
        fd = self._store.live.open(stream, os.O_RDWR)
        try:
            if os.fstat(fd).st_nlink > 1:
                raise OSError(errno.EMLINK, "it has another name too, perhaps in a backup")
            method = policy.choose_method(
                self._store.settings, stream, self._filesystems.of(stream)
            )
            if method == "truncate":
                await self._by_truncate(stream, fd)
            elif method == "collapse":
                await self._by_collapse(stream, fd)
            elif await self._remove_head(stream, fd, stream.end - max(keep, FINGERPRINT_BYTES)):
                self._store.catalog.totals.punches += 1
        finally:
            os.close(fd)

    # Punch

    async def _remove_head(self, stream: Stream, fd: int, goal: int, *, punch: bool = True) -> bool:
        """Archives up to about `goal`, and frees each step as it goes. True if any was freed."""
        freed, most = stream.freed, self._store.segment_bytes
        if punch:
            goal = min(goal, stream.archived + _MAX_PER_CUT)
        goal = self._boundary(stream, fd, min(goal, stream.end - 1))
        # Or a power cut could leave the file shorter than its archive.
        synced = stream.end
        await asyncio.to_thread(files.sync, fd)
        while stream.archived < goal and not stream.closed and not self._stopping():
            start = stream.archived
            end = goal if goal - start <= most else self._boundary(stream, fd, start + most)
            if not (
                copy := self._copier.read(stream, end if end > start else start + most, synced)
            ):
                return False
            with self._copier.frozen([stream]):
                await self._copier.publish([copy])
                intact = not punch or await self._free(stream, fd, copy)
            del copy  # or two would be in memory while the next is read
            if not (intact or stream.closed):
                self._store.live.restart(stream)
        left_by_a_crash = stream.freed < stream.archived <= stream.fingerprint.start
        if punch and left_by_a_crash and not stream.closed:
            with self._copier.frozen([stream]):
                await self._free(stream, fd, None)
        return stream.freed > freed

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

    async def _free(self, stream: Stream, fd: int, copy: Copy | None) -> bool:
        """False if the file no longer holds what was archived."""
        block, layout = self._filesystems.of(stream).block, stream.layout
        start, end = (layout.position(each) for each in (stream.freed, stream.archived))

        def check_and_punch() -> bool:
            if not _still_holds(fd, stream, copy):
                return False
            syscalls.punch(fd, start - start % block, end - end % block)
            return True

        try:
            intact = await asyncio.to_thread(check_and_punch)
        except OSError as error:
            if syscalls.is_unsupported(error):
                self._filesystems.cannot_punch(stream)
            raise
        if intact:
            stream.freed, stream.layout = stream.archived, layout.from_offset(stream.archived)
            self._store.catalog.changed(stream)
        return intact

    # Collapse

    async def _by_collapse(self, stream: Stream, fd: int) -> None:
        store = self._store
        # Ray reads a job's log whole, and a hole would become as many NULs in its memory.
        punch_first = policy.role(store.settings, stream) is not ray.Role.JOB_DRIVER
        await self._remove_head(stream, fd, stream.end, punch=punch_first)
        store.discovery.refresh(stream)
        length, block = stream.layout.position(stream.archived), self._filesystems.of(stream).block
        # After a crash, a first byte that is not NUL is what shows that the collapse happened.
        starts_with_data = bool(os.pread(fd, 1, length).strip(b"\0"))
        if stream.closed or stream.layout.gap_bytes or length % block or not length:
            return
        if not starts_with_data or stream.fingerprint.start < stream.archived:
            return
        with self._copier.frozen([stream]):
            if await asyncio.to_thread(_mark_head, fd, stream, block):
                await self._shift(stream, fd, length)

    async def _shift(self, stream: Stream, fd: int, length: int) -> None:
        def check_and_collapse() -> bool:
            if not _still_holds(fd, stream, None):
                return False
            syscalls.collapse(fd, length)
            files.sync_all(fd)
            return True

        try:
            await self._note_intent(stream, "collapse")
            if await asyncio.to_thread(check_and_collapse):
                recovery.finish_shift(stream)
                self._store.catalog.totals.collapses += 1
        except OSError as error:
            if syscalls.is_unsupported(error) or error.errno == errno.EINVAL:
                self._filesystems.cannot_collapse(stream)
            stream.size = 0  # the intent stands until a look at the file succeeds
            raise
        await self._clear_intent(stream)

    async def _note_intent(self, stream: Stream, intent: Intent) -> None:
        stream.intent = intent
        stream.cut_serial += 1
        self._store.catalog.changed(stream)
        await self._store.save_durably()

    async def _clear_intent(self, stream: Stream) -> None:
        if asyncio.current_task().cancelling():  # type: ignore[union-attr]
            return  # the cut may be going on in its thread; the next start finds out
        stream.intent, stream.size = None, 0
        stream.cut_serial += 1
        self._store.catalog.changed(stream)
        with contextlib.suppress(OSError):
            await self._store.save_durably()

    # Truncate

    async def _by_truncate(self, stream: Stream, fd: int) -> None:
        self._filesystems.warn_of_racy_cuts(stream)
        store = self._store
        await self._copier.archive_to_the_end([stream])
        store.discovery.refresh(stream)
        if stream.end - stream.archived > store.segment_bytes:
            await self._copier.archive_to_the_end([stream])
        if stream.closed or self._stopping():
            return
        with self._copier.frozen([stream]):
            try:
                # Or a file that a power cut has shortened would pass for a truncated one.
                await asyncio.to_thread(files.sync, fd)
                await self._note_intent(stream, "truncate")
                rest = await asyncio.to_thread(_read_rest_and_truncate, fd, stream)
                if rest is not None:
                    await self._keep_rest(stream, rest)
                    await asyncio.to_thread(files.sync_all, fd)
            finally:
                await self._clear_intent(stream)

    async def _keep_rest(self, stream: Stream, rest: bytes) -> None:
        catalog, start = self._store.catalog, stream.archived
        end = start + len(rest)
        stream.racy_cuts += 1
        catalog.totals.racy_cuts += 1
        try:
            if rest:
                chunk = Chunk(start, rest, catalog.marks(stream, start, end))
                await self._copier.publish([self._copier.describe(stream, chunk, b"")])
        except OSError:
            catalog.totals.written_bytes += end - stream.end
            stream.archived = stream.end = end
            reason = "they could not be archived after a truncate"
            catalog.totals.lost_bytes += catalog.count_gone(stream, start, end, reason)
            raise
        finally:
            stream.seam = content.fingerprint_of(end, b"")
            recovery.finish_shift(stream)


def _still_holds(fd: int, stream: Stream, copy: Copy | None) -> bool:
    if copy:
        start = copy.header.start
        for at in range(0, len(copy.data), _CHECK_BYTES):
            size = min(_CHECK_BYTES, len(copy.data) - at)
            found = content.read_range(fd, stream.layout, start + at, start + at + size)
            if len(found) < size or not copy.data.startswith(found, at):
                return False
    return content.matches(fd, stream.layout, stream.fingerprint)


def _mark_head(fd: int, stream: Stream, block: int) -> bool:
    """Leaves a durable hole at the head, which a collapse will take away."""
    if not _still_holds(fd, stream, None):
        return False
    syscalls.punch(fd, 0, block)
    files.sync_all(fd)
    return True


def _read_rest_and_truncate(fd: int, stream: Stream) -> bytes | None:
    """None, with the file as it was, if it has changed or its writer cannot be caught up with."""
    layout = stream.layout
    if not _still_holds(fd, stream, None):
        return None
    parts = [content.read_range(fd, layout, stream.archived, stream.end)]
    start = position = layout.position(stream.end)
    while position - start < _MAX_BEFORE_TRUNCATE:
        data = os.pread(fd, _LAST_READ_BYTES, position)
        if len(data) < _LAST_READ_BYTES:
            os.ftruncate(fd, 0)
            return b"".join((*parts, data))
        parts.append(data)
        position += len(data)
    return None
