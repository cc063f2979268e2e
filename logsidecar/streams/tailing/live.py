"""Follows live files: notices growth, and whatever others do to them."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from logsidecar.direct import is_direct_file
from logsidecar.messages import Warnings
from logsidecar.signatures import is_compressed
from logsidecar.streams import files, mounts
from logsidecar.streams.model import Chunk, FileId, Layout, Stale, Unavailable, new_id
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing import content, descriptors, index, padding, recovery, unsettled
from logsidecar.streams.tailing.content import FINGERPRINT_BYTES
from logsidecar.streams.tailing.selection import ASIDE_SUFFIX
from logsidecar.units import NS_PER_S, format_size

DELETED = "the file was deleted by someone else"
TRUNCATED = "the file was truncated by someone else"
BEFORE_A_TRUNCATE = "they were written between another rotator's copy and its truncate"
_HOLE = "has a hole that this sidecar did not make"
_AFTER_A_REMOUNT = {
    DELETED: "the file was gone at the start, as it can be after a power cut",
    TRUNCATED: "the file had lost its text at the start, as it can after a power cut",
}
# How exactly a line without a time stamp is timed.
_MARK_EVERY_NS = NS_PER_S // 4


class LiveFiles:
    def __init__(self, root: Path, catalog: Catalog, *, remounted: bool, was_copied: bool) -> None:
        """Since the last start, a `remounted` volume may have lost power; a copy has new inodes."""
        self.root = root
        self.descriptors = descriptors.Descriptors()
        self.index = index.FileIndex(root)
        self.unsettled = unsettled.Unsettled()
        self.being_cut: set[Stream] = set()  # these must keep their files
        self.next_reads: dict[str, float] = {}  # by sink: it reads nothing before then (monotonic)
        self.find_backup: Callable[[Stream], bool] = lambda truncated: False
        self._remounted = remounted
        self._was_copied = was_copied
        self._prefix = os.path.join(root, "")
        self._catalog = catalog
        self._text_ends: dict[Stream, padding.TextEnd] = {}  # of presized files
        self._truncated_at: dict[FileId, int] = {}  # until the file is written to again
        self._warnings = Warnings(__name__)

    def adopt(self, file: str, path: str, fd: int, *, written: bool, found_at: float) -> Stream:
        """Begins a stream, which takes over `fd`."""
        catalog, direct = self._catalog, is_direct_file(fd, self._prefix + path)
        stream = Stream(
            new_id(), file, path, direct=direct, written=written, found_at=found_at, ledger=catalog
        )
        stream.opened(files.identify(fd), os.fstat(fd).st_dev)
        self.descriptors.hold(stream, fd)
        self._catalog.add(stream)
        return stream

    def change_file(self, stream: Stream, path: str, fd: int, layout: Layout) -> None:
        """The stream goes on in a copy of its file, of which the caller keeps `fd`."""
        status, identity = os.fstat(fd), files.identify(fd)
        end = min(layout.end_for(status.st_size), stream.end)
        start = max(stream.archived, end - FINGERPRINT_BYTES)
        tail = content.take_fingerprint(fd, layout, start, end)
        self.descriptors.hold(stream, os.dup(fd))
        self.index.forget(stream)
        self._text_ends.pop(stream, None)
        stream.opened(identity, status.st_dev)
        stream.change_file(layout, direct=is_direct_file(fd, self._prefix + path))
        stream.unfree(max(layout.base + content.next_data(fd, 0), 0))
        if end < stream.end:
            lost = stream.lose_tail(tail, BEFORE_A_TRUNCATE)
            self._tell_of_loss(stream, lost, BEFORE_A_TRUNCATE)
        self.index.place(stream, path)
        self.refresh(stream)

    def close(self, stream: Stream, reason: str) -> None:
        self.descriptors.release(stream)
        self.index.forget(stream)
        self._text_ends.pop(stream, None)
        self.unsettled.forget(stream)
        if not stream.end:
            self._truncated_at.pop(stream.identity, None)
        self._catalog.drop_marks_after(stream, -1)
        reason = self._likely(stream, reason)
        self._tell_of_loss(stream, stream.close(reason), reason)

    def _likely(self, stream: Stream, reason: str) -> str:
        may_have_lost_power = self._remounted and not stream.examined
        return _AFTER_A_REMOUNT.get(reason, reason) if may_have_lost_power else reason

    def _tell_of_loss(self, stream: Stream, size: int, reason: str) -> None:
        if size:
            message = f"{format_size(size)} of {stream.file} are lost: {reason}"
            self._warnings.warn((stream.file, reason), message)

    def descriptor(self, stream: Stream) -> int:
        """Valid until the next call. FileNotFoundError if the file is no longer at its path."""
        if (fd := self.descriptors.use(stream)) is None:
            fd = self.open(stream, os.O_RDONLY)
            self.descriptors.hold(stream, fd)
        return fd

    def open(self, stream: Stream, flags: int) -> int:
        """A descriptor that the caller owns."""
        held = self.descriptors.peek(stream)
        if stream.detached and held is not None and not mounts.has_a_name(held):
            return os.open(f"/proc/self/fd/{held}", flags)
        fd = files.open_beneath(self.root, stream.path, flags)
        identity = files.identify(fd)
        if is_other := identity != stream.identity:
            if not self._is_copy(stream, fd):
                os.close(fd)
                raise FileNotFoundError(errno.ENOENT, "it has been replaced", stream.path)
            self.index.forget(stream)
        stream.opened(identity, os.fstat(fd).st_dev)
        if is_other:
            self.index.place(stream, stream.path)
        return fd

    @contextlib.contextmanager
    def open_to_cut(self, stream: Stream) -> Iterator[int]:
        with files.closing(self.open(stream, os.O_RDWR)) as fd:
            self.being_cut.add(stream)
            try:
                yield fd
            finally:
                self.being_cut.discard(stream)

    def _is_copy(self, stream: Stream, fd: int) -> bool:
        is_placed = self.index.stream_at(stream.path) is stream
        if not (self._was_copied and is_placed) or stream.examined:
            return False
        layouts = [stream.layout, Layout(stream.archived)] if stream.intent else [stream.layout]
        return any(content.matches(fd, layout, stream.fingerprint) for layout in layouts)

    def refresh(self, stream: Stream, *, last: bool = False) -> bool:
        """Brings the stream up to its file's present end. Returns whether the file changed.

        The `last` look trusts no cached size. One bad file never stops the others, so it raises
        no OSError.
        """
        if stream.closed or stream.frozen:
            return False
        try:
            status = self._status(stream, last=last)
            seen = stream.size, stream.mtime_ns, stream.identity.inode
            changed = (status.st_size, files.modified_ns(status), status.st_ino) != seen
            if changed or stream.presized or stream in self.unsettled.waiting:
                end = stream.end
                self._examine(stream, last=last)
                changed = changed or stream.end > end or stream.closed
            else:
                stream.note_status(status)
        except OSError as error:
            if error.errno == errno.ESTALE:  # a descriptor keeps no file that another host deleted
                self.descriptors.release(stream)
            if files.is_absent(error):
                self.index.unplace(stream)
            else:
                self.index.cannot_read(stream.path, error)
            return False
        self.index.unreadable.discard(stream.path)
        return changed

    def _status(self, stream: Stream, *, last: bool) -> os.stat_result:
        if (fd := self.descriptors.peek(stream)) is not None:
            return files.current_status(fd) if last else os.fstat(fd)
        if last:
            files.revalidate(self.root / stream.path)
        return os.lstat(self._prefix + stream.path)

    def _examine(self, stream: Stream, *, last: bool = False) -> None:
        fd = self.descriptor(stream)
        if stream.intent:
            with contextlib.suppress(OSError):  # a power cut must not undo what is found here
                files.sync_all(fd)
            lost = recovery.settle_intent(stream, fd)
            self._tell_of_loss(stream, lost, recovery.DIED_IN_A_TRUNCATE)
        status, end = os.fstat(fd), stream.end
        if status.st_size < (stream.size or 0):  # a cached size can lag behind one seen before
            status = files.current_status(fd)
        if not (self._grow(stream, fd, status, last=last) or self._rewind(stream, fd, status)):
            self.restart(stream)
            return
        if stream.freed and not stream.examined:
            stream.unfree(max(stream.layout.base + content.next_data(fd, 0), 0))
        stream.note_status(status, has_grown=stream.end > end)

    def _rewind(self, stream: Stream, fd: int, status: os.stat_result) -> bool:
        if stream.examined or stream.past_backup:
            return False
        if not recovery.rewind(stream, fd, may_have_lost_power=self._remounted):
            return False
        self._catalog.drop_marks_after(stream, stream.end)
        self._text_ends.pop(stream, None)
        return self._grow(stream, fd, status)

    def _text_size(self, stream: Stream, fd: int, status: os.stat_result, *, last: bool) -> int:
        """The file's size without any padding."""
        is_padded = padding.is_padded(fd, status.st_size)
        if not (is_padded or stream.presized):
            return status.st_size
        if not stream.presized:
            stream.note_presized(True)
        # A file that is set aside is about to be removed.
        thorough = last or not stream.examined or stream.path.endswith(ASIDE_SUFFIX)
        text_end = self._text_ends.setdefault(stream, padding.TextEnd())
        size = text_end.find(stream, fd, status, thorough=thorough)
        after_known = stream.layout.position(stream.end) + len(padding.PADDING)
        if not is_padded and size > after_known and padding.is_padded(fd, after_known):
            # Its writer went on after the NULs, so they were printed, or left by a power cut.
            stream.note_presized(False)
            del self._text_ends[stream]
            return status.st_size
        return size

    def _grow(self, stream: Stream, fd: int, status: os.stat_result, *, last: bool = False) -> bool:
        """False if the file no longer holds what the stream has seen."""
        if stream.past_backup:
            is_as_long = stream.layout.end_for(status.st_size) == stream.file_end
            return is_as_long and content.matches(fd, stream.layout, stream.fingerprint)
        if (size := self.unsettled.size(stream, fd, status)) == status.st_size:
            size = self._text_size(stream, fd, status, last=last)
        layout = content.layout_with_gap(stream, fd, size)
        end = layout.end_for(size)
        if end <= stream.end:
            return end == stream.end and content.matches(fd, layout, stream.fingerprint)
        start = max(stream.archived, end - FINGERPRINT_BYTES)
        fingerprint = content.take_fingerprint(fd, layout, start, end)
        # In this order, a truncate at any moment fails this check or the next.
        if not content.matches(fd, layout, stream.fingerprint):
            return False
        # A writer without O_APPEND goes on where it was before someone truncated its file.
        expected_gap = self._truncated_at.pop(stream.identity, 0)
        if layout != stream.layout:
            if not stream.last_shift and layout.position(stream.end) > expected_gap:
                self._tell_of_hole(stream)
            stream.skip_gap(layout)
        time_ns, mark = time.time_ns(), None
        if not (stream.presized and stream.examined):  # a write to memory stamps no time
            time_ns = min(files.modified_ns(status), time_ns)
        if not stream.end or abs(time_ns - stream.last_mark[1]) >= _MARK_EVERY_NS:
            mark = self._catalog.add_mark(stream, (stream.end, time_ns))
        stream.grow(end, fingerprint, mark)
        if stream.seam.length < (1 if stream.archived else FINGERPRINT_BYTES):
            self._take_seam(stream, fd)
        return True

    def _take_seam(self, stream: Stream, fd: int) -> None:
        start = stream.archived
        end = min(stream.end, start + FINGERPRINT_BYTES)
        data = content.read_range(fd, stream.layout, start, end)
        if not start and is_compressed(data) and not is_compressed(bytes.fromhex(stream.head)):
            message = f"{stream.path} is compressed, and gives no records"
            self._warnings.warn((stream.path, "compressed"), message)
        seam = content.fingerprint_of(start, data)
        stream.note_seam(seam, data, is_text=content.looks_like_text(data))

    def restart(self, stream: Stream) -> None:
        """Someone has truncated or rewritten the file, so what it holds now is a new stream."""
        identity, known = stream.identity, stream.layout.position(stream.end)
        if self.find_backup(stream):
            self._truncated_at[identity] = stream.layout.position(stream.end)
            return
        self._grow_by_hole(stream, self.descriptor(stream))
        fd, detached = os.dup(self.descriptor(stream)), stream.detached
        reason = self._likely(stream, TRUNCATED)
        self._warnings.inform(stream.path, f"reading {stream.path} anew: {reason}")
        self.close(stream, TRUNCATED)
        self._truncated_at[identity] = known
        now = time.monotonic()
        successor = self.adopt(stream.file, stream.path, fd, written=True, found_at=now)
        if detached:
            successor.detach()
        else:
            self.index.place(successor, stream.path)
        self.refresh(successor)

    def _grow_by_hole(self, stream: Stream, fd: int) -> None:
        """A hole that reaches past the stream's end was text that came and went unseen."""
        size = os.fstat(fd).st_size
        unseen = (hole := content.leading_hole(fd, size)) - stream.layout.position(stream.end)
        if unseen > 0 and hole < size and not (stream.presized or stream.past_backup):
            stream.grow(stream.end + unseen, stream.fingerprint, None)

    def _tell_of_hole(self, stream: Stream) -> None:
        message = f"{stream.path} {_HOLE}; whatever was there cannot be sent"
        self._warnings.warn((stream.path, _HOLE), message)

    def read(self, stream: Stream, start: int, end: int) -> Chunk:
        """Changes no stream. Raises Stale if the file has changed, and Unavailable during a cut."""
        if stream.examined and not stream.intent:
            fd = self.descriptor(stream)
            data = content.read_range(fd, stream.layout, start, end)
            is_whole = len(data) == end - start and self._is_unpunched(stream, fd, data)
            if is_whole and content.matches(fd, stream.layout, stream.fingerprint):
                return Chunk(start, data, self._catalog.marks(stream, start, end))
        raise Unavailable() if stream.frozen else Stale()

    def _is_unpunched(self, stream: Stream, fd: int, data: bytes) -> bool:
        if b"\0" in data and content.punched_up_to(stream, fd) is not None:
            return False
        if stream.text and not stream.presized and content.has_hole(data):
            self._tell_of_hole(stream)
        return True

    def repair(self, stream: Stream) -> None:
        """For a stream whose reading raised Stale."""
        if not stream.examined or stream.intent:
            self._examine(stream)
            return
        fd, layout, tail = self.descriptor(stream), stream.layout, stream.fingerprint
        start = content.punched_up_to(stream, fd) or 0
        if stream.archived < start <= tail.start and content.matches(fd, layout, tail):
            end, reason = min(start + FINGERPRINT_BYTES, stream.file_end), f"the file {_HOLE}"
            lost = stream.lose_head(content.take_fingerprint(fd, layout, start, end), reason)
            self._tell_of_loss(stream, lost, reason)
        else:
            self.restart(stream)
