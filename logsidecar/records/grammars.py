"""The ways in which lines make records: by traces, by stamps, or by a user's pattern."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from logsidecar.records.formats import deaths, heads, prefixes, traces
from logsidecar.records.formats.prefixes import prefix_of, without_count
from logsidecar.records.json_lines import all_begin_with_a_brace
from logsidecar.records.levels import RANKS, level_of
from logsidecar.records.lines import Lines
from logsidecar.records.patterns import UserPattern, built_in

STEPS: dict[str, traces.Steps] = {"end": ()}
STEPS |= {state: steps for trace in traces.TRACES for state, steps in trace.steps.items()}
OPENINGS = [opening for trace in traces.TRACES for opening in trace.openings]
_ANY_OPENING = "|".join(f"({each.pattern})" for each in OPENINGS)
_HINTS = [hint for trace in traces.TRACES for hint in trace.hints]
# The lookahead only rules out the commonest lines sooner.
_STARTS = re.compile(
    rf"(?m)\n(?!\[?20\d\d-|\{{){prefixes.RUN}"
    rf"(?:{'|'.join(trace.starts for trace in traces.TRACES if trace.starts)})"
)
_HEADINGS = re.compile(traces.HEADINGS)
_TROUBLE = re.compile(r"(?i)exception|error|fail|traceback|:\s*$")
_SOURCE_LINE = re.compile(r":\d++\]")
_ANY_DIGIT = str.maketrans("123456789", "0" * 9)
# Ray's C++ and Python, Serve, JSON, and the glog of gRPC.
_STAMPED = r'\[?(?:[A-Z]{4,8} )?\d{4}-\d\d-\d\d[ T]\d|\{"|[IWEF]\d{4} \d\d:'
_IS_STAMPED, _UNSTAMPED_LINE = re.compile(_STAMPED), re.compile(rf"\n(?!{_STAMPED})")
_ANY_TRACEBACK, _MAX_HEAD_CHARS = re.compile(traces.TRACEBACK), 300
_TRACEBACK = re.compile(rf"[ +]*(?:Exception Group )?{traces.TRACEBACK}")


class State(NamedTuple):
    name: str
    prefix: str  # that every line of this trace starts with
    level: str | None
    head: str = ""  # that its lines have had so far, but for the digits

    @property
    def unsure(self) -> bool:
        return self.name.endswith("?")

    @property
    def complete(self) -> bool:
        """What follows is more likely something else than more of this trace."""
        return self.name.endswith(".") or self.name in _COMPLETE


# Cursors hold these names.
_COMPLETE = ("python exception", "python message?", "python blank?", "warning?", "what?", "end")


@cache
def _compiled(state: str) -> list[tuple[Callable[[str], object], str]]:
    return [(built_in(pattern).match, following) for pattern, following in STEPS[state]]


def _opening_of(line: str, prefix: str) -> traces.Opening | None:
    match = built_in(_ANY_OPENING).match(without_count(line[len(prefix) :]) if prefix else line)
    return OPENINGS[match.lastindex - 1] if match and match.lastindex else None


def _head_text(line: str, prefix: str) -> str:
    head = heads.head_of(line, len(prefix))
    return line[len(prefix) : head.end] if head else ""


def _shared_head(head: str, line: str) -> str:
    """As much of a trace's head as the line has too, but for the digits."""
    prefix = prefix_of(head)
    for each in (head, prefix + _head_text(head, prefix)):
        if line[: len(each)].translate(_ANY_DIGIT).rstrip() == each.translate(_ANY_DIGIT).rstrip():
            return each
    return ""


class Traces:
    """The grammar of MULTILINE=auto. `custom` is PARSE's pattern, for the levels of log lines."""

    def __init__(self, custom: UserPattern | None) -> None:
        self._custom = custom

    def candidates(self, lines: Lines) -> list[int]:
        picked = [len(lines.texts) - 1]
        if not all_begin_with_a_brace(lines.joined, len(lines.texts)):  # no trace opens so
            picked += lines.indexes(match.start() for match in _STARTS.finditer(lines.joined))
            picked += lines.containing(_HINTS)
        found: set[int] = set()
        for index in picked:
            found.update(range(max(index - 2, 0), index + 1))
        return sorted(found)

    def open(self, line: str) -> State | None:
        prefix = prefix_of(line)
        if not (opening := _opening_of(line, prefix)):
            return None
        head, own = _head_text(line, prefix), prefixes.of_writer(prefix)
        if head and (header := _ANY_TRACEBACK.search(line, len(prefix + head))):
            head = line[len(prefix) : header.start()][:_MAX_HEAD_CHARS]  # a logger's name, perhaps
        shared = prefixes.on_later_lines(own) if head else own
        return State(opening.state, shared, opening.level, own[len(shared) :] + head)

    def continues(self, state: State) -> bool:
        """False for a state that was saved under another setting."""
        return state.name in STEPS

    def step(self, state: State, line: str) -> State | None:
        if state.prefix:
            if not line.startswith(state.prefix.rstrip()):
                return None
            line = without_count(line[len(state.prefix) :])
        is_same_call = False
        if state.head:
            state = state._replace(head=(head := _shared_head(state.head, line)))
            is_same_call = line.startswith(head.rstrip()) and bool(_SOURCE_LINE.search(head))
            line = line[len(head) :]
        for matches, name in _compiled(state.name):
            if matches(line):
                if is_same_call and name in ("python message?", "python blank?"):
                    return state._replace(name="python exception")
                if name == state.name:
                    return state
                return state._replace(name=name) if name else None
        return None

    def announces(self, line: str, opening: str | None) -> bool:
        """Whether the line belongs to a trace that begins with `opening`, or might to any."""
        prefix = prefix_of(line)
        if opening is not None:
            own, writers = prefix_of(opening), prefixes.of_writer(prefix)
            kind, like = _opening_of(opening, own), (writers, prefixes.on_later_lines(writers))
            if own.rstrip() not in map(str.rstrip, like) or (kind and not kind.joins):
                return False
            if self._level(opening, own)[0]:
                # One call of a logger, which puts the same head on each line of a message.
                head = _head_text(opening, prefix)
                is_header = bool(head and _TRACEBACK.match(opening, len(prefix + head)))
                return (
                    is_header
                    and line.startswith(head, len(prefix))
                    and self._is_about_trouble(line, prefix)
                )
        return self._is_about_trouble(line, prefix) or bool(_HEADINGS.match(line, len(prefix)))

    def _is_about_trouble(self, line: str, prefix: str) -> bool:
        is_log_line, level = self._level(line, prefix)
        is_bad = level is None or RANKS[level] >= RANKS["warning"]
        return is_log_line and (is_bad or bool(_TROUBLE.search(line)))

    def _level(self, line: str, prefix: str) -> tuple[bool, str | None]:
        """Whether it is a log line, and its level."""
        if self._custom and (match := self._custom.find(line)):
            return True, level_of(match.groupdict().get("level"))
        head = heads.head_of(line, len(prefix))
        return bool(head), head and head.level


class Stamps(Traces):
    """For a file in which every record has a stamp. A crash is still a record of its own."""

    def candidates(self, lines: Lines) -> list[int]:
        found = set(super().candidates(lines))
        for index in lines.indexes(each.start() for each in _UNSTAMPED_LINE.finditer(lines.joined)):
            found.update((max(index - 1, 0), index))
        return sorted(found)

    def open(self, line: str) -> State | None:
        if crash := self._crash(line):
            return crash
        # Ray's C++ only quotes the tracebacks of others.
        name = "quoting" if line.startswith("[") else "stamped"
        if not _IS_STAMPED.match(line):
            return self._more("stamped", None, line)
        return self._more(name, None, line)._replace(name=f"{name}?")

    def continues(self, state: State) -> bool:
        return state.name.startswith(("stamped", "quoting")) or super().continues(state)

    def step(self, state: State, line: str) -> State | None:
        if state.name in STEPS:
            return super().step(state, line)
        if _IS_STAMPED.match(line) or self._crash(line) or self._is_a_complaint(state, line):
            return None
        return self._more(state.name.removesuffix("?"), state.level, line)

    def announces(self, line: str, opening: str | None) -> bool:
        return (
            opening is not None and bool(self._crash(opening)) and super().announces(line, opening)
        )

    def _more(self, name: str, level: str | None, line: str) -> State:
        has_traceback = name == "stamped" and line[:1] != "{" and _ANY_TRACEBACK.search(line)
        return State(name, "", "error" if has_traceback else level)

    def _is_a_complaint(self, state: State, line: str) -> bool:
        """It would lose its level in the record before it, as pip's would in a runtime env's."""
        if notice := deaths.notice_in(line, has_prefix=False):
            return notice.level == "fatal"
        is_quiet = state.name.startswith("stamped") and not state.level
        return is_quiet and RANKS[self._level(line, "")[1]] >= RANKS["error"]

    def _crash(self, line: str) -> State | None:
        opening = _opening_of(line, "")
        return super().open(line) if opening and opening.level == "fatal" else None


class FirstLines:
    """The grammar of MULTILINE with a regular expression, which finds each record's first line."""

    _RECORD = State("record", "", None)

    def __init__(self, pattern: UserPattern) -> None:
        self._search = pattern.find

    def candidates(self, lines: Lines) -> list[int]:
        return [index for index, text in enumerate(lines.texts) if self._search(text)]

    def open(self, line: str) -> State | None:
        return self._RECORD

    def continues(self, state: State) -> bool:
        return state == self._RECORD

    def step(self, state: State, line: str) -> State | None:
        return None if self._search(line) else state

    def announces(self, line: str, opening: str | None) -> bool:
        return False
