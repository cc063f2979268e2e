"""Finds the runs of lines that make one record, and holds back a run that may still grow."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from logsidecar.records.grammars import FirstLines, State, Traces
from logsidecar.records.lines import Lines
from logsidecar.records.model import CHUNK_RECORDS, MAX_RECORD_BYTES, Context, Part, Timing

ANNOUNCEMENT_WAIT_S = 0.1
GROUP_SILENCE_S = 1.0
# A file is never silent while a progress bar redraws under the group.
GROUP_LONGEST_S = 10.0
MAX_GROUP_LINES = CHUNK_RECORDS // 2
_MAX_UNSURE_LINES = 20


class Group(NamedTuple):
    start: int
    stop: int
    level: str | None
    part: Part | None


@dataclass
class Grouped:
    count: int  # of the lines that are settled
    groups: list[Group] = field(default_factory=list)
    state: Context = field(default_factory=dict)  # for the lines from `count` on
    wake_after_s: float | None = None


@dataclass
class Grouper:
    """Groups the lines of one chunk. `offset` is where the chunk starts."""

    _grammar: Traces | FirstLines
    _lines: Lines
    _offset: int
    _timing: Timing

    def __post_init__(self) -> None:
        self._result = Grouped(len(self._lines.texts))
        self._free = 0  # the first line that is in no group

    def group(self, carried: Context) -> Grouped:
        texts, result = self._lines.texts, self._result
        if not texts:
            return Grouped(0, state=carried)
        if carried:
            self._resume(carried)
        for index in self._grammar.candidates(self._lines):
            if index >= self._free and self._whole(index):
                self._open(index)
        last = len(texts) - 1
        is_fresh = self._timing.silent_s < ANNOUNCEMENT_WAIT_S
        if is_fresh and last >= self._free and self._announces(last, None):
            self._hold(last, ANNOUNCEMENT_WAIT_S, ANNOUNCEMENT_WAIT_S)
        return result

    def _resume(self, carried: Context) -> None:
        """Goes on with a group whose beginning was sent, because of its size or of a silence."""
        state = State(*carried["state"])
        if self._grammar.continues(state):
            self._follow(0, [], state, carried["parts_sent"])

    def _open(self, index: int) -> None:
        line = self._lines.texts[index]
        if state := self._grammar.open(line):
            if index > self._free and self._announces(index - 1, line):
                self._follow(index - 1, [state, state], None, 0)
            else:
                self._follow(index, [state], None, 0)

    def _follow(
        self, start: int, states: list[State], before: State | None, parts_sent: int
    ) -> None:
        """Settles the group at `start`, given the state after each of its first lines."""
        last, is_open = self._walk(start, states, before)
        cuts = self._cuts(start, len(states))
        for first, stop in pairwise(cuts[:-1]):
            parts_sent += 1
            self._add(first, stop, last.level, Part(parts_sent, True))
            before = states[stop - start - 1]
        first, stop = cuts[-2:]
        longest_s = GROUP_SILENCE_S if last.complete and last.unsure else GROUP_LONGEST_S
        silence_s = GROUP_SILENCE_S if states or before else ANNOUNCEMENT_WAIT_S
        if is_open and self._hold(first, silence_s, longest_s):
            if before:
                self._result.state = {"state": list(before), "parts_sent": parts_sent}
        elif states:
            self._add(first, stop, last.level, Part(parts_sent + 1, False) if parts_sent else None)
            if is_open and not (last.complete or last.unsure):
                self._result.state = {"state": list(last), "parts_sent": 0}

    def _walk(self, start: int, states: list[State], before: State | None) -> tuple[State, bool]:
        """Leaves in `states` one for each sure line. Tells if a line to come could add more."""
        texts, step, parts = self._lines.texts, self._grammar.step, self._lines.parts
        state = states[-1] if states else before
        assert state
        sure = 0 if state.unsure else len(states)
        is_open = False
        for index in range(start + len(states), len(texts)):
            following = step(state, texts[index])
            if not following or (parts and not self._whole(index)):
                break
            state = following
            states.append(state)
            if not state.unsure:
                sure = len(states)
            elif len(states) - sure > _MAX_UNSURE_LINES:
                break
        else:
            is_open = state.name != "end"
        del states[sure:]
        return state, is_open

    def _cuts(self, start: int, count: int) -> list[int]:
        """Where the parts of a group begin, and where the last one stops."""
        cuts, size = [start], 0
        for index, text in enumerate(self._lines.texts[start : start + count], start):
            line_size = (len(text) if text.isascii() else len(text.encode())) + 1
            size += line_size
            if index > start and (size > MAX_RECORD_BYTES or index - cuts[-1] >= MAX_GROUP_LINES):
                cuts.append(index)
                size = line_size
        return [*cuts, start + count]

    def _add(self, start: int, stop: int, level: str | None, part: Part | None) -> None:
        self._free = stop
        if level or part or stop - start > 1:
            self._result.groups.append(Group(start, stop, level, part))

    def _hold(self, index: int, silence_s: float, longest_s: float) -> bool:
        """Leaves the lines from `index` on for later, unless they have waited long enough."""
        timing = self._timing
        held_s = timing.held_s if self._lines.offsets[index] == self._offset else 0
        wait_s = min(silence_s - timing.silent_s, longest_s - held_s)
        if timing.final or wait_s <= 0:
            return False
        self._result.count, self._result.wake_after_s = index, wait_s
        self._free = len(self._lines.texts)
        return True

    def _announces(self, index: int, opening: str | None) -> bool:
        return self._whole(index) and self._grammar.announces(self._lines.texts[index], opening)

    def _whole(self, index: int) -> bool:
        return self._lines.offsets[index] not in self._lines.parts
