"""The arguments by which `logs`, `why` and `send` choose a place, its files and their records."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from logsidecar.settings import Settings, load_settings, values

if TYPE_CHECKING:
    from logsidecar.inspection.logs.query import Query

_FIELDS = ("job", "pid", "actor", "task", "component", "session", "pod")
CONTEXT = ("context", "before_context", "after_context")
_Command = TypeVar("_Command", bound=Callable[..., None])


def _complete_name(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from logsidecar.inspection.logs.completion import file_names

    return file_names(ctx.params.get("flags", {}), ctx.params.get("origin"), incomplete)


def _complete_level(_: click.Context, __: click.Parameter, incomplete: str) -> list[str]:
    return [level for level in values.LEVELS if level.startswith(incomplete)]


_PATTERNS = click.argument(
    "patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=_complete_name
)
_option = click.option
_OPTIONS = (
    _option("-n", "--tail", metavar="N", help="Only the last N records, of all files together."),
    _option("--since", metavar="TIME", help="From 5m ago, 14:30, yesterday or a date."),
    _option("--until", metavar="TIME", help="Up to such a time."),
    _option(
        "--level", metavar="LEVEL", shell_complete=_complete_level, help="This level and above."
    ),
    _option("-g", "--grep", metavar="REGEX", help="Records that match; a trace is one record."),
    _option("-i", "--ignore-case", is_flag=True, help="With --grep: in any letter case."),
    _option("-F", "--fixed-strings", is_flag=True, help="With --grep: as plain text."),
    _option("--job", multiple=True, metavar="ID", help="A job's id or submission id."),
    _option("--pid", multiple=True, type=int, metavar="PID", help="A writer's process id."),
    _option("--actor", multiple=True, metavar="NAME", help="Part of an actor's name."),
    _option("--task", multiple=True, metavar="NAME", help="Part of a task's name."),
    _option("--component", multiple=True, metavar="NAME", help="worker, raylet, 'serve_*', …"),
    _option("--session", multiple=True, metavar="NAME", help="Part of a Ray session's, or latest."),
    _option("--pod", multiple=True, metavar="NAME", help="In a bucket: part of a pod's name."),
    _option(
        "--from",
        "origin",
        type=click.Path(readable=False),
        metavar="PLACE",
        help="A directory, a copied state directory, or an s3://, gs:// or az:// URL.",
    ),
)


def selectors(command: _Command) -> _Command:
    """Adds them to a command, which hands what it gets for them to `select`."""
    for add in reversed((_PATTERNS, *_OPTIONS)):
        command = add(command)
    return command


class Selected(NamedTuple):
    settings: Settings
    origin: str | None  # what `open_place` takes
    query: "Query"


def select(flags: dict[str, str], options: dict[str, Any]) -> Selected:
    idle = given(options, (*CONTEXT, "ignore_case", "fixed_strings"))
    if idle and options["grep"] is None:
        raise click.UsageError(f"{idle[0]} needs --grep.")
    origin, patterns = options["origin"], options["patterns"]
    if patterns and not origin and "DIR" not in flags:
        origin, patterns = _place_among(patterns)
    settings = load_settings(os.environ, flags)
    if origin:
        settings = dataclasses.replace(settings, labels={})  # they describe this pod
    return Selected(settings, origin, _query(settings, patterns, options))


def given(options: dict[str, Any], names: Iterable[str]) -> list[str]:
    """The flags of those among `names` that the user gave."""
    used = [name for name in names if options.get(name) or type(options.get(name)) is int]
    return [f"--{name.replace('_', '-')}" for name in used]


def _place_among(patterns: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """As in `logsidecar logs ./logs` and `logsidecar logs logs/*.err`."""
    first = patterns[0]
    if "://" in first or (("/" in first or first in (".", "..")) and os.path.isdir(first)):
        return first, patterns[1:]
    if all("/" in each and os.path.isfile(each) for each in patterns):
        paths = tuple(map(os.path.realpath, patterns))
        return os.path.commonpath(list(map(os.path.dirname, paths))), paths
    return None, patterns


def _query(settings: Settings, patterns: tuple[str, ...], options: dict[str, Any]) -> "Query":
    from logsidecar.inspection.logs.query import Query
    from logsidecar.inspection.logs.times import parse_time

    def instant(text: str) -> int:
        return parse_time(text, settings.timezone, datetime.now(UTC))

    def regex(text: str) -> re.Pattern[str]:
        text = values.regex(re.escape(text) if options["fixed_strings"] else text).pattern
        return re.compile(text, re.MULTILINE | (re.IGNORECASE if options["ignore_case"] else 0))

    def count(text: str) -> int | None:
        return None if text in ("-1", "all") else min(values.count(text), sys.maxsize)

    parsed: dict[str, Any] = {}
    times = dict.fromkeys(("since", "until"), instant)
    parsers: dict[str, Any] = {**times, "level": values.level, "grep": regex, "tail": count}
    for name, parse in parsers.items():
        try:
            parsed[name] = None if options[name] is None else parse(options[name])
        except ValueError as accepted:
            raise click.UsageError(f"--{name} is {options[name]!r}; expected {accepted}") from None
    if None not in (parsed["since"], parsed["until"]) and parsed["since"] > parsed["until"]:
        raise click.UsageError("--since is later than --until.")
    for side in ("before", "after"):
        lines = options.get(f"{side}_context")
        parsed[side] = (options.get("context") or 0) if lines is None else lines
    fields = {name: list(map(str, options[name])) for name in _FIELDS if options[name]}
    since, until = parsed.pop("since"), parsed.pop("until")
    return Query(patterns, settings.exclude, fields, since, until, **parsed)
