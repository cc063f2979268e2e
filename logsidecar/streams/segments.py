"""The bytes of an archive segment: a header that `zstdcat` and `zcat` skip, then frames.

The frames are compressed one by one, so that any offset can be read without the rest.
"""

import base64
import bisect
import gzip
import json
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import IO, Any, Literal, cast

from isal import isal_zlib

from logsidecar.streams import format
from logsidecar.streams.format import Document, Header, PieceHeader
from logsidecar.streams.model import Chunk, Piece, marks_within
from logsidecar.units import KIB, MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FRAME_BYTES = 256 * KIB
SUFFIXES = {"zstd": ".zst", "gzip": ".gz"}

_ZSTD_SKIPPABLE = struct.pack("<I", 0x184D2A5C)
# A gzip member with a comment and no content.
_GZIP_COMMENT = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"
_GZIP_NO_CONTENT = b"\0\x03\0" + bytes(8)
_GZIP_WBITS = 31
UNREADABLE: tuple[Any, ...] = (zstd.ZstdError, isal_zlib.error, EOFError)
_MAX_HEADER_BYTES = 64 * MIB
_CACHED_HEADERS = 64
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class DamagedSegment(Exception):
    pass


class DamagedFrame(DamagedSegment):
    """The segment's other frames may be sound."""

    def __init__(self, index: int, trouble: str) -> None:
        super().__init__(f"frame {index}{trouble}")
        self._at = index * FRAME_BYTES

    def range_in(self, piece: Piece) -> range:
        start = piece.start + self._at - piece.at
        return range(max(piece.start, start), min(piece.end, start + FRAME_BYTES))


class SegmentBuilder:
    def __init__(self, compression: str) -> None:
        self._compression = compression
        self._zstd = zstd.ZstdCompressor(options=_ZSTD_OPTIONS)
        self._frames: list[bytes] = []
        self._rest = b""

    def write(self, data: bytes) -> None:
        data = self._rest + data
        whole = len(data) - len(data) % FRAME_BYTES
        for start in range(0, whole, FRAME_BYTES):
            self._add_frame(data[start : start + FRAME_BYTES])
        self._rest = data[whole:]

    def finish(
        self, pieces: list[PieceHeader], root: str, created_ns: int, about: Document | None = None
    ) -> list[bytes]:
        """The segment, in parts to be written one after another."""
        if self._rest:
            self._add_frame(self._rest)
        sizes = [len(frame) for frame in self._frames]
        document = format.header_document(Header(root, created_ns, pieces, sizes, about or {}))
        packed = zlib.compress(document.encode())
        if self._compression == "zstd":
            header = _ZSTD_SKIPPABLE + struct.pack("<I", len(packed)) + packed
        else:
            text = base64.b64encode(packed)
            header = _GZIP_COMMENT + b"%08x" % len(text) + text + _GZIP_NO_CONTENT
        return [header, *self._frames]

    def _add_frame(self, data: bytes) -> None:
        if self._compression == "zstd":
            self._frames.append(self._zstd.compress(data, zstd.ZstdCompressor.FLUSH_FRAME))
        else:
            self._frames.append(isal_zlib.compress(data, 2, _GZIP_WBITS))


def compressed_file(file: IO[bytes], mode: Literal["rb", "wb"], compression: str) -> IO[bytes]:
    """For content without a header. It reads all frames, or writes one."""
    if compression == "gzip":
        return cast(IO[bytes], gzip.GzipFile("", mode, 1, file))
    options = _ZSTD_OPTIONS if mode == "wb" else None
    return cast(IO[bytes], zstd.ZstdFile(file, mode, options=options))


def read_header(file: IO[bytes]) -> Header:
    file.seek(0)
    try:
        compression, packed = _read_packed_header(file)
        document = json.loads(zlib.decompress(packed))
        return format.header_from_document(document, compression, file.tell())
    except (ValueError, KeyError, TypeError, struct.error, zlib.error) as error:
        raise DamagedSegment(f"unreadable header ({error})") from None


def _read_packed_header(file: IO[bytes]) -> tuple[str, bytes]:
    magic = file.read(4)
    if magic == _ZSTD_SKIPPABLE:
        return "zstd", file.read(min(struct.unpack("<I", file.read(4))[0], _MAX_HEADER_BYTES))
    if magic + file.read(6) != _GZIP_COMMENT:
        raise ValueError("not a logsidecar segment")
    text = file.read(min(abs(int(file.read(8), 16)), _MAX_HEADER_BYTES))
    file.read(len(_GZIP_NO_CONTENT))
    return "gzip", base64.b64decode(text)


def read_frame(file: IO[bytes], header: Header, index: int) -> bytes:
    """The content from `index * FRAME_BYTES` on, checked against the frame's checksum."""
    file.seek(header.length + sum(header.frames[:index]))
    packed = file.read(header.frames[index])
    try:
        if header.compression == "zstd":
            data = zstd.decompress(packed)
        else:
            data = isal_zlib.decompress(packed, _GZIP_WBITS)
    except UNREADABLE as error:
        raise DamagedFrame(index, f": {error}") from None
    total = sum(piece.size for piece in header.pieces)
    if len(data) != min(FRAME_BYTES, total - index * FRAME_BYTES):
        raise DamagedFrame(index, " is cut short")
    return data


def read_content(file: IO[bytes], header: Header) -> Iterator[bytes]:
    return (read_frame(file, header, index) for index in range(len(header.frames)))


def piece_starts(header: Header) -> list[int]:
    """Where each piece starts in the content."""
    return list(accumulate((piece.size for piece in header.pieces), initial=0))[:-1]


class Segments:
    """Reads pieces, and keeps the latest headers and frames. Raises OSError or DamagedSegment."""

    def __init__(
        self,
        open_segment: Callable[[str], IO[bytes]],
        frames: int = 64,
        pieces: int = sys.maxsize,
        *,
        redacted: bool = False,
    ) -> None:
        """It keeps so many frames, and the headers of about so many pieces.

        Redaction changes lengths, so that a header's offsets need not be the reader's.
        """
        self._open = open_segment
        self._redacted = redacted
        self._max_pieces = pieces
        self._headers: dict[str, tuple[Header, list[int]]] = {}  # the latest used comes last
        self.keep_frames(frames)

    def keep_frames(self, count: int) -> None:
        self._frame = lru_cache(count)(self._read_frame)

    def read(self, piece: Piece, offset: int, size: int) -> Chunk:
        header, shift = self.header_of(piece)
        index, skip = divmod(piece.at + offset - piece.start, FRAME_BYTES)
        data = self._frame(piece.segment, index)[skip : skip + min(size, piece.end - offset)]
        start = offset - shift
        marks = marks_within(header.marks or [(start, 0)], start, start + len(data))
        return Chunk(offset, data, [(place + shift, time_ns) for place, time_ns in marks])

    def header_of(self, piece: Piece) -> tuple[PieceHeader, int]:
        """Returns it, and how far the reader's offsets are ahead of the header's."""
        header, starts = self._header(piece.segment)
        if (index := bisect.bisect_right(starts, piece.at) - 1) >= 0:
            found = header.pieces[index]
            shift = piece.start - found.start - (piece.at - starts[index])
            fits = self._redacted or (not shift and piece.end <= found.end)
            if found.stream == piece.stream and fits:
                return found, shift
        raise DamagedSegment("it is another segment than the one that was written")

    def _header(self, name: str) -> tuple[Header, list[int]]:
        self._headers[name] = found = self._headers.pop(name, None) or self._read_header(name)
        return found

    def _read_header(self, name: str) -> tuple[Header, list[int]]:
        kept = self._headers
        while (
            len(kept) >= _CACHED_HEADERS
            or sum(len(starts) for _, starts in kept.values()) > self._max_pieces
        ):
            del kept[next(iter(kept))]
        with self._open(name) as file:
            header = read_header(file)
        for piece in header.pieces:
            piece.live = None  # it is large, and of no use in reading
        return header, piece_starts(header)

    def _read_frame(self, name: str, index: int) -> bytes:
        with self._open(name) as file:
            return read_frame(file, self._header(name)[0], index)
