"""The lines in which the sidecar tells of deaths, as the notices that a sink gets."""

from typing import Any

from logsidecar.globs import Globs
from logsidecar.records.model import Records
from logsidecar.records.patterns import GaveUp, UserPattern

OWN_KEY = "logsidecar"  # what the sidecar needs to read a death back


def as_notices(records: Records, excluded: Globs | None, dropped: UserPattern | None) -> None:
    """A death quotes other files, and must not show a sink what it is set to leave out."""
    for index, extra in records.extras.items():
        if not isinstance((fields := extra.get("fields", {})).get(OWN_KEY), dict):
            continue
        notice = {k: v for k, v in fields.items() if k not in (OWN_KEY, "time", "level")}
        if excluded and any(excluded.match(each) for each in _files(notice)):
            records.messages[index] = f"a process died: {notice.get('cause')}"
            notice |= {"summary": notice.get("cause"), "last_lines": []}
            notice.pop("place", None)
        if dropped and isinstance(lines := notice.get("last_lines"), list):
            notice["last_lines"] = [line for line in lines if not _holds(dropped, str(line))]
        records.extras[index] = notice | {"notice": True}


def _files(notice: dict[str, Any]) -> list[str]:
    evidence = notice.get("evidence")
    items = evidence if isinstance(evidence, list) else []
    return [str(each.get("file")) for each in items if isinstance(each, dict)]


def _holds(pattern: UserPattern, line: str) -> bool:
    try:
        return bool(pattern.search(line))
    except GaveUp:
        return False
