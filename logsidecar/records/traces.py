"""What stack traces look like: the lines that open one, and which line may follow which."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from logsidecar.records.lines import Lines
from logsidecar.records.patterns import UserPattern

# Ray's driver and torchrun put the writer's name before every line.
WRITER_PREFIX = r"\([^\n]{1,120}? pid=\d{1,10}(?:, ip=[^)\n]{1,45})?\) |\[rank\d{1,6}\]: ?"

FATAL_PYTHON, FAILED_CHECK = "Fatal Python error: ", "Check failed: "
_BLANK = r"\s*$"
_INDENTED = r"[ \t]+\S"
_TRACEBACK = r"Traceback \(most recent call last\)"
_HEADER = rf"(?!\{{).*{_TRACEBACK}:\s*$"
_GROUP_HEADER = rf" *\+ Exception Group {_TRACEBACK}:"
_RAY_TASK = r"(?!\{)(?=.*ray::).*\(\) \(pid=\d"
_FRAME = r'  File "'
_EXCEPTION = r"[A-Za-z_][\w.<>]*+(?:\([\w.]+\))?: |(?:[\w<>]+\.)*+[A-Z]\w*:?$"
_CAUSE = r"The above exception was the direct cause|During handling of the above exception"
_STAMPED = r".{0,12}\d{4}-\d\d-\d\d[ T]\d\d:"
# Where an exception's message ends is known only once a chained exception follows it.
_MESSAGE = rf"(?!{_STAMPED}|\{{|{_HEADER}|{_FRAME}|Fatal Python|\*\*\* )"
_THREAD = r"(?:Stack|(?:Current t|T)hread 0x\w+(?: \[.*\])?) \(most recent call first\):"
_RAY_LOG = r"(?:\[\d{4}-[^\]]{1,60}\] (?:\(\w+\) )?[\w.]+:\d+: )?"
_HOST = r"\[[\w.-]+ *:\d[\d: ]*\] "
_JAVA_FRAME = r"[ \t]+at (?:[^\s(]++ ?\(|(?:new|async) |\S+:\d+$)"
_GOROUTINE = r"goroutine \d+ [^\[]*\[.*\]:$|runtime stack:$"
_GO_CALL = r"[^\s(]++(?:\(.*)?\)$|created by |\.\.\..*elided"

# Finds a crash anywhere in a record that has no level, as when MULTILINE is off.
CRASH = re.compile(
    rf"(?m){_TRACEBACK}|{FATAL_PYTHON}|\*\*\* SIG[A-Z]+ received|{FAILED_CHECK}"
    r"|terminate called |^panic: |^Exception in thread "
)
# (first line, state, level). The first to match wins.
_OPENINGS = (
    (_GROUP_HEADER, "exception group", "error"),
    (_HEADER, "python", "error"),
    (_RAY_TASK, "ray task?", "error"),
    (r'  File ".*", line \d+(?:, in .*)?$', "python", "error"),
    (r"Stack \(most recent call last\):", "python stack", None),
    (FATAL_PYTHON, "faulthandler", "fatal"),
    (r"Timeout \(\d+:[\d:.]+\)!$", "faulthandler", "error"),
    (_THREAD, "faulthandler thread", "error"),
    (r"\*\*\* StackTrace Information \*\*\*", "check", "fatal"),
    (rf"{_RAY_LOG}\*\*\* SIG[A-Z]+ .*received", "signal", "fatal"),
    (rf"(?:{_HOST})?Caught signal \d", "ucx", "fatal"),
    (r"==== backtrace", "ucx frames", "fatal"),
    (rf"{_HOST}\*\*\* Process received signal", "mpi", "fatal"),
    (r"panic: |fatal error: ", "go?", "fatal"),
    (_GOROUTINE, "go", "error"),
    (_JAVA_FRAME, "java", "error"),
    (r"(?!\{)(?=.*(?:Exception|Error|Throwable)\b)", "exception?", "error"),
)
# Between them these find every opening but "exception?", which lies at most two lines earlier.
_HINTS = ("(most recent call ", "() (pid=")
_STARTS = (
    r'  File "|[ \t]++at |Fatal Python|Timeout \(|Caught signal|==== backtrace|panic: '
    r"|fatal error: |goroutine \d|runtime stack|\[[\w.-]++ *+:\d|The above exc|During handling"
)

_AFTER_EXCEPTION = ((_CAUSE, "python cause"), (_MESSAGE, "python message?"))
_IN_DUMP = (
    (_BLANK, "faulthandler gap?"),
    (r"Extension modules: ", "end"),
    (r"Python runtime state: ", "faulthandler"),
    (
        r'  (?:File ".*", line \S+ in |<|Garbage-collecting|Binary file|\.\.\.)',
        "faulthandler thread",
    ),
)
# For each state, (next line, next state). A line that leads to a state with `?` belongs to the
# trace only if a later line leads on to a state without.
_STEPS: dict[str, tuple[tuple[str, str], ...]] = {
    "python": (
        (_INDENTED, "python"),
        (_HEADER, ""),
        (_RAY_TASK, "python"),
        (_STAMPED, ""),
        (_EXCEPTION, "python exception"),
        (r" +$", "python"),
    ),
    "python exception": ((r"\t(?!at )", "python exception"), *_AFTER_EXCEPTION),
    "python message?": _AFTER_EXCEPTION,
    "python cause": (
        (_BLANK, "python cause"),
        (_GROUP_HEADER, "exception group"),
        (rf"{_HEADER}|{_RAY_TASK}|{_FRAME}", "python"),
        (_EXCEPTION, "python exception"),
    ),
    "python stack": ((r"  +\S", "python stack"),),
    "ray task?": ((rf"{_FRAME}|  At least one of|    \S", "python"),),
    "exception group": (
        (_GROUP_HEADER, ""),
        (r" +[|+]", "exception group"),
        (_BLANK, "python message?"),
    ),
    "faulthandler": ((_THREAD, "faulthandler thread"), *_IN_DUMP),
    "faulthandler thread": _IN_DUMP,
    "faulthandler gap?": (
        (rf"{_THREAD}|Current thread's C stack", "faulthandler thread"),
        *_IN_DUMP,
    ),
    "check": (
        (_STAMPED, ""),
        (r".*\[0x[0-9a-f]+\]|\s+@ +0x|    \S.*\(\)$", "check"),
        (_BLANK, "end"),
    ),
    "signal": ((rf"{_RAY_LOG}(?:PC: | +)@ ", "signal"),),
    "ucx": ((r"==== backtrace", "ucx frames"), (_BLANK, "ucx gap?")),
    "ucx gap?": ((r"==== backtrace", "ucx frames"),),
    "ucx frames": ((r" *\d+ +(?:0x|/|\S+\()", "ucx frames"), (r"={10,}$", "end")),
    "mpi": (
        (rf"{_HOST}\*\*\* End of error message", "end"),
        (rf"{_HOST}(?:Signal|Failing at|Associated errno|\[ *\d+\])|\S+\[0x[0-9a-f]+\]$", "mpi"),
    ),
    "go?": ((_GOROUTINE, "go"), (r"\s*$|\[signal |\t", "go?")),
    "go": ((_GO_CALL, "go call?"), (r"\t", "go"), (_BLANK, "go gap?"), (r"exit status \d", "end")),
    "go call?": ((r"\t", "go"), (_GO_CALL, "go call?")),
    "go gap?": ((_GOROUTINE, "go"),),
    "exception?": ((_JAVA_FRAME, "java"), (_BLANK, "exception gap?")),
    "exception gap?": ((_CAUSE, "python cause"),),
    "java": ((rf"{_JAVA_FRAME}|\s*(?:Caused by: |Suppressed: |\.\.\. \d+ )", "java"),),
    "end": (),
}
_HEADINGS = re.compile(r"Exception in thread .*:$|Exception ignored |Process [\w:-]+:$")


class State(NamedTuple):
    name: str
    prefix: str  # that every line of this trace starts with
    level: str | None

    @property
    def unsure(self) -> bool:
        return self.name.endswith("?")

    @property
    def complete(self) -> bool:
        """What follows is more likely something else than more of this trace."""
        return self.name in ("python exception", "python message?", "end")


@cache
def _compiled(state: str) -> list[tuple[Callable[[str], object], str]]:
    return [(re.compile(pattern).match, following) for pattern, following in _STEPS[state]]


class Traces:
    """The grammar of MULTILINE=auto."""

    def __init__(self, announces: Callable[[str], bool | None]) -> None:
        """`announces` gives None for a line that is no log line at all."""
        self._announces = announces
        self._prefix = re.compile(f"(?:{WRITER_PREFIX})?")
        # The lookahead only rules out the commonest lines sooner.
        self._starts = re.compile(rf"\n(?![\d{{]|\[20\d\d-)(?:{WRITER_PREFIX}|)(?:{_STARTS})")
        self._opening = re.compile("|".join(f"({pattern})" for pattern, _, _ in _OPENINGS))

    def candidates(self, lines: Lines) -> list[int]:
        # One character is found many times faster than a word.
        hints = (*_HINTS, "*** ") if "*" in lines.joined else _HINTS
        found = lines.containing(hints)
        for index in lines.indexes(match.start() for match in self._starts.finditer(lines.joined)):
            found.update(range(max(index - 2, 0), index + 1))
        return sorted({*found, len(lines.texts) - 1})

    def open(self, line: str) -> State | None:
        prefix = self._prefix_of(line)
        match = self._opening.match(line, len(prefix))
        if not match or not match.lastindex:
            return None
        _, name, level = _OPENINGS[match.lastindex - 1]
        return State(name, prefix, level)

    def continues(self, state: State) -> bool:
        """False for a state that was saved under another setting."""
        return state.name in _STEPS

    def step(self, state: State, line: str) -> State | None:
        if state.prefix:
            if not line.startswith(state.prefix.rstrip()):
                return None
            line = line[len(state.prefix) :]
        for matches, name in _compiled(state.name):
            if matches(line):
                if name == state.name:
                    return state
                return State(name, state.prefix, state.level) if name else None
        return None

    def announces(self, line: str, opening: str | None) -> bool:
        """Whether the line belongs to a trace that begins with `opening`, or might to any."""
        prefix = self._prefix_of(line)
        if opening is not None and (
            prefix != self._prefix_of(opening) or self._announces(opening) is not None
        ):
            return False
        return bool(self._announces(line) or _HEADINGS.match(line, len(prefix)))

    def _prefix_of(self, line: str) -> str:
        match = self._prefix.match(line)
        return match[0] if match else ""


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
