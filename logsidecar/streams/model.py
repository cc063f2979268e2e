"""A stream, and the places where its bytes lie."""

from collections.abc import Sequence
from typing import NamedTuple

# (offset, nanoseconds since the epoch): the bytes from this offset on were written about then.
Mark = tuple[int, int]


class Chunk(NamedTuple):
    offset: int
    data: bytes
    marks: Sequence[Mark]  # ascending; the first is at or before `offset`
