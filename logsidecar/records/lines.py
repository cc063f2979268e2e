"""Splits UTF-8 into lines of clean text, each with its offset."""

import codecs
import io
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress, islice

import stringzilla

from logsidecar.records.hints import as_ascii, positions
from logsidecar.records.model import CHUNK_RECORDS, MAX_RECORD_BYTES, Context, Part, Timing

HALF_LINE_SILENCE_S = 3.0
# A line that keeps growing, such as a row of dots, is never silent.
HALF_LINE_LONGEST_S = 30.0
# A progress bar is shown after HALF_LINE_SILENCE_S, then ever more rarely, up to this.
PROGRESS_LONGEST_S = 60.0
_WRITE_PAUSE_S = 0.1

_SEGMENT = re.compile(rb"([^\r\n]{0,%d}+)(\r?\n|\r(?!\Z))?" % MAX_RECORD_BYTES)
_NULS = re.compile(rb"\0+")
# How nested progress bars return to their row. It is replaced by as many carriage returns.
_UP_AND_DOWN = b"\x1b[A\n"
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-?]{0,64}+[@-~]")
_PROGRESS = re.compile(r"\d(?: ?%|it \[)|(?<![\d/])\d++/\d++(?!/)")
_WORD = re.compile(r"[^\W\d_]+")
_LOG_LINE = re.compile(r'\{"|.{0,12}\d{4}.\d\d.\d\d.\d\d:')


@dataclass
class Lines:
    texts: list[str] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    parts: dict[int, Part] = field(default_factory=dict)  # by offset
    end: int = 0
    state: Context = field(default_factory=dict)  # for the bytes from `end` on
    full: bool = False  # there was no room for more lines
    wake_after_s: float | None = None

    @cached_property
    def joined(self) -> str:
        """The texts, each after a newline, for searching all of them in one pass."""
        return "\n".join(["", *self.texts])

    @cached_property
    def ascii(self) -> bytes:
        return as_ascii(self.joined)

    def keep(self, kept: Sequence[bool]) -> None:
        """Removes the other lines, and takes note of any change to the texts."""
        self.texts, self.offsets = (
            list(compress(self.texts, kept)),
            list(compress(self.offsets, kept)),
        )
        del self.joined, self.ascii

    def containing(self, hints: Sequence[str]) -> set[int]:
        """The indexes of the lines that hold any of the hints."""
        found = sorted(positions(self.ascii, hints))
        return set(self.indexes(found) if found else ())

    def indexes(self, positions: Iterable[int]) -> Iterator[int]:
        """The line at each of some ascending positions in `joined`."""
        texts, offsets, size = self.texts, self.offsets, len(self.joined)
        # No text is longer than its bytes. If none is shorter, offsets spare counting newlines.
        if texts and not self.parts and offsets[-1] - offsets[0] == size - len(texts[-1]) - 1:
            yield from (bisect_right(offsets, offsets[0] + at) - 1 for at in positions)
            return
        index, counted = -1, 0
        for position in positions:
            index += stringzilla.count(self.ascii, "\n", counted, position + 1)
            counted = position + 1
            yield index


def without_colours(text: str) -> str:
    return _CONTROL_SEQUENCE.sub("", text) if "\x1b" in text else text


def split_lines(data: bytes, offset: int, state: Context, timing: Timing) -> Lines:
    if stringzilla.contains(data, _UP_AND_DOWN):
        data = data.replace(_UP_AND_DOWN, b"\r" * len(_UP_AND_DOWN))
    lines = (None if state else _ordinary_lines(data, offset)) or Lines(end=offset)
    if lines.end < offset + len(data) or state:
        _Scanner(data, offset, state, timing, lines).scan()
    return lines


def _ordinary_lines(data: bytes, offset: int) -> Lines | None:
    """The whole lines at one stroke, unless one of them needs the scanner."""
    end = data.rfind(b"\n") + 1
    returns = data.find(b"\r", 0, end) >= 0
    if data.find(b"\0", 0, end) >= 0 or _may_hold_long_line(data, end):
        return None
    if returns and data.count(b"\r", 0, end) != data.count(b"\r\n", 0, end):
        return None
    text = data.decode(errors="replace")
    texts = _clean(text.replace("\r\n", "\n") if returns else text).split("\n", CHUNK_RECORDS)
    del texts[-1]
    sizes = map(len, islice(io.BytesIO(data), len(texts)))
    offsets = list(accumulate(sizes, initial=offset))
    return Lines(texts, offsets, end=offsets.pop())


def _may_hold_long_line(data: bytes, end: int) -> bool:
    step = MAX_RECORD_BYTES // 2
    return any(data.find(b"\n", start, start + step) < 0 for start in range(0, end, step))


def _clean(text: str) -> str:
    return without_colours(text).replace("\ufeff", "")


def _clean_segment(raw: bytes) -> str:
    return _clean(raw.decode(errors="replace")).replace("\0", "")


def _whole_characters(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(data[-3:])
    return data[: len(data) - len(decoder.getstate()[0])]


def _redraws(old: str, new: str) -> bool:
    """Text before a carriage return is dropped only for a later state of the same thing."""
    if _PROGRESS.search(old) and _PROGRESS.search(new):
        return True
    return _first_word(old) == _first_word(new) and not _LOG_LINE.match(old)


def _first_word(text: str) -> str:
    return word[0] if (word := _WORD.search(text)) else ""


class _Scanner:
    """Takes what is not ordinary one segment at a time: long lines, redraws, NULs, half lines."""

    def __init__(
        self, data: bytes, offset: int, state: Context, timing: Timing, lines: Lines
    ) -> None:
        self._data = data
        self._offset = offset
        self._timing = timing
        self._lines = lines
        self._position = lines.end - offset
        self._parts_sent: int = state.get("parts_sent", 0)
        self._half_sent: bool = state.get("half_sent", False)
        self._bar: list[float] | None = state.get("bar")  # since when it waits, and how long
        self._drawn: tuple[int, str] | None = None  # what the next segment may overwrite

    def scan(self) -> None:
        lines = self._lines
        while self._position < len(self._data) and not lines.full:
            if len(lines.texts) >= CHUNK_RECORDS:
                lines.full = True
            elif not self._take_segment():
                break
            if self._drawn and self._position - self._drawn[0] > 2 * MAX_RECORD_BYTES:
                self._keep_drawn()
        if not lines.full and (self._drawn or self._position < len(self._data)):
            self._take_unfinished()
        lines.end = self._offset + (self._drawn[0] if self._drawn else self._position)
        state = {"parts_sent": self._parts_sent, "half_sent": self._half_sent, "bar": self._bar}
        lines.state = {key: value for key, value in state.items() if value}

    def _take_segment(self) -> bool:
        start = self._position
        if nuls := _NULS.match(self._data, start):
            self._position = nuls.end()
            return True
        match = _SEGMENT.match(self._data, start)
        assert match
        raw, ending = match.groups()
        if ending:
            self._position = match.end()
            self._add(start, raw, ends_line=ending != b"\r")
        elif self._data[match.end() : match.end() + 1] in (b"", b"\r"):
            return False
        else:
            raw = _whole_characters(raw)
            self._position += len(raw)
            self._keep_drawn()
            self._add_part(start, _clean_segment(raw), continued=True)
        return True

    def _add(self, start: int, raw: bytes, *, ends_line: bool) -> None:
        text = _clean_segment(raw)
        if self._parts_sent:
            self._add_part(start, text, continued=False)
            self._half_sent = not ends_line
        elif text.strip():
            if self._drawn and not _redraws(self._drawn[1], text):
                self._keep_drawn()
            self._drawn = (start, text)
        elif ends_line and not self._drawn and not self._half_sent:
            self._drawn = (start, text)
        if ends_line:
            self._keep_drawn()
            self._half_sent, self._bar = False, None
        else:
            self._note_bar()

    def _add_part(self, start: int, text: str, *, continued: bool) -> None:
        self._lines.parts[self._offset + start] = Part(self._parts_sent + 1, continued)
        self._parts_sent = self._parts_sent + 1 if continued else 0
        self._drawn = (start, text)
        self._keep_drawn()

    def _keep_drawn(self) -> None:
        if self._drawn:
            self._lines.offsets.append(self._offset + self._drawn[0])
            self._lines.texts.append(self._drawn[1])
            self._drawn = None

    def _note_bar(self) -> None:
        self._bar = self._bar or [self._timing.now_ns / 1e9, HALF_LINE_SILENCE_S]

    def _take_unfinished(self) -> None:
        """Deals with the bytes after the last line end, once they have waited long enough."""
        timing, tail = self._timing, self._data[self._position :]
        if tail.endswith(b"\r"):
            self._note_bar()
        if not timing.final and (wait_s := self._wait_s()) > 0:
            self._lines.wake_after_s = wait_s
            return
        bar = self._bar
        if self._drawn and timing.silent_s < _WRITE_PAUSE_S and not timing.final:
            self._keep_drawn()  # the state after it may be half written
            self._lines.wake_after_s = HALF_LINE_SILENCE_S
        else:
            tail = tail if timing.final else _whole_characters(tail)
            if not (tail or self._drawn):
                return
            self._add(self._position, tail.removesuffix(b"\r"), ends_line=True)
            self._position += len(tail)
        self._half_sent = True
        self._bar = bar and [timing.now_ns / 1e9, min(2 * bar[1], PROGRESS_LONGEST_S)]

    def _wait_s(self) -> float:
        timing = self._timing
        first = self._drawn[0] if self._drawn else self._position
        held_s = 0 if first else timing.held_s
        if not self._bar:
            return min(HALF_LINE_SILENCE_S - timing.silent_s, HALF_LINE_LONGEST_S - held_s)
        since_s, wait_s = self._bar
        wait_s -= max(timing.now_ns / 1e9 - since_s, held_s)
        return wait_s if self._drawn else max(wait_s, _WRITE_PAUSE_S - timing.silent_s)
