"""Each distinct crash or error once, with how often, when and whom it hit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from logsidecar.inspection.logs.entries import Entry
from logsidecar.records.lines import without_colours
from logsidecar.records.symptoms import Symptom, symptom_of
from logsidecar.records.text import label
from logsidecar.records.traces import CRASH

MAX_DISTINCT = 1000
_MAX_HEADLINE_CHARS = 300
_MAX_WRITERS = 10_000
_TOO_MANY = f"(others, past the first {MAX_DISTINCT:,} distinct errors)"

_VARYING = re.compile(r"0x[0-9a-f]+|[0-9a-f-]{16,}|(?<![A-Za-z])[0-9a-f]*\d[0-9a-f.]*")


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
        if not (level in ("error", "fatal") or (level is None and CRASH.search(entry.text))):
            continue
        if not (symptom := symptom_of(without_colours(entry.text))):
            continue
        key = _VARYING.sub("#", symptom.headline[:_MAX_HEADLINE_CHARS])[: _MAX_HEADLINE_CHARS // 2]
        key += "" if symptom.is_death else _VARYING.sub("#", symptom.place)
        if key not in found and len(found) >= MAX_DISTINCT:
            key, symptom = "", Symptom(_TOO_MANY)
        if key not in found:
            headline = symptom.headline[:_MAX_HEADLINE_CHARS]
            found[key] = DistinctError(headline, "error", entry.time_ns, entry.time_ns, "", "")
        _add(found[key], entry, symptom)
    return sorted(found.values(), key=lambda each: (each.level != "fatal", each.first_ns))


def _add(error: DistinctError, entry: Entry, symptom: Symptom) -> None:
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
