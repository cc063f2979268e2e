"""Each distinct crash or error once, with how often, when and whom it hit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.terminal import shortened
from logsidecar.names import is_deaths_file
from logsidecar.records.formats import prefixes, traces
from logsidecar.records.lines import without_colours
from logsidecar.records.symptoms import ABORTED, NO_EXCEPTION, Symptom, symptom_of
from logsidecar.records.text import label

MAX_DISTINCT = 1000
_MAX_HEADLINE_CHARS = 300
_MAX_WRITERS = 10_000
_SHOWN_VALUES = 3  # of each number that varies, and of such numbers
_TOO_MANY = f"(others, past the first {MAX_DISTINCT:,} distinct errors)"

_CRASH = re.compile(traces.CRASH)
_VARYING = re.compile(r"0x[0-9a-f]+|[0-9a-f-]{16,}|(?<![A-Za-z])[0-9a-f]*\d[0-9a-f.]*")
_NUMBER = re.compile(r"\d{1,12}(?:\.\d{1,12})?")

# A pod and a session; a kind of file, unless by pid; and a pid or a file.
_Writer = tuple[Any, Any, Any]


@dataclass(slots=True)
class DistinctError:
    symptom: Symptom  # of the first record
    level: str
    first_ns: int
    last_ns: int
    file: str = ""  # of the fullest record
    example: str = ""
    place: str = ""
    names: dict[_Writer, str] = field(default_factory=dict)
    counts: dict[_Writer, Counter[str]] = field(default_factory=dict)  # by stream
    others: dict[tuple[int, str], list[str]] = field(default_factory=dict)  # values, by the first

    @property
    def headline(self) -> str:
        also = [f"{_listed(each)} for {first}" for (_, first), each in sorted(self.others.items())]
        text = shortened(self.symptom.headline, _MAX_HEADLINE_CHARS)
        return f"{text} (also {'; '.join(also)})" if also else text

    @property
    def count(self) -> int:
        """Ray writes one error to several of a worker's files, and to its driver's or Serve's."""
        sums: dict[Any, Counter[Any]] = defaultdict(Counter)
        for (origin, kind, _), by_stream in self.counts.items():
            sums[origin][kind] += max(by_stream.values())
        return sum(max(each.values()) for each in sums.values())

    @property
    def workers(self) -> list[str]:
        return list(dict.fromkeys(self.names.values()))

    def absorb(self, other: "DistinctError", *, is_the_same_event: bool = False) -> None:
        self.first_ns = min(self.first_ns, other.first_ns)
        self.last_ns = max(self.last_ns, other.last_ns)
        self.level = "fatal" if other.level == "fatal" else self.level
        if len(other.example) > len(self.example) or (other.place and not self.place):
            self.file, self.example = other.file, other.example
        self.place = max(self.place, other.place, key=_worth)
        for writer, by_stream in other.counts.items():
            if writer not in self.counts and len(self.counts) >= _MAX_WRITERS:
                writer = None, "pid", 0
            elif writer not in self.names or _is_better(other.names[writer], self.names[writer]):
                self.names[writer] = other.names[writer]
            counts = self.counts.setdefault(writer, Counter())
            if not (is_the_same_event and counts):
                counts.update(by_stream)
        if not is_the_same_event and other.symptom.headline != self.symptom.headline:
            self._note_values(other.symptom.headline)

    def _note_values(self, headline: str) -> None:
        pairs = zip(*map(_VARYING.findall, (self.symptom.headline, headline)), strict=False)
        for at, (first, value) in enumerate((a.rstrip("."), b.rstrip(".")) for a, b in pairs):
            has_room = (at, first) in self.others or len(self.others) < _SHOWN_VALUES
            if (
                value != first
                and has_room
                and _NUMBER.fullmatch(value)
                and _NUMBER.fullmatch(first)
            ):
                values = self.others.setdefault((at, first), [])
                if value not in values and len(values) <= _SHOWN_VALUES:
                    values.append(value)


def _is_pythons(place: str) -> bool:
    """A crash is told by its native frames first, and then by Python's, which say more."""
    return " in " in place


def _worth(place: str) -> tuple[bool, bool]:
    return _is_pythons(place), bool(place)


def _listed(values: list[str]) -> str:
    return ", ".join(values[:_SHOWN_VALUES]) + (", …" if len(values) > _SHOWN_VALUES else "")


def _is_better(name: str, known: str) -> bool:
    """An actor's or a task's name beats that of a kind of file."""
    return known.rpartition(" ")[0].endswith(("worker", "driver")) and name != known


def distinct_errors(entries: Iterable[Entry]) -> list[DistinctError]:
    """Crashes first, and then in the order in which they began."""
    found: dict[str, DistinctError] = {}
    # What may only be more news of an error that its writer has, or will have, in `found`.
    echoes: dict[tuple[_Writer, str, str], DistinctError] = {}
    for entry in entries:
        if error := _error_in(entry):
            (writer,), symptom = error.counts, error.symptom
            is_vague = symptom.headline == ABORTED or not _is_pythons(symptom.place)
            is_echo = symptom.kind == "fragment" or (symptom.kind == "signal" and is_vague)
            key = writer, symptom.headline, symptom.place
            if known := echoes.get(key) if is_echo else None:
                known.absorb(error, is_the_same_event=True)
            elif is_echo and len(echoes) < _MAX_WRITERS:
                echoes[key] = error
            else:
                _enter(found, error)
    # One that knows its place better explains one that knows less.
    ranked = sorted(echoes.items(), key=lambda item: _worth(item[1].place), reverse=True)
    for _, alike in groupby(ranked, key=lambda item: _worth(item[1].place)):
        origins = _origins(found.values())
        for (writer, headline, _), echo in alike:
            if not (origin := origins.get((writer, headline))):
                _enter(found, echo)
            elif echo.symptom.kind == "signal":
                origin.absorb(echo, is_the_same_event=True)
    return sorted(found.values(), key=lambda each: (each.level != "fatal", each.first_ns))


def _origins(errors: Iterable[DistinctError]) -> dict[tuple[_Writer, str], DistinctError]:
    """By a writer and the headline of an echo, the error that explains it."""
    origins = {}
    for error in errors:
        headline = ABORTED if error.symptom.kind == "abort" else error.symptom.headline
        for writer in error.counts:
            origins[writer, headline] = origins[writer, NO_EXCEPTION] = error
    return origins


def without_numbers(text: str) -> str:
    """The same for two that differ only in numbers and ids."""
    return _VARYING.sub("#", text)


def _enter(found: dict[str, DistinctError], error: DistinctError) -> None:
    key = shortened(without_numbers(error.symptom.headline), _MAX_HEADLINE_CHARS)
    key += without_numbers(error.place)
    if key not in found and len(found) >= MAX_DISTINCT:
        key, error.symptom, error.place = "", Symptom(_TOO_MANY), ""
    if key in found:
        found[key].absorb(error)
    else:
        found[key] = error


def _error_in(entry: Entry) -> DistinctError | None:
    if is_deaths_file(entry.reader.stream.file):  # its errors are in their own files too
        return None
    level = entry.level
    if not (level in ("error", "fatal") or (level is None and _CRASH.search(entry.text))):
        return None
    if not (symptom := symptom_of(without_colours(entry.text))):
        return None
    level = "fatal" if symptom.is_death or level == "fatal" else "error"
    writer, name = _writer_of(entry)
    times = entry.time_ns, entry.time_ns
    error = DistinctError(symptom, level, *times, entry.reader.name, entry.text, symptom.place)
    error.names[writer], error.counts[writer] = name, Counter([entry.reader.stream.id])
    return error


def _writer_of(entry: Entry) -> tuple[_Writer, str]:
    """A driver's log repeats its workers' lines, each under the worker's name and pid."""
    fields = {**entry.run.common, **entry.extra}
    prefix = prefixes.prefix_of(entry.text)
    if fields.get("component") == "job_driver" and (pid := prefixes.pid_in(prefix)):
        fields |= {"pid": pid, "name": prefix[1:].partition("pid=")[0].strip() or "worker"}
    file = fields["file"].removesuffix(".err").removesuffix(".out")
    pod = entry.reader.pod
    kind = "pid" if "pid" in fields else fields.get("component")
    writer = (pod, fields.get("session")), kind, fields.get("pid", file)
    return writer, f"{pod.rpartition('/')[2]} {label(fields)}".lstrip()
