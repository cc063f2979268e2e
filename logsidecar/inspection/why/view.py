"""Deaths for people: what failed first comes first, and all on one screen."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

from logsidecar import ray
from logsidecar.deaths.model import MAY_BE_THE_KERNEL, Death
from logsidecar.inspection.logs.errors import without_numbers
from logsidecar.inspection.logs.times import format_period
from logsidecar.inspection.terminal import Terminal, clipped, plain, shortened

_SCREEN_LINES = 50
_ENTRY_LINES = 3  # without last lines
_MAX_LAST_LINES = 5
_IN_FULL, _IN_BRIEF = 10, 10
_NAMED = 3
_WIDTH = 160  # where there is no terminal
_WORKER_ID = re.compile(r"(?<=worker-[0-9a-f]{8})[0-9a-f]{48}[-0-9a-f]*(?=-\d)")
_INDENT = "    "


@dataclass
class _Entry:
    deaths: list[Death] = field(default_factory=list)  # alike
    followers: list[Death] = field(default_factory=list)


def death_lines(deaths: Sequence[Death], terminal: Terminal, zone: tzinfo | None) -> list[str]:
    entries, width = _entries(deaths), terminal.columns or _WIDTH
    room = _SCREEN_LINES // len(entries) - _ENTRY_LINES - 1
    lines = []
    for number, entry in enumerate(entries[: _IN_FULL + _IN_BRIEF]):
        lines.append(_title(entry.deaths, terminal, zone, width))
        if number < _IN_FULL:
            lines += _details(entry, terminal, width, min(max(room, 1), _MAX_LAST_LINES))
            lines += [""] * (room > 1)
    if rest := sum(len(e.deaths) + len(e.followers) for e in entries[_IN_FULL + _IN_BRIEF :]):
        lines.append(f"… and {rest:,} later deaths; see them with --since, --tail or --json")
    if any(each.may_be_the_kernel for entry in entries for each in entry.deaths):
        lines += textwrap.wrap(f"killed: {MAY_BE_THE_KERNEL}", width, subsequent_indent=_INDENT)
    return lines[:-1] if lines[-1] == "" else lines


def _entries(deaths: Sequence[Death]) -> list[_Entry]:
    entries: dict[object, _Entry] = {}
    chosen = set(deaths)
    for death in sorted(deaths, key=lambda each: each.leader in chosen):
        if death.leader in chosen and death.leader:
            entries[_likeness(death.leader)].followers.append(death)
        else:
            entries.setdefault(_likeness(death), _Entry()).deaths.append(death)
    return list(entries.values())


def _likeness(death: Death) -> object:
    """The same for a crash loop's deaths, and for ranks that fail in one way."""
    # Ray names each try of a job anew.
    name = "job" if death.writer.get("component") == "job_driver" and death.place else death.name
    headline = death.headline if death.cause == "exit" else without_numbers(death.headline)
    return without_numbers(name), death.cause, headline, death.place


def _title(deaths: list[Death], terminal: Terminal, zone: tzinfo | None, width: int) -> str:
    first = deaths[0]
    period = format_period(first.time_ns, deaths[-1].time_ns, zone)
    cause = first.cause + (f" {len(deaths):,}x" if len(deaths) > 1 else "")
    jobs = [
        str(each.writer.get("submission_id") or each.writer.get("job_id", "")) for each in deaths
    ]
    is_job = first.writer.get("component") == "job_driver" and len(set(jobs)) == 1
    pods = [each.pod.rpartition("/")[2] for each in deaths]
    about = [_who(deaths), "" if is_job else _some("job", jobs), _some("pod", pods)]
    who = clipped(plain(", ".join(filter(None, about))), max(width - len(period + cause) - 4, 20))
    return f"{period}  {terminal.paint(cause, 'alarm')}  {terminal.paint(who, 'bold')}"


def _who(deaths: list[Death]) -> str:
    ranks = _some("rank", [str(r) for r in sorted({d.rank for d in deaths if d.rank is not None})])
    pids = _some("pid", [str(each.writer.get("pid", "")) for each in deaths])
    return " ".join(filter(None, (deaths[0].name, ranks, pids and f"({pids})")))


def _some(noun: str, values: list[str]) -> str:
    if not (known := list(dict.fromkeys(filter(None, values)))):
        return ""
    more = f" and {len(known) - _NAMED:,} more" if len(known) > _NAMED else ""
    return f"{noun}{'s' * (len(known) > 1)} {', '.join(known[:_NAMED])}{more}"


def _details(entry: _Entry, terminal: Terminal, width: int, last_lines: int) -> Iterator[str]:
    first, width = entry.deaths[0], width - len(_INDENT)
    place = f"  at {plain(first.place)}" if first.place else ""
    if last_lines > 1 and len(first.headline + place) > width:  # there is room for another line
        yield _INDENT + shortened(plain(first.headline), width)
        if place:
            yield _INDENT + terminal.paint(clipped(place.lstrip(), width), "yellow")
            last_lines -= 1
    else:
        headline = shortened(plain(first.headline), max(width - len(place), width // 2))
        yield _INDENT + headline + terminal.paint(clipped(place, width - len(headline)), "yellow")
    for line in first.last_lines[-last_lines:]:
        yield _INDENT + terminal.paint("| ", "dim") + clipped(plain(line), width - 2)
    if first.leader:
        yield _INDENT + clipped(plain(f"after {first.leader.who}: {first.leader.cause}"), width)
    for line in _followers(entry.followers):
        yield _INDENT + clipped(plain(line), width)
    files = ", ".join(_short_name(each.file) for each in first.evidence)
    yield _INDENT + terminal.paint(clipped(plain(f"in {files}"), width), "dim")


def _followers(followers: list[Death]) -> Iterator[str]:
    kinds = Counter(map(_likeness, followers))
    for kind in list(kinds)[:_NAMED]:
        alike = [each for each in followers if _likeness(each) == kind]
        count = f" {len(alike):,}x" * (len(alike) > 1)
        yield f"then {alike[0].cause}{count}  {_who(alike)}: {alike[0].headline}"
    if rest := sum(list(kinds.values())[_NAMED:]):
        yield f"then {rest:,} more"


def _short_name(file: str) -> str:
    """Still a glob that `logs` takes."""
    place = ray.locate(file)
    return _WORKER_ID.sub("*", place[1]) if place else file
