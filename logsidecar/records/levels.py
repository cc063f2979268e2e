"""The five levels, and what loggers call them."""

from typing import Any

from logsidecar.settings.values import LEVELS

RANKS: dict[str | None, int] = {level: rank for rank, level in enumerate(LEVELS)}
RANKS[None] = RANKS["info"]

_WORDS = {
    "info": ("INFO", "NOTICE", "SUCCESS", "INFORMATION", "INF"),
    "warning": ("WARNING", "WARN", "WRN"),
    "error": ("ERROR", "SEVERE", "ERR"),
    "debug": ("DEBUG", "TRACE", "DBG"),
    "fatal": ("CRITICAL", "FATAL", "PANIC", "CRIT", "ALERT", "EMERG"),
}
_LETTERS = {"D": "debug", "I": "info", "W": "warning", "E": "error", "C": "fatal", "F": "fatal"}
# As pino and bunyan number them. Python's numbers differ, but go by `levelno`.
_NUMBERS = {10: "debug", 20: "debug", 30: "info", 40: "warning", 50: "error", 60: "fatal"}

WORDS = [word for words in _WORDS.values() for word in words]
BY_NAME: dict[str, str] = _LETTERS | {
    spelling: level
    for level, words in _WORDS.items()
    for word in words
    for spelling in (word, word.lower(), word.title())
}


def level_of(value: object) -> str | None:
    if isinstance(value, str):
        return BY_NAME.get(value) or BY_NAME.get(value.strip().upper())
    return _NUMBERS.get(value) if isinstance(value, int) else None


def levels_of(values: list[Any]) -> list[str | None]:
    try:
        return [BY_NAME[value] for value in values]
    except (KeyError, TypeError):
        return list(map(level_of, values))
