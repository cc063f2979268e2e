"""Reads what SETTINGS_FROM names: env files, and directories with one file a variable."""

import io
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from logsidecar.boms import utf16_encoding
from logsidecar.settings import environment, values
from logsidecar.settings.model import PREFIX, SETTINGS, SettingsError
from logsidecar.settings.sink_options import SINK_OPTIONS
from logsidecar.units import MIB

_MAX_BYTES = MIB  # all that a ConfigMap can hold
# The kubelet writes each version into a directory of its own, and then turns this link.
_CURRENT_VERSION = "..data"
_NAME = re.compile(r"[\w.-]+")
_OPENING_QUOTE = re.compile(r"[^=]*=\s*(['\"]?)")
FURTHER_VARIABLE = re.compile(rf"[\r\n][ \t]*(?:export +)?{PREFIX}\w+=")
# What `>>` makes of a file whose last line has no end.
_JOINED_LINE = re.compile(rf"\S(?:export +)?{PREFIX}\w+=")
# It would be shown in a message or a label.
_SECRET = rf"(?<!_)({environment.VENDORS})_\w{{0,40}}(KEY|SECRET|TOKEN|PASSWORD|HEADERS|STRING)="
# A regular expression may seek such a name, and then has its own signs before or after it.
_SECRET_IN_A_REGEX = rf"""(?<![|^(]){_SECRET}['"]?+(?!\.?\$?$|\??(?:[ \\\[(|)]|\.[*+{{]))"""
_FROM_AN_ESCAPE = re.compile(r"[\a\b\f\v]")


class Entry(NamedTuple):
    text: str
    origin: str  # its file, with the line if there are several variables in it
    is_exact: bool = False  # it was quoted, so nothing is to be taken off it


@dataclass
class Sources:
    settings: dict[str, Entry] = field(default_factory=dict)  # by name, without the prefix
    exported: dict[str, str] = field(default_factory=dict)  # for the sinks' libraries
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what could not be read

    @property
    def variables(self) -> set[str]:
        return {*(PREFIX + name for name in self.settings), *self.exported}


def read_sources(paths: Iterable[Path], environ: Mapping[str, str]) -> Sources:
    """A later path wins. `environ` fills in `${NAME}`."""
    sources = Sources()
    for path in paths:
        try:
            read = _directory if path.is_dir() else _env_file
            for name, entry in read(path, environ, sources):
                _take(sources, name, entry)
        except OSError as error:
            where = error.filename or path
            sources.problems.append(f"{PREFIX}SETTINGS_FROM: cannot read {where}: {error.strerror}")
        except SettingsError as error:
            sources.problems.append(str(error))
    return sources


def _take(sources: Sources, name: str, entry: Entry) -> None:
    if not values.clean(entry.text) and not (entry.is_exact and entry.text):
        return
    if "\0" in entry.text:
        sources.problems.append(f"{name} in {entry.origin} holds a NUL; expected text")
    elif FURTHER_VARIABLE.search(entry.text) and _is_wanted(name):
        sources.problems.append(f"{name} in {entry.origin} holds further variables; expected one")
    elif name.upper() == f"{PREFIX}SETTINGS_FROM":
        sources.warnings.append(f"{name} in {entry.origin} has no effect; it cannot be nested")
    elif name.upper().startswith(PREFIX):
        sources.settings[name.upper().removeprefix(PREFIX)] = entry
    elif environment.is_for_sinks(name):
        sources.exported[name] = entry.text if entry.is_exact else values.clean(entry.text)
    elif _lacks_the_prefix(name):
        hint = f"did you mean {PREFIX}{name}?"
        sources.warnings.append(f"{name} in {entry.origin} has no effect; {hint}")


def _lacks_the_prefix(name: str) -> bool:
    return name in SETTINGS or name.partition("_")[0] == "SINK"


def _is_wanted(name: str) -> bool:
    """A Secret may also hold certificates, and an env file another program's variables."""
    is_setting = name.upper().startswith(PREFIX) or _lacks_the_prefix(name)
    return is_setting or environment.is_for_sinks(name)


def _directory(
    path: Path, environ: Mapping[str, str], sources: Sources
) -> Iterator[tuple[str, Entry]]:
    current = path / _CURRENT_VERSION
    version = current.resolve() if current.is_symlink() else path
    for name in sorted(os.listdir(version)):
        # An editor's backup, such as NAME~ or NAME.swp, is no variable.
        if name.isidentifier() and _is_wanted(name):
            text = _text_of(version / name)
            if name.upper() == f"{PREFIX}LABELS":
                text = _expanded(text, environ, str(path / name))
            yield name, Entry(text, str(path / name))
        elif name.endswith(".env"):
            fix = f"an env file is read only if {PREFIX}SETTINGS_FROM names it"
            sources.warnings.append(f"{path / name} has no effect; {fix}")


def _env_file(
    path: Path, environ: Mapping[str, str], sources: Sources
) -> Iterator[tuple[str, Entry]]:
    from dotenv.parser import parse_stream

    known = dict(environ)
    lines = io.StringIO(_text_of(path), newline=None)
    for name, text, (original, line), is_bad in parse_stream(lines):
        if name is None and not is_bad:
            continue
        line += original[: -len(original.lstrip())].count("\n")  # the blank lines before it
        origin = f"{path}, line {line}"
        name = values.clean(name or "")
        if is_bad or text is None or not _NAME.fullmatch(name):
            # The line is not quoted, as it may hold a secret.
            accepted = "NAME=value, with quotes closed"
            sources.problems.append(f"{origin} cannot be read; expected {accepted}")
            continue
        quote = opening[1] if (opening := _OPENING_QUOTE.match(original)) else ""
        is_joined = _JOINED_LINE.search(text) or _has_a_joined_secret(name, text)
        if is_joined and not quote:
            accepted = "a line end between them, or quotes around one value"
            sources.problems.append(f"{origin} has two variables; expected {accepted}")
            continue
        try:
            known[name] = text = text if quote == "'" else _expanded(text, known, origin)
            if _FROM_AN_ESCAPE.search(text):
                fix = "a backslash stays as it is between single quotes"
                raise SettingsError(f"{name} in {origin} holds a control character; {fix}")
        except SettingsError as error:
            if _is_wanted(name):
                sources.problems.append(str(error))
        else:
            yield name, Entry(text, origin, is_exact=bool(quote))


def _has_a_joined_secret(name: str, text: str) -> bool:
    own = name.upper().removeprefix(PREFIX)
    setting = SETTINGS.get(own) or SINK_OPTIONS.get(own.partition("__")[2])
    is_regex = setting and values.takes_a_regex(setting.parse)
    return _is_wanted(name) and bool(re.search(_SECRET_IN_A_REGEX if is_regex else _SECRET, text))


def _expanded(text: str, known: Mapping[str, str], origin: str) -> str:
    if "${" not in text:
        return text
    from dotenv.variables import Variable, parse_variables

    atoms = list(parse_variables(text))
    if any(isinstance(a, Variable) and a.default is None and a.name not in known for a in atoms):
        fix = "set it, or write ${NAME:-default}; in an env file, single quotes keep it as text"
        raise SettingsError(f"{origin} has a ${{NAME}} that is not set; {fix}")
    return "".join(atom.resolve(known) for atom in atoms)


def _text_of(path: Path) -> str:
    if not stat.S_ISREG(path.stat().st_mode):
        raise SettingsError(f"{path} is not a regular file, and so cannot be read again")
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise SettingsError(f"{path} is over 1 MiB; expected a file of settings")
    try:
        return data.decode("utf-16" if utf16_encoding(data) else "utf-8-sig")
    except UnicodeError:
        raise SettingsError(f"{path} is not text in UTF-8; save it as that") from None
