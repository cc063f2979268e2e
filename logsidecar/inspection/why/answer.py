"""Carries out `why`."""

import logging

from logsidecar.deaths.model import Death
from logsidecar.inspection.logs.query import Filter, Query
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.logs.ties import with_ties
from logsidecar.inspection.terminal import Terminal, plain
from logsidecar.inspection.why.finding import Finding
from logsidecar.inspection.why.view import death_lines
from logsidecar.records import dumps
from logsidecar.settings import Settings
from logsidecar.units import count_files

logger = logging.getLogger(__name__)


def answer(
    settings: Settings, place: Place, query: Query, terminal: Terminal, as_json: bool
) -> bool:
    """False if something could not be read."""
    query = with_ties(settings, place, query)
    finding = Finding(settings, place, query)
    found, wanted = finding.deaths(), Filter(query)
    chosen = [each for each in found if _answers(each, query, wanted)]
    if query.tail is not None:
        chosen = chosen[max(len(chosen) - query.tail, 0) :]
    if as_json:
        terminal.write(b"".join(dumps(each.document()) + b"\n" for each in _leaders_first(chosen)))
    elif chosen:
        terminal.print(death_lines(chosen, terminal, settings.timezone))
    if not chosen:
        nothing = f"no death in the {count_files(finding.files)} of {place.where}"
        if found:
            nothing = f"no death matches; without the selection there are {len(found):,}"
        (logger.info if as_json else lambda line: terminal.print([plain(line)]))(nothing)
    if (query.since_ns or 0) < place.expired_until_ns() and not chosen:
        logger.warning("some of this directory's logs have expired, and were not read")
    return not (finding.gaps.incomplete or place.unreadable)


def _answers(death: Death, query: Query, wanted: Filter) -> bool:
    if not (query.since_ns or 0) <= death.time_ns <= (query.until_ns or death.time_ns):
        return False
    files = [f"{death.pod}/{each.file}".lstrip("/") for each in death.evidence]
    is_given = any(path.endswith(f"/{file}") for path in query.patterns for file in files)
    if query.patterns and not (is_given or any(map(wanted.matches_name, (*files, death.name)))):
        return False
    said = "\n".join((death.cause, death.summary, death.place, *death.last_lines))
    return wanted.has_fields(death.writer, death.pod) and bool(
        not query.grep or query.grep.search(said)
    )


def _leaders_first(deaths: list[Death]) -> list[Death]:
    """A launcher may report the first death only after the others have said that they lost it."""
    turns = {death: turn for turn, death in enumerate(deaths)}
    return sorted(
        deaths, key=lambda e: (max(turns[e], turns.get(e.leader or e, 0)), bool(e.leader))
    )
