"""What the user asks of `logs`, and whether a log or a record answers to it."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from logsidecar import ray
from logsidecar.globs import Globs
from logsidecar.inspection.logs.entries import Entry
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
}
_MARKED = {"job", "actor", "task"}  # can change within a worker's file
_BY_PART = ("actor", "task")  # their names are long, and hold arguments
_WILDCARD = re.compile(r"[*?\[]")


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
        if is_excluded or (self._parts and not self._matches_name(reader)):
            return False
        known = stream_fields(reader.stream) if self._tests else {}
        marked = _MARKED if self._tests and ray.has_markers(reader.stream.first_path) else ()
        return all(
            any(test(known.get(name)) for name in FIELDS[option])
            or (option in marked and FIELDS[option][0] not in known)
            for option, test in self._tests.items()
        )

    def _matches_name(self, reader: Reader) -> bool:
        name = reader.name.lower()
        if any(part in name for part in self._parts) or self._globs.match(reader.name):
            return True
        root = reader.stream.root
        return any(f"{root}/{path}" in self._paths for path in (reader.name, reader.path))

    def select(self, entries: list[Entry]) -> list[Entry]:
        """Applies all but `grep`."""
        since, until = self._query.since_ns, self._query.until_ns
        if since is not None:
            entries = [entry for entry in entries if entry.time_ns >= since]
        if until is not None:
            entries = [entry for entry in entries if entry.time_ns <= until]
        if self._query.level:
            entries = [each for each in entries if (each.level or "info") in self._levels]
        for option, test in self._tests.items():
            entries = [each for each in entries if any(map(test, map(each.field, FIELDS[option])))]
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
