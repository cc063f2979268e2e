"""What an error or a crash says, without what its launcher and its logger put around it."""

import re
from functools import cache
from typing import Literal, NamedTuple

from logsidecar.records.formats import causes, deaths, heads, prefixes, traces

_SIGNALS = {name: words for words, name in causes.CRASH_WORDS.items()}
ABORTED, NO_EXCEPTION = "Aborted (SIGABRT)", "A traceback without its exception"
_SIGNAL = re.compile(
    rf"\*\*\* (SIG[A-Z]+) (?:\S+ )?received|{traces.FATAL_PYTHON}({'|'.join(_SIGNALS.values())})"
)
# As Python, faulthandler and loguru write it, and as rich does.
_FRAME = re.compile(
    r'(?m)^(?:[ |>]++File "([^"\n]*)", line (\d+),?| *+[│|] (\S{1,300}):(\d+))'
    r"(?: in (\S+)|(?(1)$|(?!)))"  # a syntax error is in no function
)
_EXCEPTION = re.compile(r"(?m)^(?: +\| |)([A-Za-z_][\w.<>()]*+(?::.*)?)$")
_INDENTED_EXCEPTION = re.compile(r"(?m)^ ++([\w.]{0,200}(?:Error|Exception)(?::.*)?)$")
_NATIVE_FRAME = re.compile(r"(?m)^ *+(?:PC: )?@ ++0x\w++ ++(?:\(unknown\)|\d++|) *+(.*)")
_OTHER_PLACE = re.compile(
    r"panicked at (?:'.{0,300}', )?(\S{1,300}?:\d++)|\n\tat [^\s(]++\((\w++\.\w++:\d++)\)"
)
# What Ray adds to a message.
_SUFFIX = re.compile(rf" (?:job_id|worker_id|node_id|timestamp_ns)=.*|{prefixes.REPEATED}.*")
# What PyTorch puts before a message, and its lines that only follow another's.
_RANK = re.compile(
    r"(?>(?:\[(?:PG ID [^\]]{1,80})?Rank \d+\]:? ++"
    r"|Process group watchdog thread terminated with exception: )+)"
)
_PART_OF_A_TRACE = re.compile(rf'File "|[╭─ ]{{0,200}}+{traces.TRACEBACK}')
_AFTERMATH = (
    *("Some NCCL operations have failed", "To avoid data inconsistency, we are taking"),
    *("Exception (either an error or timeout) detected by watchdog", "Timeout at NCCL work"),
)
_BEFORE_EVERY_LINE = re.compile(rf"(?m)^(\S.{{0,200}}?){traces.TRACEBACK}:\n\1")
_PYDANTIC = re.compile(r"\n(?:(\S{1,200}+)\n|)  (\S.{0,300}?)(?: [\[(]type=|$)", re.MULTILINE)


class Symptom(NamedTuple):
    headline: str
    place: str = ""  # in the code
    # A process has one `signal`, however many records tell of it, and one follows an `abort`.
    # A `fragment` is a part of a trace, without its cause.
    kind: Literal["error", "signal", "abort", "fragment"] = "error"

    @property
    def is_death(self) -> bool:
        return self.kind in ("signal", "abort")


def symptom_of(text: str) -> Symptom | None:
    """None for a line that only follows an error, such as a frame that is logged by itself."""
    text = _bare(text)
    frames = list(_FRAME.finditer(text, max(text.find("\nCurrent thread 0x"), 0)))
    if signal := _SIGNAL.search(text):
        name = signal[1] or next(key for key, said in _SIGNALS.items() if said == signal[2])
        headline = f"{_SIGNALS.get(name, 'Killed by a signal')} ({name})"
        return Symptom(headline, _place(frames) or _native_place(text), "signal")
    place = _place(frames[::-1])
    exception = _exception_after(text, frames[-1].end()) if frames else None
    if exception and not exception.rstrip().endswith("ChildFailedError:"):
        return Symptom(_tidy(exception), place)
    for trace, cause in _causes():
        if said := list(cause.finditer(text)):
            headline = _tidy(said[-1].expand(trace.headline))
            other = "".join((_OTHER_PLACE.findall(text) or [""])[0]).rpartition("/")[2]
            return Symptom(headline, other, "abort" if trace.aborts else "error")
    line = _tidy(exception or text.strip().partition("\n")[0])
    if notice := deaths.notice_in(line, has_prefix=False):
        line = notice.headline or line
    if _NATIVE_FRAME.match(line) or line.startswith(_AFTERMATH):
        return None
    if not exception and _PART_OF_A_TRACE.match(line):
        return Symptom(NO_EXCEPTION, place, "fragment")
    return Symptom(line or "(no message)", place)


@cache
def _causes() -> list[tuple[traces.Trace, re.Pattern[str]]]:
    return [(each, re.compile(f"(?m){each.cause}")) for each in traces.TRACES if each.cause]


def _bare(text: str) -> str:
    """Without the prefixes and heads of its lines."""
    first = prefixes.prefix_of(text)
    prefix = prefixes.of_writer(first)
    lines = (prefix + text[len(first) :]).split("\n")
    text = "\n".join(_said(line.removeprefix(prefix)) for line in lines)
    if before := _BEFORE_EVERY_LINE.search(text):
        text = "\n".join(line.removeprefix(before[1]) for line in text.split("\n"))
    return text.strip("\n")


def _said(line: str) -> str:
    head = heads.head_of(line)
    return line[head.end :] if head else line


def _exception_after(text: str, position: int) -> str | None:
    match = _EXCEPTION.search(text, position) or _INDENTED_EXCEPTION.search(text, position)
    if match is None:
        return None
    line = match[1].rstrip()
    if line.endswith(":") and not line.endswith("ChildFailedError:"):
        line += " " + text[match.end() :].strip().partition("\n")[0]
    elif "validation error" in line and (first := _PYDANTIC.match(text, match.end())):
        line = ": ".join(filter(None, (line, *first.groups())))
    return line


def _tidy(line: str) -> str:
    return _RANK.sub("", _SUFFIX.sub("", line)).strip()


def _place(frames: list[re.Match[str]]) -> str:
    """Given the innermost frame first, the nearest one in the user's own code."""
    places = [(each[1] or each[3] or "", each[2] or each[4], each[5]) for each in frames]
    own = [each for each in places if "/lib/python" not in each[0]]
    for path, line, function in own or places:
        return f"{path.rpartition('/')[2]}:{line}" + (f" in {function}" if function else "")
    return ""


def _native_place(text: str) -> str:
    names = (name.strip() for name in _NATIVE_FRAME.findall(text))
    return next((name for name in names if name and not name.startswith("(unknown)")), "")
