"""The most repeated lines, counted in bounded memory."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from logsidecar.inspection.terminal import Terminal, clipped, plain, table
from logsidecar.names import readable_name
from logsidecar.records.lines import without_colours
from logsidecar.streams import Reader
from logsidecar.units import format_size

KEPT = 10_000  # kinds of line; twice as many are held at times
_COMPARED_BYTES = 300  # once its numbers are collapsed
_COLLAPSED_BYTES = 8192
_MAX_UNENDED_BYTES = 1 << 20
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789\r", b"000000000\n")
_NUMBERS_AND_IDS = re.compile(rb"(?<![A-Za-z])-?[a-f]*+0[0a-fx.,+-]*+(?![A-Za-z])|0[0.,+-]*+")


@dataclass(slots=True)
class Repeated:
    line: bytes  # the first that was counted
    count: int
    size: int
    rank: int  # its count, with all that it may have had before it was last let in
    reader: Reader  # that had the most of it in one chunk
    most: int


class Top:
    """Lossy counting: a line that is more than one in KEPT of all is never forgotten."""

    def __init__(self) -> None:
        self._kinds: dict[bytes, Repeated] = {}
        self._forgotten_rank = 0
        self.size = 0

    def count(self, reader: Reader, chunks: Iterable[bytes]) -> None:
        rest = b""
        for chunk in chunks:
            self.size += len(chunk)
            data = rest + chunk
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            end = len(data) if len(data) - end > _MAX_UNENDED_BYTES else end
            self._count_lines(reader, data[:end])
            rest = data[end:]
        self._count_lines(reader, rest)

    def _count_lines(self, reader: Reader, data: bytes) -> None:
        # With its digits blanked a line keeps its length, and most are then the same as another.
        blanked = data.translate(_DIGITS_AS_ZEROS).split(b"\n")
        originals: dict[bytes, bytes] = {}
        for line, count in Counter(blanked).items():
            if not line.strip():
                continue
            key = _NUMBERS_AND_IDS.sub(b"0", line[:_COLLAPSED_BYTES])[:_COMPARED_BYTES]
            if (kind := self._kinds.get(key)) is None:
                if not originals:
                    lines = data.replace(b"\r", b"\n").split(b"\n")
                    originals = dict(zip(reversed(blanked), reversed(lines), strict=True))
                first = originals[line][:_COMPARED_BYTES]
                kind = self._kinds[key] = Repeated(first, 0, 0, self._forgotten_rank, reader, 0)
            kind.count += count
            kind.rank += count
            kind.size += count * (len(line) + 1)
            if count > kind.most:
                kind.reader, kind.most = reader, count
        if len(self._kinds) > 2 * KEPT:
            self._forgotten_rank = heapq.nlargest(KEPT, (e.rank for e in self._kinds.values()))[-1]
            self._kinds = {k: e for k, e in self._kinds.items() if e.rank > self._forgotten_rank}

    def documents(self, count: int | None) -> list[dict[str, Any]]:
        repeated = (each for each in self._kinds.values() if each.count > 1)
        ranked = sorted(repeated, key=lambda each: (-each.count, -each.size))
        return [
            {
                "line": without_colours(each.line.decode(errors="replace")).strip("\ufeff"),
                "count": each.count,
                "bytes": each.size,
                "share": round(min(each.size / self.size, 1), 4),
                "file": readable_name(each.reader.name),
            }
            for each in ranked[:count]
        ]


def top_lines(documents: list[dict[str, Any]], terminal: Terminal) -> Iterator[str]:
    rows = [(f"{e['count']:,}x", format_size(e["bytes"]), f"{e['share']:.1%}") for e in documents]
    for figures, document in zip(table(rows, ">>>"), documents, strict=True):
        width = terminal.columns and terminal.columns - len(figures) - 2
        yield f"{terminal.paint(figures, 'bold')}  {clipped(plain(document['line']), width)}"
        file = clipped(plain(document["file"].rpartition("/logs/")[2]), width)
        yield " " * (len(figures) + 2) + terminal.paint(file, "dim")
