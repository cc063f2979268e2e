"""Parsers for the values of settings. Each raises ValueError saying what it accepts."""

import datetime
import os
import re
from collections.abc import Callable
from pathlib import Path

from logsidecar.globs import Globs

_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
_COMMENT = re.compile(r"(?<!\s)\s+#.*")
_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
LEVELS = ("debug", "info", "warning", "error", "fatal")
RESERVED_LABELS = ("time", "message", "file", "stream", "offset", "level", "fields")


def unquoted(text: str) -> str:
    """Removes the line ends and quotes that an env file leaves around a value, but no spaces."""
    text = text.strip("\r\n\ufeff\u200b")
    bare = text.strip().strip("\ufeff\u200b").strip()
    closing = _QUOTES.get(bare[:1])
    if closing and len(bare) > 1 and bare.endswith(closing) and closing not in bare[1:-1]:
        return bare[1:-1]
    return text


def clean(text: str) -> str:
    return unquoted(text).strip().strip("\ufeff\u200b").strip()


def without_comment(text: str) -> str:
    """`docker run --env-file` keeps a line's trailing comment in its value."""
    return clean(_COMMENT.sub("", text))


def word(text: str) -> str:
    """A value in which letter case cannot mean anything."""
    return without_comment(text).lower()


def size(text: str) -> int:
    pattern = rf"({_NUMBER}(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?"
    match = re.fullmatch(pattern, word(text).replace("_", ""))
    if not match:
        raise ValueError("a size such as 100MiB, 100Mi, 100MB or 104857600")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(number) * int((1024 if binary else 1000) ** power))


def duration(text: str) -> float:
    text = word(text)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    term = rf"({_NUMBER})\s*([a-z]+)\s*"
    terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
    if not terms or any(u not in _SECONDS_PER_UNIT for _, u in terms):
        raise ValueError("a duration such as 500ms, 20s, 5m, 1h30m or 7d")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)


def count(text: str) -> int:
    digits = word(text).replace("_", "")
    if not digits.isdecimal():
        raise ValueError("a whole number, 0 or more")
    return int(digits)


def switch(text: str) -> bool:
    text = word(text)
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return text in ("true", "yes", "on", "1")


def choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        chosen = word(text).replace("_", "-")
        if chosen not in choices:
            raise ValueError(f"{', '.join(choices[:-1])} or {choices[-1]}")
        return chosen

    return parse


def level(text: str) -> str:
    name = {"warn": "warning", "critical": "fatal"}.get(word(text), text)
    return choice(*LEVELS)(name)


def path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def items(text: str) -> list[str]:
    return [item for item in map(clean, re.split(r"[,\n]", text)) if item]


def paths(text: str) -> tuple[Path, ...]:
    return tuple(map(path, items(text)))


def globs(text: str) -> Globs:
    patterns = items(text)
    if any(re.search(r"^/|[{}]|\s\*", pattern) for pattern in patterns):
        raise ValueError("globs relative to DIR, separated by commas, without braces: *.log,*.out")
    return Globs(patterns)


def pairs(text: str) -> dict[str, str]:
    split = [item.partition("=") for item in items(text)]
    if not all(key.strip() and equals for key, equals, _ in split):
        raise ValueError("key=value pairs, separated by commas")
    return {clean(key): clean(value) for key, _, value in split}


def labels(text: str) -> dict[str, str]:
    parsed = pairs(text.encode(errors="replace").decode())
    if parsed.keys() & RESERVED_LABELS:
        raise ValueError(f"label names other than {', '.join(RESERVED_LABELS)}")
    # The Downward API gives an empty value for a pod label that is absent.
    return {key: value for key, value in parsed.items() if value}


def password(text: str) -> str:
    return text


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"a regular expression ({error})") from None


def mode_or_regex(text: str) -> str | re.Pattern[str]:
    if word(text) in ("auto", "true", "on", "yes"):
        return "auto"
    if word(text) in ("off", "false", "no", "none"):
        return "off"
    try:
        return regex(text)
    except ValueError as error:
        raise ValueError(f"auto, off or {error}") from None


def parse_mode(text: str) -> str | re.Pattern[str]:
    parsed = mode_or_regex(text)
    if isinstance(parsed, re.Pattern) and not parsed.groupindex:
        raise ValueError("auto, off or a regular expression with named groups")
    return parsed


def timezone(text: str) -> datetime.tzinfo:
    import zoneinfo

    name = word(text)
    if name in ("utc", "z"):
        return datetime.UTC
    if offset := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)", name):
        delta = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return datetime.timezone(delta if offset[1] == "+" else -delta)
    try:
        return zoneinfo.ZoneInfo(text)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        for known in zoneinfo.available_timezones():
            if known.lower() == name:
                return zoneinfo.ZoneInfo(known)
    raise ValueError("a time zone such as UTC, America/Los_Angeles or +05:30")


def address(text: str) -> tuple[str, int] | None:
    text = word(text)
    if text in ("off", "false", "no", "none"):
        return None
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError("host:port such as 127.0.0.1:9464, :9464 for every address, or off")
    return host.strip("[]"), int(port)


def takes_a_regex(parse: Callable[[str], object]) -> bool:
    return parse in (regex, mode_or_regex, parse_mode)


def from_variable(text: str, parse: Callable[[str], object], *, secret: bool) -> str:
    """The value without what an env file leaves around it. A flag needs none of this."""
    if takes_a_regex(parse) or parse is password:
        return unquoted(text)
    if secret or (parse is path and os.path.lexists(clean(text))):
        return clean(text)
    return without_comment(clean(text))
