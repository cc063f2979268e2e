"""The bytes of an archive segment: a header that `zstdcat` and `zcat` skip, then frames.

The frames are compressed one by one, so that any offset can be read without the rest.
"""

import base64
import json
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import IO, Any

from isal import isal_zlib

from logsidecar.streams.model import Mark
from logsidecar.units import KIB, MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = 1
FRAME_BYTES = 256 * KIB
SUFFIXES = {"zstd": ".zst", "gzip": ".gz"}

_ZSTD_SKIPPABLE = struct.pack("<I", 0x184D2A5C)
# A gzip member with a comment and no content.
_GZIP_COMMENT = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"
_GZIP_NO_CONTENT = b"\0\x03\0" + bytes(8)
_GZIP_WBITS = 31
_UNREADABLE: tuple[Any, ...] = (zstd.ZstdError, isal_zlib.error, EOFError)
_MAX_HEADER_BYTES = 64 * MIB
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class DamagedSegment(Exception):
    pass


class NewerFormat(Exception):
    """Written by a later release. It must be left as it is."""


@dataclass(slots=True)
class PieceHeader:
    """One range of one stream. A segment's content is its pieces, one after another."""

    stream: str
    file: str
    start: int
    end: int
    size: int  # of the content: `end - start`, unless it is redacted
    marks: list[Mark] = field(default_factory=list)
    markers: dict[str, str] = field(default_factory=dict)  # in force at `start`
    head: str = ""  # the stream's first bytes, in hex
    live: dict[str, Any] | None = None  # how to find the rest in the live file, if state is lost


@dataclass(slots=True)
class Header:
    compression: str
    root: str
    created_ns: int
    pieces: list[PieceHeader]
    frames: list[int]  # compressed sizes; each but the last holds FRAME_BYTES
    about: dict[str, Any]  # an uploader's labels, and whether it redacted
    length: int  # of the header itself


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
        self,
        pieces: list[PieceHeader],
        root: str,
        created_ns: int,
        about: dict[str, Any] | None = None,
    ) -> list[bytes]:
        """The segment, in parts to be written one after another."""
        if self._rest:
            self._add_frame(self._rest)
        document = {
            "logsidecar": FORMAT,
            "root": root,
            "created_ns": created_ns,
            "pieces": [{f.name: getattr(p, f.name) for f in fields(p)} for p in pieces],
            "frames": [len(frame) for frame in self._frames],
            "about": about or {},
        }
        packed = zlib.compress(json.dumps(document, separators=(",", ":")).encode())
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


def read_header(file: IO[bytes]) -> Header:
    file.seek(0)
    try:
        compression, packed = _read_packed_header(file)
        document = json.loads(zlib.decompress(packed))
        if document["logsidecar"] > FORMAT:
            raise NewerFormat(f"segment format {document['logsidecar']}; this reads {FORMAT}")
        pieces = [
            PieceHeader(**piece | {"marks": [tuple(mark) for mark in piece["marks"]]})
            for piece in document["pieces"]
        ]
        rest = {key: document[key] for key in ("root", "created_ns", "frames", "about")}
        return Header(compression, pieces=pieces, length=file.tell(), **rest)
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
    except _UNREADABLE as error:
        raise DamagedSegment(f"frame {index}: {error}") from None
    total = sum(piece.size for piece in header.pieces)
    if len(data) != min(FRAME_BYTES, total - index * FRAME_BYTES):
        raise DamagedSegment(f"frame {index} is cut short")
    return data


def read_content(file: IO[bytes], header: Header) -> Iterator[bytes]:
    for index in range(len(header.frames)):
        yield read_frame(file, header, index)
