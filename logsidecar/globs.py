"""File patterns, as INCLUDE and EXCLUDE take them."""

import fnmatch
import re
from collections.abc import Iterable

_COMPRESSED_ENDING = re.compile(r"\.(gz|zst|xz|bz2|lz4|zip)\Z")
_BACKUP_NUMBER = re.compile(r"\.\d+\Z")
# logrotate's numbers and dates, at the end of a name or before its extension.
_BACKUP_MARK = re.compile(r"(\.\d+|[-._]\d{4}-?\d\d-?\d\d[\d_-]{0,20})(?=(\.[A-Za-z]+)?\Z)")


class Globs:
    """A pattern without `/` matches a file's name; one with `/` matches the end of its path.

    A numbered backup (`app.log.2`) matches whatever its original matches.
    """

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = tuple(patterns)
        trimmed = [pattern.removeprefix("./").removeprefix("**/") for pattern in self.patterns]
        self._names = _any_of(p for p in trimmed if "/" not in p)
        self._paths = _any_of(
            prefix + spelling + ("*" if spelling.endswith("/") else "")
            for pattern in trimmed
            if "/" in pattern
            for spelling in (pattern, pattern.replace("/**/", "/"))
            for prefix in ("", "*/")
        )

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __str__(self) -> str:
        return ",".join(self.patterns)

    def match(self, path: str) -> bool:
        return self._match(path) or self._match(without_backup_number(path))

    def _match(self, path: str) -> bool:
        return bool(self._names.match(path.rpartition("/")[2]) or self._paths.match(path))


def without_backup_number(path: str) -> str:
    return _BACKUP_NUMBER.sub("", path)


def original_name(path: str) -> str:
    """What `app.log.1`, `app.log-20260101` or `app.1.log` may be a backup of: `app.log`."""
    directory, slash, name = path.rpartition("/")
    return directory + slash + _BACKUP_MARK.sub("", name, count=1)


def without_compression(path: str) -> str:
    return _COMPRESSED_ENDING.sub("", path)


def split_backup_number(path: str) -> tuple[str, int]:
    """The number is 0 for the original."""
    original = without_backup_number(path)
    return original, int(path[len(original) + 1 :] or 0)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
