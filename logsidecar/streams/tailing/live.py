"""Follows live files: notices growth, and whatever others do to them."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from logsidecar.direct import is_direct_file
from logsidecar.streams import files
from logsidecar.streams.model import Chunk, Layout, Stream, Unavailable, new_id
from logsidecar.streams.state import recovery
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.tailing import content
from logsidecar.streams.tailing.content import FINGERPRINT_BYTES
from logsidecar.streams.tailing.descriptors import Descriptors
from logsidecar.units import NS_PER_S, format_size

log = logging.getLogger(__name__)

TRUNCATED = "the file was truncated by someone else"
# How exactly a line without a time stamp is timed.
_MARK_EVERY_NS = NS_PER_S // 4


class LiveFiles:
    def __init__(self, root: Path, catalog: Catalog) -> None:
        self.root = root
        self.descriptors = Descriptors(lambda stream: catalog.delivered(stream) < stream.end)
        self.may_have_lost_power = False  # since the last sidecar started
        self.after_restore = False  # the volume was copied, so every inode is new
        self.on_replaced: Callable[[Stream, Stream], None] = lambda old, new: None
        self.on_copied: Callable[[Stream, int], None] = lambda stream, old_inode: None
        self.is_placed: Callable[[Stream], bool] = lambda stream: True
        self._prefix = os.path.join(root, "")
        self._catalog = catalog

    def adopt(self, path: str, fd: int) -> Stream:
        """Begins a stream, which takes over `fd`."""
        stream = Stream(new_id(), path, path, files.identify(fd), device=os.fstat(fd).st_dev)
        stream.direct = is_direct_file(fd, self._prefix + path)
        self.descriptors.hold(stream, fd)
        self._catalog.add(stream)
        return stream

    def close(self, stream: Stream, reason: str) -> None:
        self.descriptors.release(stream)
        if lost := self._catalog.close(stream, reason):
            log.warning("%s of %s are lost: %s", format_size(lost), stream.file, reason)

    def descriptor(self, stream: Stream) -> int:
        """Valid until the next call. FileNotFoundError if the file is no longer at its path."""
        fd = self.descriptors.use(stream)
        if fd is None:
            fd = self.open(stream, os.O_RDONLY)
            self.descriptors.hold(stream, fd)
        return fd

    def open(self, stream: Stream, flags: int) -> int:
        """A descriptor that the caller owns."""
        held = self.descriptors.peek(stream)
        if stream.detached and held is not None and not os.fstat(held).st_nlink:
            return os.open(f"/proc/self/fd/{held}", flags)
        fd = files.open_beneath(self.root, stream.path, flags)
        identity = files.identify(fd)
        if identity != stream.identity:
            if not self._is_copy(stream, fd):
                os.close(fd)
                raise FileNotFoundError(errno.ENOENT, "it has been replaced", stream.path)
            old_inode, stream.identity = stream.identity.inode, identity
            self.on_copied(stream, old_inode)
        stream.device = os.fstat(fd).st_dev
        return fd

    def _is_copy(self, stream: Stream, fd: int) -> bool:
        if not self.after_restore or stream.size >= 0 or not self.is_placed(stream):
            return False
        layouts = [stream.layout, Layout(stream.archived)] if stream.intent else [stream.layout]
        return any(content.matches(fd, layout, stream.fingerprint) for layout in layouts)

    def refresh(self, stream: Stream) -> bool:
        """Brings the stream up to its file's present end. Returns whether the file changed."""
        if stream.closed or stream.frozen:
            return False
        fd = self.descriptors.peek(stream)
        status = os.lstat(self._prefix + stream.path) if fd is None else os.fstat(fd)
        stream.disk_bytes = files.allocated(status)
        seen = stream.size, stream.mtime_ns, stream.identity.inode
        if (status.st_size, status.st_mtime_ns, status.st_ino) == seen:
            stream.ctime_ns = status.st_ctime_ns
            return False
        self._examine(stream)
        return True

    def _examine(self, stream: Stream) -> None:
        fd = self.descriptor(stream)
        if stream.intent:
            self._settle_intent(stream, fd)
        status, first_look = os.fstat(fd), stream.size < 0
        if not self._grow(stream, fd, status):
            rewound = first_look and recovery.rewind(
                self._catalog, stream, fd, may_have_lost_power=self.may_have_lost_power
            )
            if not (rewound and self._grow(stream, fd, status)):
                self.restart(stream)
                return
        if first_look and stream.freed:
            recovery.count_unfreed(stream, fd)
        stream.size, stream.mtime_ns = status.st_size, status.st_mtime_ns
        stream.ctime_ns = status.st_ctime_ns
        stream.disk_bytes = files.allocated(status)
        self._catalog.changed(stream)

    def _settle_intent(self, stream: Stream, fd: int) -> None:
        catalog, racy_cuts = self._catalog, stream.racy_cuts
        with contextlib.suppress(OSError):  # or a power cut could undo what is found here
            files.sync_all(fd)
        if size := recovery.settle_intent(stream, fd):
            reason = "the sidecar died between a truncate and its last segment"
            if lost := catalog.count_gone(stream, stream.end - size, stream.end, reason):
                log.warning("%s of %s are lost: %s", format_size(lost), stream.file, reason)
                catalog.totals.lost_bytes += lost
        catalog.totals.racy_cuts += stream.racy_cuts - racy_cuts

    def _grow(self, stream: Stream, fd: int, status: os.stat_result) -> bool:
        """False if the file no longer holds what the stream has seen."""
        layout = content.layout_with_gap(stream, fd, status.st_size)
        end = layout.end_for(status.st_size)
        if end <= stream.end:
            return end == stream.end and content.matches(fd, layout, stream.fingerprint)
        start = max(stream.archived, end - FINGERPRINT_BYTES)
        fingerprint = content.take_fingerprint(fd, layout, start, end)
        # In this order, a truncate at any moment fails this check or the next.
        if not content.matches(fd, layout, stream.fingerprint):
            return False
        if layout != stream.layout:
            stream.layout = layout.from_offset(stream.archived)
            stream.appends, stream.last_shift = False, 0
        stream.written = stream.written or stream.size >= 0 or stream.mtime_ns > 0
        time_ns = min(status.st_mtime_ns, time.time_ns())
        if not stream.end or abs(time_ns - stream.last_mark[1]) >= _MARK_EVERY_NS:
            self._catalog.add_mark(stream, (stream.end, time_ns))
        self._catalog.totals.written_bytes += end - stream.end
        stream.end, stream.fingerprint, stream.grew_at = end, fingerprint, time.monotonic()
        if stream.seam.length < FINGERPRINT_BYTES and not stream.archived:
            self._examine_head(stream, fd)
        elif not stream.seam.length:
            seam_end = min(end, stream.archived + FINGERPRINT_BYTES)
            stream.seam = content.take_fingerprint(fd, stream.layout, stream.archived, seam_end)
        return True

    def _examine_head(self, stream: Stream, fd: int) -> None:
        head = content.read_range(fd, stream.layout, 0, min(stream.end, FINGERPRINT_BYTES))
        stream.seam = content.fingerprint_of(0, head)
        stream.head, stream.text = head[:4].hex(), content.looks_like_text(head)

    def restart(self, stream: Stream) -> None:
        """Someone has truncated or rewritten the file, so what it holds now is a new stream."""
        fd = os.dup(self.descriptor(stream))
        log.info("%s was truncated or rewritten by someone else; reading it anew", stream.path)
        self.close(stream, TRUNCATED)
        successor = self.adopt(stream.path, fd)
        successor.file, successor.detached, successor.written = stream.file, stream.detached, True
        successor.found_at = time.monotonic()
        self.on_replaced(stream, successor)
        self.refresh(successor)

    def read(self, stream: Stream, start: int, end: int) -> Chunk | None:
        """None if the file turns out to have changed, which changes the stream."""
        if stream.intent or stream.size < 0:
            if stream.frozen:
                raise Unavailable
            self._examine(stream)
            return None
        fd = self.descriptor(stream)
        data = content.read_range(fd, stream.layout, start, end)
        if len(data) == end - start and content.matches(fd, stream.layout, stream.fingerprint):
            return Chunk(start, data, self._catalog.marks(stream, start, end))
        if stream.frozen:
            raise Unavailable
        self.restart(stream)
        return None
