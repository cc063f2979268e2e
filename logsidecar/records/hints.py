"""Finds hints: the pieces of ASCII by which the few lines that need a closer look are picked."""

from collections.abc import Iterator, Sequence
from string import ascii_uppercase, digits

import stringzilla

from logsidecar.units import KIB

# Every hint is sought in one block while it is in the processor's nearest cache.
_BLOCK_BYTES = 24 * KIB
_TO_SHAPES = bytes.maketrans((digits + ascii_uppercase).encode(), b"0" * 10 + b"A" * 26)
_TO_ZEROS = bytes.maketrans(digits.encode(), b"0" * 10)


def as_ascii(text: str) -> bytes:
    """With one byte for each character, so that positions in both agree."""
    return text.encode("ascii", "replace")


def digits_as_zeros(text: str) -> bytes:
    zeros: bytes = stringzilla.translate(as_ascii(text), _TO_ZEROS)
    return zeros


def has_shape(text: bytes, shape: str) -> bool:
    """In a shape, `0` stands for any digit and `A` for any capital."""
    return bool(stringzilla.contains(stringzilla.translate(text, _TO_SHAPES), shape))


def positions(text: bytes, hints: Sequence[str]) -> Iterator[int]:
    """Of each hint that lies within a line, in no order."""
    whole, start = stringzilla.Str(text), 0
    while start < len(text):
        stop = text.find(b"\n", start + _BLOCK_BYTES) + 1 or len(text)
        block = whole[start:stop]
        for hint in filter(block.contains, hints):
            at = block.find(hint)
            while at >= 0:
                yield start + at
                at = block.find(hint, at + len(hint))
        start = stop
