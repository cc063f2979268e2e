"""Files that nobody writes any more: removing them, and letting go of deleted ones."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from logsidecar.concurrency import Threads, on_disk_thread
from logsidecar.direct import forget_direct_file
from logsidecar.rotation import copier, filesystems, policy
from logsidecar.rotation.slices import Slices
from logsidecar.settings import Settings
from logsidecar.streams import StateDirectory, Stream, files
from logsidecar.streams.tailing.live import DELETED, LiveFiles
from logsidecar.streams.tailing.selection import ASIDE_SUFFIX

# For a writer that had looked the old name up, but not yet opened it.
_AFTER_RENAME_S = 0.1
# Where no lease can tell, a deleted file that has been idle this long is taken for finished.
_DELETED_IDLE_S = 300
# Freeing a file's blocks can wait milliseconds for the disk, so several threads share that.
_UNLINKED_AT_ONCE, _THREADS = 48, 8
_FREEING = Threads(_THREADS, "freeing")


@dataclass
class FinishedFiles:
    _settings: Settings
    _state: StateDirectory
    _live: LiveFiles
    _copier: copier.Copier
    _filesystems: filesystems.Filesystems
    _now: Callable[[], float]
    is_removing: bool = False
    _last_written: Stream | None = None

    def may_be_finished(self, stream: Stream) -> bool:
        """As far as can be told without a lease."""
        is_idle = policy.idle_s(stream) >= self._settings.finished_after
        if stream.closed or stream.detached or not is_idle:
            return False
        return policy.may_remove(self._settings, stream)

    def is_removable(self, stream: Stream) -> bool:
        return self.may_be_finished(stream) and self._has_writer(stream) is False

    def any_writer(self) -> bool:
        """Where there is no telling, there is one."""
        # A file with a writer grants no lease, so to ask about it first holds nobody up.
        streams = self._state.catalog.live()
        streams.sort(key=lambda each: (each is not self._last_written, -each.grew_at))
        written = (stream for stream in streams if self._has_writer(stream) is not False)
        self._last_written = next(written, None)
        return self._last_written is not None

    def _has_writer(self, stream: Stream) -> bool | None:
        try:
            fd = self._live.descriptor(stream)
        except OSError:
            return None
        return files.has_writer(fd) if self._filesystems.of(stream).lease else None

    async def remove(self, streams: Sequence[Stream]) -> None:
        """Raises OSError if the archive cannot be written."""
        if not (aside := [stream for stream in streams if self._rename_aside(stream)]):
            return
        self.is_removing = True
        try:
            self._state.save()
            await asyncio.sleep(_AFTER_RENAME_S)
            for stream in aside:
                self._live.refresh(stream)
            unwritten = [stream for stream in aside if self._has_writer(stream) is False]
            await self._archive(unwritten)
            await self._unlink(unwritten)
        finally:
            self.is_removing = False
            for stream in aside:
                if not stream.closed:
                    self._rename_back(stream)

    async def _archive(self, streams: Iterable[Stream]) -> None:
        """Only files that the same sinks lack share a segment, which stays until all have it."""
        alike: defaultdict[tuple[bool, ...], list[Stream]] = defaultdict(list)
        for stream in streams:
            lacking = tuple(stream.lag_bytes(sink) > 0 for sink in self._state.catalog.sinks)
            alike[lacking].append(stream)
        for group in alike.values():
            await self._copier.archive_to_the_end(group)

    def put_back(self) -> None:
        """Gives their names back to files whose removal a crash interrupted."""
        for stream in self._state.catalog.live():
            if stream.path.endswith(ASIDE_SUFFIX) and self._settings.rotate_bytes:
                self._rename_back(stream)

    def _rename_aside(self, stream: Stream) -> bool:
        if stream.closed or stream.path.endswith(ASIDE_SUFFIX):
            return not stream.closed
        try:
            os.close(self._live.open(stream, os.O_RDWR))
            with self._directory_of(stream) as (directory, name):
                taken = os.access(name + ASIDE_SUFFIX, os.F_OK, dir_fd=directory)
                if taken or os.lstat(name, dir_fd=directory).st_nlink > 1:
                    return False
                os.rename(name, name + ASIDE_SUFFIX, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:
            return False
        self._live.index.place(stream, stream.path + ASIDE_SUFFIX)
        self._live.refresh(stream)  # before a new file of that name can overtake it
        return True

    def _rename_back(self, stream: Stream) -> None:
        """By a link, which fails where a rename would replace a new file of that name."""
        with contextlib.suppress(OSError), self._directory_of(stream) as (fd, name):
            original = name.removesuffix(ASIDE_SUFFIX)
            with contextlib.suppress(FileExistsError):
                os.link(name, original, src_dir_fd=fd, dst_dir_fd=fd, follow_symlinks=False)
            if os.path.samestat(*(os.lstat(each, dir_fd=fd) for each in (name, original))):
                os.unlink(name, dir_fd=fd)
                self._live.index.place(stream, stream.path.removesuffix(ASIDE_SUFFIX))

    async def _unlink(self, streams: Sequence[Stream]) -> None:
        for stream in streams:
            self._live.refresh(stream)
        whole = [each for each in streams if not each.closed and each.archived == each.end]
        with self._copier.frozen(whole):
            removed: list[Stream] = []
            slices = Slices(self._now)
            for at in range(0, len(whole), _UNLINKED_AT_ONCE):
                removed += self._unlink_some(whole[at : at + _UNLINKED_AT_ONCE])
                await slices.give_way()
            # Unsynced, a power cut could bring back a file that the state has forgotten.
            for directory in {os.path.dirname(stream.path) for stream in removed}:
                with contextlib.suppress(OSError):
                    await on_disk_thread(files.sync_directory, self._live.root / directory)
            for stream in removed:
                self._live.close(stream, "")
        self._state.catalog.totals.removed_files += len(removed)
        self._state.save()

    def _unlink_some(self, streams: Sequence[Stream]) -> list[Stream]:
        """It blocks, since to await the threads would be to wait for every sink's turn too."""
        unlinked = {each: fd for each in streams if (fd := self._unlink_one(each)) is not None}
        fds = list(unlinked.values())
        shares = (fds[at::_THREADS] for at in range(min(_THREADS, len(fds))))
        list(_FREEING.map(_empty_and_close, shares))
        return list(unlinked)

    def _unlink_one(self, stream: Stream) -> int | None:
        """Returns a descriptor of the file, if it is gone."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            held.callback(os.close, fd := self._live.open(stream, os.O_RDWR))
            if os.fstat(fd).st_size == stream.size:
                with self._directory_of(stream) as (directory, name):
                    os.unlink(name, dir_fd=directory)
                forget_direct_file(f"{self._live.root}/{stream.path.removesuffix(ASIDE_SUFFIX)}")
                held.pop_all()
                return fd
        return None

    @contextlib.contextmanager
    def _directory_of(self, stream: Stream) -> Iterator[tuple[int, str]]:
        parent, name = os.path.split(stream.path)
        with files.closing(files.open_directory_beneath(self._live.root, parent)) as directory:
            yield directory, name

    async def let_go(self, detached: Sequence[Stream], *, exiting: bool = False) -> None:
        """Only an open descriptor keeps these, so what a sink lacks goes into the archive."""
        done = [stream for stream in detached if exiting or self._is_abandoned(stream)]
        for stream in done:
            self._live.refresh(stream)
        await self._archive(each for each in done if each.delivered < each.end)
        for stream in done:
            self._live.refresh(stream)
            safe = max(stream.archived, stream.delivered) >= stream.file_end
            unreadable = self._live.descriptors.peek(stream) is None
            if stream.detached and not (stream.closed or exiting) and (safe or unreadable):
                self._live.close(stream, DELETED)

    def _is_abandoned(self, stream: Stream) -> bool:
        if self._live.descriptors.peek(stream) is None:
            return True
        has_writer = self._has_writer(stream)
        return policy.idle_s(stream) > _DELETED_IDLE_S if has_writer is None else not has_writer


def _empty_and_close(fds: Sequence[int]) -> None:
    """Ray's log monitor keeps a deleted file open, and with it the blocks."""
    for fd in fds:
        with contextlib.suppress(OSError), files.closing(fd):
            os.ftruncate(fd, 0)
