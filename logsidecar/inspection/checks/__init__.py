"""Will these settings work here? Each module tries one thing, and gives findings."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "warning", "failure"]
    text: str
    fix: str = ""
