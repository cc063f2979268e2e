"""What an error or a crash says, without what its logger put around it."""

import re
from typing import NamedTuple

from logsidecar.records.traces import FAILED_CHECK, FATAL_PYTHON

_SIGNALS = {
    "SIGSEGV": "Segmentation fault",
    "SIGABRT": "Aborted",
    "SIGBUS": "Bus error",
    "SIGFPE": "Floating point exception",
    "SIGILL": "Illegal instruction",
}
_SIGNAL = re.compile(rf"\*\*\* (SIG[A-Z]+) received|{FATAL_PYTHON}({'|'.join(_SIGNALS.values())})")
_FRAME = re.compile(r'^[ |]+File "([^"\n]*)", line (\d+),? in (\S+)', re.MULTILINE)
_EXCEPTION = re.compile(r"^(?: +\| )?([A-Za-z_][\w.<>()]*(?::.*)?)$", re.MULTILINE)
_NATIVE_FRAME = re.compile(r"(?:PC: )?@ +0x")
# What a logger puts before the message: Ray's Python, Ray's C++ and its events, then any other.
_PREFIX = re.compile(
    r".{0,200}?(?: -- |\.(?:cc|h):\d+(?:: | \(PID: .{0,80}?\)\):))"
    r"|.{0,80}?\b(?:ERROR|FATAL|CRITICAL)\b[\]:| -]*"
)
_ID_FIELDS = re.compile(r" (?:job_id|worker_id|node_id|timestamp_ns)=.*")


class Symptom(NamedTuple):
    headline: str
    place: str = ""  # in the code
    is_death: bool = False  # a process has only one, however many records tell of it


def symptom_of(text: str) -> Symptom | None:
    """None for a line of a stack that has been logged as an error of its own."""
    frames = list(_FRAME.finditer(text))
    if signal := _SIGNAL.search(text):
        name = signal[1] or next(key for key, said in _SIGNALS.items() if said == signal[2])
        headline = f"{_SIGNALS.get(name, 'Killed by a signal')} ({name})"
        return Symptom(headline, _place(frames), is_death=True)
    if frames and (exception := _EXCEPTION.search(text, frames[-1].end())):
        return Symptom(exception[1], _place(frames[::-1]))
    line = text.strip().partition("\n")[0].partition("\\n*** StackTrace")[0]
    if (check := line.find(FAILED_CHECK)) >= 0:
        return Symptom(line[check:])
    prefix = _PREFIX.match(line)
    message = _ID_FIELDS.sub("", line[prefix.end() if prefix else 0 :]).strip() or line
    return None if _NATIVE_FRAME.match(message) else Symptom(message)


def _place(frames: list[re.Match[str]]) -> str:
    """Given the innermost frame first, the nearest one in the user's own code."""
    own = [frame for frame in frames if "/lib/python" not in frame[1]]
    for frame in own or frames:
        return f"{frame[1].rpartition('/')[2]}:{frame[2]} in {frame[3]}"
    return ""
