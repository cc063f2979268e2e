"""When nothing matches: what is near, so that the next try does."""

import dataclasses
import difflib
import re
import time
from collections.abc import Iterable, Iterator, Sequence

from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.query import FIELDS, Filter, Query
from logsidecar.inspection.logs.scan import Scan, Scanner
from logsidecar.inspection.logs.times import format_time
from logsidecar.records import Pipeline
from logsidecar.records.text import label
from logsidecar.settings import Settings
from logsidecar.settings.values import LEVELS
from logsidecar.streams import Reader
from logsidecar.units import KIB, NS_PER_S, count_files, format_duration

_SHOWN = 6
_SAMPLE_BYTES = 64 * KIB  # from the end of each log
_MAX_SAMPLED = 50_000  # records
_SAMPLING_S = 2
_ZONES_APART_NS = 1500 * NS_PER_S  # no two time zones are much closer


def hints(settings: Settings, query: Query, readers: Sequence[Reader], where: str) -> list[str]:
    """`readers` are all that there are."""
    if not readers:
        return [f"there are no logs in {where} (looked for {settings.include})"]
    named = list(filter(Filter(Query(query.patterns)).wants, readers))
    if not named:
        patterns = " or ".join(query.patterns)
        return [f"no file's name matches {patterns}; {_near_files(query, readers)}"]
    sample = list(_sample(settings, named))
    if not sample:
        return [f"nothing has been written to {_listed(reader.name for reader in named)}"]
    found = [*_about_fields(query, sample), *_about_time(settings, query, sample)]
    found += [*_about_level(query, sample), *_about_grep(query, sample)]
    return [f"no record matches in {count_files(len(named))}", *found]


def _sample(settings: Settings, readers: Sequence[Reader]) -> Iterator[Entry]:
    scanner = Scanner(Pipeline(settings), Query(), Gaps(quiet=True))
    deadline, left = time.monotonic() + _SAMPLING_S, _MAX_SAMPLED
    for reader in sorted(readers, key=lambda each: -each.written_ns):
        if left < 0 or (left < _MAX_SAMPLED and time.monotonic() > deadline):
            return
        for entry in Scan(scanner, reader, max(0, reader.end - _SAMPLE_BYTES)).entries(reader.end):
            left -= 1
            yield entry


def _near_files(query: Query, readers: Sequence[Reader]) -> str:
    words = set(re.findall(r"[A-Za-z]{3,}(?:_[a-z]+)*", " ".join(each.name for each in readers)))
    words |= {part for word in words for part in word.split("_")}
    names = {reader.name.rpartition("/")[2] for reader in readers[:2000]}
    if near := _near([each.strip("*") for each in query.patterns], words | names):
        return f"did you mean {_listed(near, 'or')}?"
    files = (reader.name.split("/logs/")[-1] for reader in readers)
    return f"there are {_listed(label({'file': file}) for file in files)}"


def _about_fields(query: Query, sample: list[Entry]) -> Iterator[str]:
    for option, wanted in query.fields.items():
        if Filter(Query(fields={option: wanted}, ties=query.ties)).select(sample):
            continue
        seen = {str(value) for each in sample for value in map(each.field, FIELDS[option]) if value}
        if option == "pod" and not (seen := {each.reader.pod for each in sample} - {""}):
            yield "--pod: only a bucket holds several pods' logs; add --from"
            continue
        known = seen and _listed(_near(wanted, seen) or sorted(seen))
        yield f"--{option}: " + (f"recent records have {known}" if seen else "no record names one")


def _about_time(settings: Settings, query: Query, sample: list[Entry]) -> Iterator[str]:
    def shown(time_ns: int) -> str:
        return format_time(time_ns, settings.timezone)

    newest = max(sample, key=lambda each: each.time_ns)
    if query.since_ns is not None and newest.time_ns < query.since_ns:
        age = format_duration((time.time_ns() - newest.time_ns) / NS_PER_S)
        yield f"--since: the newest record is from {shown(newest.time_ns)}, {age} ago"
        if newest.reader.written_ns - newest.time_ns > _ZONES_APART_NS:
            written = f"its file was written at {shown(newest.reader.written_ns)}"
            yield f"{written}; if the stamps are in another zone, set --timezone"
    if query.until_ns is not None and all(each.time_ns > query.until_ns for each in sample):
        yield f"--until: there are records from {shown(min(each.time_ns for each in sample))} on"


def _about_level(query: Query, sample: list[Entry]) -> Iterator[str]:
    highest = max(LEVELS.index(entry.level or "info") for entry in sample)
    if query.level and highest < LEVELS.index(query.level):
        yield f"--level: the highest among recent records is {LEVELS[highest]}"


def _about_grep(query: Query, sample: list[Entry]) -> Iterator[str]:
    if query.grep is None or any(map(Filter(query).greps, sample)):
        return
    text = query.grep.pattern
    loose = dataclasses.replace(query, grep=re.compile(text, re.IGNORECASE))
    if any(map(Filter(loose).greps, sample)):
        yield "--grep: it matches in another letter case; add -i"
    elif any(text in entry.text for entry in sample):
        yield "--grep: it is a regular expression; add -F to look for the text as it is"
    elif text.isalpha():
        words = {word for entry in sample for word in re.findall(r"\b[A-Za-z]{3,}\b", entry.text)}
        if near := _near([text], words):
            yield f"--grep: recent records have {_listed(near)}"


def _near(wanted: Iterable[str], known: Iterable[str]) -> list[str]:
    by_lower = {each.lower(): each for each in sorted(known)}
    close = (difflib.get_close_matches(each.lower(), by_lower, 3, 0.7) for each in wanted)
    return [by_lower[match] for matches in close for match in matches]


def _listed(names: Iterable[str], last_joint: str = "and") -> str:
    shown = list(dict.fromkeys(names))
    if len(shown) > _SHOWN:
        shown[_SHOWN:] = [f"{len(shown) - _SHOWN:,} more"]
    return f" {last_joint} ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
