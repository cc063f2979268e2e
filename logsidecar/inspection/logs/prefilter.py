"""Finds where a regular expression could match in a log's bytes, without decoding them."""

import importlib
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import stringzilla

from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.streams import Missing, Reader

# These reach a record as they were written, whereas JSON may escape any other character.
_WORD = re.compile(r"[A-Za-z0-9_]+")
_MAX_WORD_BYTES = 64
_MAX_CHOICES = 16
_SEAM_BYTES = 1024
_COLOUR = re.compile(rb"\x1b\[[0-?]*[@-~]")
_END: tuple[Any, Any] = ("END", None)

Phrase = list[bytes]  # words that stand close together in one line, the longest first


class Prefilter:
    """Every match holds all the words of one of the phrases."""

    def __init__(self, phrases: list[Phrase], ignore_case: bool) -> None:
        self._phrases = phrases
        self._ignore_case = ignore_case

    @classmethod
    def of(cls, pattern: re.Pattern[str]) -> "Prefilter | None":
        try:
            parsed = importlib.import_module("re._parser").parse(pattern.pattern, pattern.flags)
            phrases = _required(parsed)
        except (ImportError, AttributeError, ValueError, TypeError):
            return None  # the parser is not public, and the search is only slower without it
        ignore_case = bool(pattern.flags & re.IGNORECASE)
        if ignore_case:
            phrases = [[word.lower() for word in phrase] for phrase in phrases]
        return cls(phrases, ignore_case) if phrases else None

    def find(self, reader: Reader, start: int, stop: int, gaps: Gaps) -> int | None:
        """No match lies wholly between `start` and the offset that this returns."""
        before = b""
        for offset, found in reader.chunks(start, min(stop + _SEAM_BYTES, reader.end)):
            if isinstance(found, Missing):
                gaps.note(reader, offset, found)
                continue
            # Taking colours out moves the rest up, so an index can only be too early.
            data = _COLOUR.sub(b"", found.data) if b"\x1b" in found.data else found.data
            data = data.lower() if self._ignore_case else data
            if before and self._first(before + data[:_SEAM_BYTES]) is not None:
                return offset - len(before)
            if (index := self._first(data)) is not None:
                return offset + index
            before = (before + data[-_SEAM_BYTES:])[-_SEAM_BYTES:]
        return None

    def _first(self, data: bytes) -> int | None:
        holds = partial(stringzilla.contains, data)
        found = [data.find(phrase[0]) for phrase in self._phrases if all(map(holds, phrase))]
        return min(found, default=None)


def _required(sequence: Iterable[Any]) -> list[Phrase]:
    """The most telling choice of phrases that a parsed expression needs. Empty if it has none."""
    return max(_choices(sequence), key=_weakest, default=[])


def _choices(sequence: Iterable[Any]) -> Iterator[list[Phrase]]:
    literal = ""
    for operation, value in (*sequence, _END):
        name = str(operation)
        if name == "LITERAL" and value != ord("\n") and len(literal) < _SEAM_BYTES // 8:
            literal += chr(value)
            continue
        if words := [word[:_MAX_WORD_BYTES].encode() for word in _WORD.findall(literal)]:
            yield [sorted(words, key=len, reverse=True)]
        literal = ""
        if name == "SUBPATTERN" and not value[1] & re.IGNORECASE:
            yield _required(value[3])
        elif name in ("MAX_REPEAT", "MIN_REPEAT") and value[0]:
            yield _required(value[2])
        elif name == "BRANCH" and all(branches := [_required(each) for each in value[1]]):
            yield [phrase for branch in branches for phrase in branch]


def _weakest(phrases: list[Phrase]) -> int:
    if len(phrases) > _MAX_CHOICES:
        return -1
    return min((sum(map(len, phrase)) for phrase in phrases), default=-2)
