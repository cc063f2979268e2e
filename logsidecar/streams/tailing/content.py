"""What a live file's bytes tell: whether it is still the same file, is text, or has a gap."""

import errno
import os
import re
import zlib
from bisect import bisect_left

from logsidecar.boms import utf16_encoding
from logsidecar.streams import files
from logsidecar.streams.model import Fingerprint, Layout
from logsidecar.streams.stream import Stream
from logsidecar.units import KIB, MIB

# Lines of one program often begin and end alike, so a fingerprint spans many of them.
FINGERPRINT_BYTES = 4 * KIB
SCAN_BYTES = 256 * KIB
_MIN_HOLE_BYTES = KIB  # the smallest block
# `echo > app.log` or `cat tail > app.log` leaves some lines, and a writer without O_APPEND a gap
# after them. A long one is sought by samples, and a short one only in the first bytes.
# Past 4 MiB the samples double, which still meets any gap that is longer than the text before it.
_SAMPLES = (*range(0, 4 * MIB, 256 * KIB), *(4 * MIB << times for times in range(41)))
_SHORT_GAP = re.compile(rb"(?<![^\n])\0{8,}")
_BINARY_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1b"))


def read_range(fd: int, layout: Layout, start: int, end: int) -> bytes:
    """Fewer bytes than asked for mean that the file has shrunk."""
    if layout.gap_bytes and start < layout.gap_at < end:
        before = read_range(fd, layout, start, layout.gap_at)
        return before + read_range(fd, layout, layout.gap_at, end)
    return files.read_at(fd, end - start, layout.position(start))


def fingerprint_of(start: int, data: bytes) -> Fingerprint:
    return Fingerprint(start, len(data), zlib.crc32(data))


def take_fingerprint(fd: int, layout: Layout, start: int, end: int) -> Fingerprint:
    return Fingerprint(start, end - start, zlib.crc32(read_range(fd, layout, start, end)))


def matches(fd: int, layout: Layout, fingerprint: Fingerprint) -> bool:
    start, length, _ = fingerprint
    if not length or layout.position(start) < 0:
        return not length
    return fingerprint_of(start, read_range(fd, layout, start, start + length)) == fingerprint


def looks_like_text(head: bytes) -> bool:
    if b"\0" in head:
        head = _SHORT_GAP.sub(b"", head, count=1) or head
    controls = len(head) - len(head.translate(None, _BINARY_CONTROLS))
    # A database's log may be mostly text, but it opens with a binary header.
    binary_header = len(head[:16].translate(None, _BINARY_CONTROLS)) < len(head[:16])
    is_binary = binary_header or b"\0" in head or controls > len(head) // 20
    return bool(utf16_encoding(head)) or not is_binary


def layout_with_gap(stream: Stream, fd: int, size: int) -> Layout:
    """The stream's layout, with any run of NULs that nobody wrote left out.

    `size` is the file's, without any padding.
    """
    layout = stream.layout if stream.end else Layout(-leading_hole(fd, size))
    known = layout.position(stream.end)
    gap = find_gap(fd, known, size, stream.last_shift) if stream.last_shift else None
    if not (gap or layout.gap_bytes):
        gap = _gap_after_rewrite(fd, known, size)
    return Layout(layout.base, layout.base + gap[0], gap[1]) if gap else layout


def _gap_after_rewrite(fd: int, known: int, size: int) -> tuple[int, int] | None:
    """The answer does not depend on when the file was last looked at, so all readers agree."""
    if known < min(FINGERPRINT_BYTES, size - _MIN_HOLE_BYTES):
        start = max(known - 1, 0)
        head = os.pread(fd, min(size, FINGERPRINT_BYTES + _MIN_HOLE_BYTES) - start, start)
        if (at := head.find(b"\n" + bytes(_MIN_HOLE_BYTES))) >= 0:
            first = start + at + 1
            return first, _nuls_end(fd, first, size) - first
    for sample in _SAMPLES[bisect_left(_SAMPLES, known) : bisect_left(_SAMPLES, size)]:
        # NULs that were written take blocks, and are the stream's own.
        if os.pread(fd, 1, sample) == b"\0" and next_data(fd, sample) > sample:
            first = text_end(fd, known, sample)
            return first, _nuls_end(fd, sample, size) - first
    return None


def leading_hole(fd: int, size: int) -> int:
    """How many NULs the file opens with, if they are a hole or a copy's image of one."""
    nuls = _nuls_end(fd, 0, size) if os.pread(fd, 1, 0) == b"\0" else 0
    return nuls if nuls >= _MIN_HOLE_BYTES else 0


def has_hole(data: bytes) -> bool:
    return b"\0" in data and bytes(_MIN_HOLE_BYTES) in data


def punched_up_to(stream: Stream, fd: int) -> int | None:
    """Where a hole ends that someone else has made of the first bytes that are not archived."""
    layout, start = stream.layout, stream.layout.position(stream.archived)
    if os.pread(fd, 1, start) != b"\0" or matches(fd, layout, stream.seam):
        return None
    end = _nuls_end(fd, start, layout.position(stream.file_end))
    is_before_gap = layout.gap_bytes and end < layout.position(layout.gap_at)
    return min(end + layout.base, layout.gap_at) if is_before_gap else layout.end_for(end)


def find_gap(fd: int, start: int, size: int, least: int) -> tuple[int, int] | None:
    """Position and length of the first run of at least `least` NULs from `start` on."""
    for sample in range(start + least - 1, size, least):
        if os.pread(fd, 1, sample) == b"\0":
            first, end = nuls_start(fd, sample, start), _nuls_end(fd, sample, size)
            if end - first >= least:
                return first, end - first
    return None


def next_data(fd: int, position: int) -> int:
    """The end of the hole that `position` is in, if it is in one."""
    try:
        size = os.fstat(fd).st_size  # first, as text may be appended at any moment
        return os.lseek(fd, position, os.SEEK_DATA)
    except OSError as error:
        return max(size, position) if error.errno == errno.ENXIO else position


def _nuls_end(fd: int, position: int, size: int) -> int:
    while position < size:
        position = next_data(fd, position)
        data = os.pread(fd, SCAN_BYTES, position)
        rest = data.lstrip(b"\0")
        position += len(data) - len(rest)
        if rest or not data:
            break
    return min(position, size)


def text_end(fd: int, floor: int, size: int) -> int:
    """The position after the last byte that is not NUL, or `floor`. Holes are not read."""
    extents, position = [], floor
    while (start := next_data(fd, position)) < size:
        try:
            position = min(max(os.lseek(fd, start, os.SEEK_HOLE), start + 1), size)
        except OSError:
            position = size
        extents.append((start, position))
    for start, stop in reversed(extents):
        if (end := nuls_start(fd, stop, start)) > start:
            return end
    return floor


def nuls_start(fd: int, position: int, floor: int) -> int:
    while position > floor:
        start = max(floor, position - SCAN_BYTES)
        data = os.pread(fd, position - start, start)
        if data != bytes(len(data)):
            return start + len(data.rstrip(b"\0"))
        position = start
    return floor
