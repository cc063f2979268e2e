"""Which of the numbered records have been seen."""

import sys
from collections import deque
from itertools import repeat
from typing import BinaryIO, Self

from isal import isal_zlib

from benchmarks.lines import SERIAL
from logsidecar.units import MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def unpacked(data: bytes) -> bytes:
    """Of gzip, of zstd (a segment starts with a frame to skip), or of neither."""
    if data.startswith(b"\x1f\x8b"):
        return isal_zlib.decompress(data, wbits=31)
    return zstd.decompress(data) if data[1:4] in (b"\xb5\x2f\xfd", b"\x2a\x4d\x18") else data


class Tally:
    def __init__(self, expected: int) -> None:
        self._seen = bytearray(expected)
        self._half_line = b""
        self.total = 0  # repeats included

    def add(self, data: bytes) -> list[int]:
        serials = list(map(int, SERIAL.findall(data)))
        deque(map(self._seen.__setitem__, serials, repeat(1)), maxlen=0)
        self.total += len(serials)
        return serials

    def add_file(self, file: BinaryIO) -> Self:
        """As far as the file goes now; it may be given again once it has grown."""
        while data := file.read(4 * MIB):
            lines, _, self._half_line = (self._half_line + data).rpartition(b"\n")
            self.add(lines)
        return self

    @property
    def missing(self) -> int:
        return self._seen.count(0)

    @property
    def complete(self) -> bool:
        return self.total >= len(self._seen) and not self.missing
