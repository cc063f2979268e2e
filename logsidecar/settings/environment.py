"""The variables that sinks and their libraries read for themselves, such as a cloud's keys."""

import os
import re
from collections.abc import Mapping

VENDORS = "AWS|AZURE|GOOGLE|OTEL"
_FOR_SINKS = re.compile(rf"({VENDORS})_\w+|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)")
_replaced: dict[str, str | None] = {}  # what the process was started with


def is_for_sinks(name: str) -> bool:
    return bool(_FOR_SINKS.fullmatch(name))


def export(variables: Mapping[str, str]) -> None:
    """Puts them into this process's environment, in place of those of the last call."""
    for name in variables:
        _replaced.setdefault(name, os.environ.get(name))
    for name, original in _replaced.items():
        if (text := variables.get(name, original)) is None:
            os.environ.pop(name, None)
        elif os.environ.get(name) != text:
            os.environ[name] = text


def as_started() -> dict[str, str]:
    return {name: text for name, text in (os.environ | _replaced).items() if text is not None}
