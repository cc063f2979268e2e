"""What the user asks of `logs`, and whether a log or a record answers to it."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from logsidecar import ray
from logsidecar.globs import Globs
from logsidecar.inspection.logs.entries import Entry
from logsidecar.names import is_deaths_file
from logsidecar.records import dumps
from logsidecar.records.fields import stream_fields
from logsidecar.settings.values import LEVELS
from logsidecar.streams import Reader

# The fields that each option looks at.
FIELDS = {
    "job": ("job_id", "submission_id"),
    "pid": ("pid",),
    "actor": ("actor_name",),
    "task": ("task_name",),
    "component": ("component",),
    "session": ("session",),
    "pod": ("pod",),
}
_MARKED = {"job", "actor", "task"}  # can change within a worker's file
_BY_PART = ("actor", "task", "session", "pod")  # their names are long
_CONTROLLERS_COPY = re.compile(r"[A-Z]{4,8} \S{10} \S{12} controller \d{1,10} -- ")
_WILDCARD = re.compile(r"[*?\[]")


class Tie(NamedTuple):
    """A value that counts as asked for within one session: a job's other id, or a writer's pid."""

    session: str
    field: str
    value: object
    pod: str = ""


@dataclass(frozen=True)
class Query:
    patterns: Sequence[str] = ()
    exclude: Globs | None = None
    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by option
    since_ns: int | None = None
    until_ns: int | None = None
    level: str | None = None
    grep: re.Pattern[str] | None = None
    before: int = 0
    after: int = 0
    tail: int | None = None
    ties: frozenset[Tie] = frozenset()

    @property
    def picks_records(self) -> bool:
        """As opposed to whole files."""
        limits = self.since_ns, self.until_ns, self.level, self.grep, self.tail
        return bool(_MARKED & self.fields.keys()) or any(each is not None for each in limits)


class Filter:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._globs = Globs(each for each in query.patterns if _WILDCARD.search(each))
        self._parts = [each.lower().removeprefix("./") for each in query.patterns]
        self._paths = set(query.patterns)
        self._tests = {option: _test(option, values) for option, values in query.fields.items()}
        self._levels = set(LEVELS[LEVELS.index(query.level or "debug") :])

    def wants(self, reader: Reader) -> bool:
        """False only if its name rules out all of its records."""
        is_excluded = self._query.exclude and self._query.exclude.match(reader.name)
        if is_excluded or (self._parts and not (self._is_named(reader) or self._is_tied(reader))):
            return False
        known = stream_fields(reader.stream) if self._tests else {}
        open_ones = _MARKED if self._tests and ray.has_markers(reader.stream.first_path) else set()
        if is_deaths_file(reader.stream.file):
            open_ones = FIELDS.keys() - {"pod"}
        return all(
            self._passes(option, known.get, reader.pod)
            or (option in open_ones and FIELDS[option][0] not in known)
            for option in self._tests
        )

    def has_fields(self, fields: Mapping[str, Any], pod: str) -> bool:
        return all(self._passes(option, fields.get, pod) for option in self._tests)

    def _passes(self, option: str, value_of: Callable[[str], Any], pod: str) -> bool:
        test, names, ties = self._tests[option], FIELDS[option], self._query.ties
        if option == "pod":
            return test(pod or None)
        if any(map(test, map(value_of, names))):
            return True
        is_job = option == "job" and bool(ties)
        return is_job and any((value_of("session"), n, value_of(n), "") in ties for n in names)

    def matches_name(self, name: str) -> bool:
        lower = name.lower()
        return any(part in lower for part in self._parts) or self._globs.match(name)

    def _is_named(self, reader: Reader) -> bool:
        paths = (f"{reader.stream.root}/{each}" for each in (reader.name, reader.path))
        return self.matches_name(reader.name) or not self._paths.isdisjoint(paths)

    def _is_tied(self, reader: Reader) -> bool:
        """Serve's controller crashes into its worker's file, and not into its own."""
        if not (self._query.ties and reader.stream.file.endswith(".err")):
            return False
        known = stream_fields(reader.stream)
        return (known.get("session"), "pid", known.get("pid"), reader.pod) in self._query.ties

    def select(self, entries: list[Entry]) -> list[Entry]:
        """Applies all but `grep`."""
        since, until = self._query.since_ns, self._query.until_ns
        if since is not None:
            entries = [entry for entry in entries if entry.time_ns >= since]
        if until is not None:
            entries = [entry for entry in entries if entry.time_ns <= until]
        if self._query.level:
            entries = [each for each in entries if (each.level or "info") in self._levels]
        for option in self._tests:
            entries = [e for e in entries if self._passes(option, e.field, e.reader.pod)]
        if entries and self._parts and not self._is_named(entries[0].reader):
            entries = [each for each in entries if not _CONTROLLERS_COPY.match(each.text)]
        return entries

    def greps(self, entry: Entry) -> bool:
        pattern = self._query.grep
        if pattern is None or pattern.search(entry.text):
            return True
        fields = entry.extra.get("fields")
        return bool(fields and pattern.search(dumps(fields).decode()))


def _test(option: str, values: Iterable[str]) -> Callable[[Any], bool]:
    form = ".*{}.*" if option in _BY_PART else "{}"
    choices = [form.format(re.escape(value)) for value in values]
    choices += [fnmatch.translate(value) for value in values]
    matches = re.compile("|".join(choices), re.IGNORECASE).fullmatch
    return lambda value: value is not None and matches(str(value)) is not None
