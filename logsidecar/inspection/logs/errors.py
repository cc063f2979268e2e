"""Each distinct crash or error once, with how often, when and whom it hit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logsidecar.inspection.logs.entries import Entry
from logsidecar.records.lines import without_colours
from logsidecar.records.text import label

MAX_DISTINCT = 1000
_MAX_HEADLINE_CHARS = 300
_MAX_WRITERS = 10_000
_TOO_MANY = f"(others, past the first {MAX_DISTINCT:,} distinct errors)"

_CRASH = re.compile(
    r"Traceback \(most recent call last\)|Fatal Python error: |\*\*\* SIG[A-Z]+ received"
    r"|Check failed: |terminate called |^panic: |^Exception in thread ",
    re.MULTILINE,
)
_SIGNALS = {
    "SIGSEGV": "Segmentation fault",
    "SIGABRT": "Aborted",
    "SIGBUS": "Bus error",
    "SIGFPE": "Floating point exception",
    "SIGILL": "Illegal instruction",
}
_SIGNAL = re.compile(
    rf"\*\*\* (SIG[A-Z]+) received|Fatal Python error: ({'|'.join(_SIGNALS.values())})"
)
_FRAME = re.compile(r'^[ |]+File "([^"\n]*)", line (\d+),? in (\S+)', re.MULTILINE)
_EXCEPTION = re.compile(r"^(?: +\| )?([A-Za-z_][\w.<>()]*(?::.*)?)$", re.MULTILINE)
_NATIVE_FRAME = re.compile(r"(?:PC: )?@ +0x")
# What a logger puts before the message: Ray's Python, Ray's C++ and its events, then any other.
_PREFIX = re.compile(
    r".{0,200}?(?: -- |\.(?:cc|h):\d+(?:: | \(PID: .{0,80}?\)\):))"
    r"|.{0,80}?\b(?:ERROR|FATAL|CRITICAL)\b[\]:| -]*"
)
_ID_FIELDS = re.compile(r" (?:job_id|worker_id|node_id|timestamp_ns)=.*")
_VARYING = re.compile(r"0x[0-9a-f]+|[0-9a-f-]{16,}|(?<![A-Za-z])[0-9a-f]*\d[0-9a-f.]*")


class _Symptom(NamedTuple):
    headline: str
    place: str = ""  # in the code
    is_death: bool = False  # a process has only one, however many records tell of it


@dataclass(slots=True)
class DistinctError:
    headline: str
    level: str
    first_ns: int
    last_ns: int
    file: str  # of the fullest record
    example: str
    place: str = ""
    names: dict[tuple[Any, ...], str] = field(default_factory=dict)  # by writer
    counts: dict[tuple[Any, ...], Counter[str]] = field(default_factory=dict)  # by writer, stream

    @property
    def count(self) -> int:
        """Ray writes one error to several of a worker's files, and to its driver's or Serve's."""
        sums: dict[Any, Counter[bool]] = defaultdict(Counter)
        for (origin, writer), by_stream in self.counts.items():
            sums[origin][isinstance(writer, int)] += max(by_stream.values())
        return sum(max(each.values()) for each in sums.values())

    @property
    def workers(self) -> list[str]:
        return list(dict.fromkeys(self.names.values()))


def distinct_errors(entries: Iterable[Entry]) -> list[DistinctError]:
    """Crashes first, and then in the order in which they began."""
    found: dict[str, DistinctError] = {}
    for entry in entries:
        level = entry.level
        if not (level in ("error", "fatal") or (level is None and _CRASH.search(entry.text))):
            continue
        if not (symptom := _symptom(without_colours(entry.text))):
            continue
        key = _VARYING.sub("#", symptom.headline[:_MAX_HEADLINE_CHARS])[: _MAX_HEADLINE_CHARS // 2]
        key += "" if symptom.is_death else _VARYING.sub("#", symptom.place)
        if key not in found and len(found) >= MAX_DISTINCT:
            key, symptom = "", _Symptom(_TOO_MANY)
        if key not in found:
            headline = symptom.headline[:_MAX_HEADLINE_CHARS]
            found[key] = DistinctError(headline, "error", entry.time_ns, entry.time_ns, "", "")
        _add(found[key], entry, symptom)
    return sorted(found.values(), key=lambda each: (each.level != "fatal", each.first_ns))


def _add(error: DistinctError, entry: Entry, symptom: _Symptom) -> None:
    error.first_ns = min(error.first_ns, entry.time_ns)
    error.last_ns = max(error.last_ns, entry.time_ns)
    if symptom.is_death or entry.level == "fatal":
        error.level = "fatal"
    if len(entry.text) > len(error.example) or (symptom.place and not error.place):
        error.file, error.example = entry.reader.name, entry.text
        error.place = symptom.place or error.place
    fields = {**entry.run.common, **entry.extra}
    name = fields["file"].removesuffix(".err").removesuffix(".out")
    writer: tuple[Any, Any] = (entry.reader.pod, fields.get("session")), fields.get("pid", name)
    if writer not in error.counts and len(error.counts) >= _MAX_WRITERS:
        writer = (None, None), 0
    elif writer not in error.names or "actor_name" in fields or "task_name" in fields:
        pod = entry.reader.pod.rpartition("/")[2]
        error.names[writer] = f"{pod} {label(fields)}".lstrip()
    counts = error.counts.setdefault(writer, Counter())
    stream = entry.reader.stream.id
    counts[stream] = 1 if symptom.is_death else counts[stream] + 1


def _symptom(text: str) -> _Symptom | None:
    """None for a line of a stack that has been logged as an error of its own."""
    frames = list(_FRAME.finditer(text))
    if signal := _SIGNAL.search(text):
        name = signal[1] or next(key for key, said in _SIGNALS.items() if said == signal[2])
        headline = f"{_SIGNALS.get(name, 'Killed by a signal')} ({name})"
        return _Symptom(headline, _place(frames), is_death=True)
    if frames and (exception := _EXCEPTION.search(text, frames[-1].end())):
        return _Symptom(exception[1], _place(frames[::-1]))
    line = text.strip().partition("\n")[0].partition("\\n*** StackTrace")[0]
    if (check := line.find("Check failed: ")) >= 0:
        return _Symptom(line[check:])
    prefix = _PREFIX.match(line)
    message = _ID_FIELDS.sub("", line[prefix.end() if prefix else 0 :]).strip() or line
    return None if _NATIVE_FRAME.match(message) else _Symptom(message)


def _place(frames: list[re.Match[str]]) -> str:
    """Given the innermost frame first, the nearest one in the user's own code."""
    own = [frame for frame in frames if "/lib/python" not in frame[1]]
    for frame in own or frames:
        return f"{frame[1].rpartition('/')[2]}:{frame[2]} in {frame[3]}"
    return ""
