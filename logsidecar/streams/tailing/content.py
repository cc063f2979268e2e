"""What a live file's bytes tell: whether it is still the same file, is text, or has a gap."""

import errno
import os
import zlib

from logsidecar.boms import utf16_encoding
from logsidecar.streams.model import Fingerprint, Layout
from logsidecar.streams.stream import Stream
from logsidecar.units import KIB

# Lines of one program often begin and end alike, so a fingerprint spans many of them.
FINGERPRINT_BYTES = 4 * KIB
_SCAN_BYTES = 256 * KIB
_MIN_HOLE_BYTES = KIB  # the smallest block
_BINARY_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1b"))


def read_range(fd: int, layout: Layout, start: int, end: int) -> bytes:
    """Fewer bytes than asked for mean that the file has shrunk."""
    if layout.gap_bytes and start < layout.gap_at < end:
        before = read_range(fd, layout, start, layout.gap_at)
        return before + read_range(fd, layout, layout.gap_at, end)
    return os.pread(fd, end - start, layout.position(start))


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
    controls = len(head) - len(head.translate(None, _BINARY_CONTROLS))
    # A database's log may be mostly text, but it opens with a binary header.
    binary_header = len(head[:16].translate(None, _BINARY_CONTROLS)) < len(head[:16])
    is_binary = binary_header or b"\0" in head or controls > len(head) // 20
    return bool(utf16_encoding(head)) or not is_binary


def layout_with_gap(stream: Stream, fd: int, size: int) -> Layout:
    """The stream's layout, with any run of NULs that nobody wrote left out."""
    layout = stream.layout
    if not stream.end:
        return Layout(-leading_hole(fd, size))
    known = layout.position(stream.end)
    if stream.last_shift and (gap := find_gap(fd, known, size, stream.last_shift)):
        return Layout(layout.base, layout.base + gap[0], gap[1])
    return layout


def leading_hole(fd: int, size: int) -> int:
    """How many NULs the file opens with, if they are a hole or a copy's image of one."""
    nuls = _nuls_end(fd, 0, size) if os.pread(fd, 1, 0) == b"\0" else 0
    return nuls if nuls >= _MIN_HOLE_BYTES else 0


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
        data = os.pread(fd, _SCAN_BYTES, position)
        rest = data.lstrip(b"\0")
        position += len(data) - len(rest)
        if rest or not data:
            break
    return min(position, size)


def nuls_start(fd: int, position: int, floor: int) -> int:
    while position > floor:
        start = max(floor, position - _SCAN_BYTES)
        data = os.pread(fd, position - start, start)
        if data != bytes(len(data)):
            return start + len(data.rstrip(b"\0"))
        position = start
    return floor
