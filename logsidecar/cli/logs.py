import dataclasses
import os
import re
import sys
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from logsidecar.cli.options import SettingsCommand
from logsidecar.settings import Settings, load_settings, values

if TYPE_CHECKING:
    from logsidecar.inspection.logs.query import Query

_EXAMPLES = """\b
Examples:
  logsidecar logs --errors                     # each crash or error, once
  logsidecar logs controller --tail 100        # files with that in their name
  logsidecar logs -f --actor Trainer --level warning
  logsidecar logs --since 15m --grep 'CUDA|OOM' -C 3
  logsidecar logs raylet.out --raw | less
  logsidecar logs --from s3://bucket/logs --job 01000000 --export ./restored

\b
Exit status:
  0 found; 1 nothing matched, or some could not be read; 2 bad usage.
"""
_FIELDS = ("job", "pid", "actor", "task", "component")
_CONTEXT = ("context", "before_context", "after_context")
_CLASHES = {
    "export": ("raw", "json", "errors", "follow", "timestamps", "tail", *_CONTEXT),
    "raw": ("json", "errors", "timestamps"),
    "errors": ("follow", "tail", *_CONTEXT),
}
_COUNT = click.IntRange(0, 9999)


def _complete_name(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from logsidecar.inspection.logs.completion import file_names

    return file_names(ctx.params.get("flags", {}), ctx.params.get("origin"), incomplete)


def _complete_level(_: click.Context, __: click.Parameter, incomplete: str) -> list[str]:
    return [level for level in values.LEVELS if level.startswith(incomplete)]


@click.command(
    "logs", cls=SettingsCommand, epilog=_EXAMPLES, short_help="Read archive and live files as one."
)
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=_complete_name)
@click.option("--errors", is_flag=True, help="List each distinct crash or error once.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is written.")
@click.option("-n", "--tail", metavar="N", help="Only the last N records, of all files together.")
@click.option("--since", metavar="TIME", help="From 5m ago, 14:30, yesterday or a date.")
@click.option("--until", metavar="TIME", help="Up to such a time.")
@click.option(
    "--level", metavar="LEVEL", shell_complete=_complete_level, help="This level and above."
)
@click.option("-g", "--grep", metavar="REGEX", help="Records that match; a trace is one record.")
@click.option("-i", "--ignore-case", is_flag=True, help="With --grep: in any letter case.")
@click.option("-F", "--fixed-strings", is_flag=True, help="With --grep: as plain text.")
@click.option("-C", "--context", type=_COUNT, metavar="N", help="With --grep: N records around.")
@click.option("-B", "--before-context", type=_COUNT, metavar="N", help="N records before.")
@click.option("-A", "--after-context", type=_COUNT, metavar="N", help="N records after.")
@click.option("--job", multiple=True, metavar="ID", help="A job's id or submission id.")
@click.option("--pid", multiple=True, type=int, metavar="PID", help="A writer's process id.")
@click.option("--actor", multiple=True, metavar="NAME", help="Part of an actor's name.")
@click.option("--task", multiple=True, metavar="NAME", help="Part of a task's name.")
@click.option("--component", multiple=True, metavar="NAME", help="worker, raylet, 'serve_*', …")
@click.option("-t", "--timestamps", is_flag=True, help="Begin each line with its record's time.")
@click.option("--json", is_flag=True, help="One JSON object a line, as sinks get it.")
@click.option("--raw", is_flag=True, help="Exactly the bytes that were written.")
@click.option("--export", type=click.Path(), metavar="DIR", help="Restore plain files in DIR.")
@click.option(
    "--from",
    "origin",
    type=click.Path(readable=False),
    metavar="PLACE",
    help="A directory, a copied state directory, or an s3://, gs:// or az:// URL.",
)
def command(
    patterns: tuple[str, ...], origin: str | None, flags: dict[str, str], **options: Any
) -> None:
    """Print the records of archive and live files, merged by time.

    A PATTERN is part of a file's path, or a glob. No sidecar needs to be running, and one that
    is running is not disturbed.
    """
    _refuse_clashes(options)
    if patterns and not origin and "DIR" not in flags:
        origin, patterns = _place_among(patterns)
    if origin and "://" in origin and options["follow"]:
        raise click.UsageError("--follow needs a directory; a bucket cannot be followed.")
    settings = load_settings(os.environ, flags)
    query = _query(settings, patterns, options)

    from logsidecar.exits import FAILURE
    from logsidecar.inspection.logs.answer import Answer, Form
    from logsidecar.inspection.places.opening import open_place
    from logsidecar.inspection.terminal import terminal

    if origin:
        settings = dataclasses.replace(settings, labels={})  # they describe this pod
    export = options["export"] and values.path(options["export"])
    chosen = {name: options[name] for name in ("json", "raw", "errors", "timestamps", "follow")}
    with terminal() as output, closing(open_place(settings, origin, query.since_ns)) as place:
        if not Answer(settings, place, query, Form(export=export, **chosen), output).give():
            sys.exit(FAILURE)


def _place_among(patterns: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """As in `logsidecar logs ./logs` and `logsidecar logs logs/*.err`."""
    first = patterns[0]
    if "://" in first or (("/" in first or first in (".", "..")) and os.path.isdir(first)):
        return first, patterns[1:]
    if all("/" in each and os.path.isfile(each) for each in patterns):
        paths = tuple(map(os.path.realpath, patterns))
        return os.path.commonpath(list(map(os.path.dirname, paths))), paths
    return None, patterns


def _refuse_clashes(options: dict[str, Any]) -> None:
    def given(names: Iterable[str]) -> list[str]:
        used = [name for name in names if options[name] or type(options[name]) is int]
        return [f"--{name.replace('_', '-')}" for name in used]

    for name, others in _CLASHES.items():
        if options[name] and (clashing := given(others)):
            raise click.UsageError(f"--{name} cannot be used with {clashing[0]}.")
    if options["grep"] is None and (idle := given((*_CONTEXT, "ignore_case", "fixed_strings"))):
        raise click.UsageError(f"{idle[0]} needs --grep.")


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
        given = options[f"{side}_context"]
        parsed[side] = (options["context"] or 0) if given is None else given
    fields = {name: list(map(str, options[name])) for name in _FIELDS if options[name]}
    since, until = parsed.pop("since"), parsed.pop("until")
    return Query(patterns, settings.exclude, fields, since, until, **parsed)
