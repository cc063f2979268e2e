"""The lines in which the sidecar tells of deaths, as a sink may see them.

A death quotes other files, and must not show a sink what it is set to hide or to leave out.
"""

from typing import Any

from logsidecar.globs import Globs
from logsidecar.records import json_lines
from logsidecar.records.encoding import dumps
from logsidecar.records.model import Records
from logsidecar.records.patterns import GaveUp, UserPattern
from logsidecar.records.redaction import Redactor

OWN_KEY = "logsidecar"  # what the sidecar needs to read a death back
CUT = " […cut]"  # ends a text that was too long to quote
_FROM_TEXT = ("place", "name", "follows")


def before_redaction(records: Records, redactor: Redactor | None, *, has_patterns: bool) -> None:
    for extra in records.extras.values():
        if isinstance((fields := extra.get("fields", {})).get(OWN_KEY), dict):
            extra["fields"] = _screened(fields, redactor, has_patterns=has_patterns)


def as_notices(records: Records, excluded: Globs | None, dropped: UserPattern | None) -> None:
    for index, extra in records.extras.items():
        if isinstance((fields := extra.get("fields", {})).get(OWN_KEY), dict):
            death = _withheld({"message": records.messages[index], **fields}, excluded, dropped)
            records.messages[index] = death.pop("message")
            notice = {k: v for k, v in death.items() if k not in (OWN_KEY, "time", "level")}
            records.extras[index] = notice | {"notice": True}


def as_upload(data: bytes, excluded: Globs | None, redactor: Redactor | None) -> bytes:
    """Value by value, as a user's pattern would not match through JSON's escapes."""
    lines = data.decode(errors="replace").split("\n")
    has_patterns = bool(redactor and redactor.has_pattern)
    deaths = (
        _withheld(_screened(e, redactor, has_patterns=has_patterns), excluded, None)
        for e in json_lines.load_objects(dict(enumerate(lines[:-1]))).values()
    )
    return b"".join(dumps(redactor.value(each) if redactor else each) + b"\n" for each in deaths)


def _screened(
    death: dict[str, Any], redactor: Redactor | None, *, has_patterns: bool
) -> dict[str, Any]:
    """A secret may span lines, and a user's pattern cannot judge a text that was cut."""
    own, lines = death.get(OWN_KEY, {}), list(map(str, death.get("last_lines") or ()))
    lines = redactor.safe_apart(lines) if redactor else lines
    if has_patterns:
        lines = [line for line in lines if not line.endswith(CUT)]
        said = own.get("headline"), own.get("first_line"), death.get("place")
        own = own | {"is_cut": True} if any(str(e).endswith(CUT) for e in said) else own
    return death | {"last_lines": lines, OWN_KEY: own}


def _withheld(
    death: dict[str, Any], excluded: Globs | None, dropped: UserPattern | None
) -> dict[str, Any]:
    own = dict(death.get(OWN_KEY, {}))
    said = own.get("headline"), own.get("first_line"), *map(death.get, ("message", *_FROM_TEXT))
    is_excluded = excluded and any(map(excluded.match, _files(death)))
    if own.pop("is_cut", False) or is_excluded or any(_holds(dropped, each) for each in said):
        cause = death.get("cause")
        bare: dict[str, Any] = {
            "message": f"a process died: {cause}",
            "summary": cause,
            "last_lines": [],
        }
        bare[OWN_KEY] = own | {"headline": cause, "first_line": ""}
        return {key: value for key, value in death.items() if key not in _FROM_TEXT} | bare
    if dropped and isinstance(lines := death.get("last_lines"), list):
        return death | {"last_lines": [line for line in lines if not _holds(dropped, line)]}
    return death


def _files(death: dict[str, Any]) -> list[str]:
    evidence = death.get("evidence")
    items = evidence if isinstance(evidence, list) else []
    return [str(each.get("file")) for each in items if isinstance(each, dict)]


def _holds(pattern: UserPattern | None, line: object) -> bool:
    try:
        return bool(pattern and line and pattern.search(str(line)))
    except GaveUp:
        return False
