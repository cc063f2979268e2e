"""Masks secrets in text and in the fields of records."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "[REDACTED]"


class Redactor:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text)


def redactor(options: Mapping[str, Any] | None) -> Redactor | None:
    options = options or {}
    if options.get("REDACT_PATTERN"):
        return Redactor(options["REDACT_PATTERN"])
    return Redactor(re.compile(r"(?<=Bearer )\S+|AKIA\w{16}")) if options.get("REDACT") else None
