import sys
from contextlib import closing
from typing import Any

import click

from logsidecar.cli.options import SettingsCommand
from logsidecar.cli.selectors import CONTEXT, given, select, selectors
from logsidecar.settings import values

_EXAMPLES = """\b
Examples:
  logsidecar logs --errors                     # each crash or error, once
  logsidecar logs --top                        # what floods the log?
  logsidecar logs controller --tail 100        # files with that in their name
  logsidecar logs -f --actor Trainer --level warning
  logsidecar logs --since 15m --grep 'CUDA|OOM' -C 3
  logsidecar logs raylet.out --raw | less
  logsidecar logs --from s3://bucket/logs --job 01000000 --export ./restored

\b
Exit status:
  0 found; 1 nothing matched, or some could not be read; 2 bad usage.
"""
_CLASHES = {
    "top": ("export", "raw", "errors", "follow", "timestamps", *CONTEXT),
    "export": ("raw", "json", "errors", "follow", "timestamps", "tail", *CONTEXT),
    "raw": ("json", "errors", "timestamps"),
    "errors": ("follow", "tail", *CONTEXT),
}
_COUNT = click.IntRange(0, 9999)


@click.command(
    "logs", cls=SettingsCommand, epilog=_EXAMPLES, short_help="Read archive and live files as one."
)
@click.option("--errors", is_flag=True, help="List each distinct crash or error once.")
@click.option("--top", is_flag=True, help="List the most repeated lines; --tail says how many.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is written.")
@selectors
@click.option("-C", "--context", type=_COUNT, metavar="N", help="With --grep: N records around.")
@click.option("-B", "--before-context", type=_COUNT, metavar="N", help="N records before.")
@click.option("-A", "--after-context", type=_COUNT, metavar="N", help="N records after.")
@click.option("-t", "--timestamps", is_flag=True, help="Begin each line with its record's time.")
@click.option("--json", is_flag=True, help="One JSON object a line, as sinks get it.")
@click.option("--raw", is_flag=True, help="Exactly the bytes that were written.")
@click.option("--export", type=click.Path(), metavar="DIR", help="Restore plain files in DIR.")
def command(flags: dict[str, str], **options: Any) -> None:
    """Print the records of archive and live files, merged by time.

    A PATTERN is part of a file's path, or a glob. No sidecar needs to be running, and one that
    is running is not disturbed.
    """
    for name, others in _CLASHES.items():
        if options[name] and (clashing := given(options, others)):
            raise click.UsageError(f"--{name} cannot be used with {clashing[0]}.")
    if options["top"] and options["tail"] is None:
        options["tail"] = "10"
    settings, origin, query = select(flags, options)
    if origin and "://" in origin and options["follow"]:
        raise click.UsageError("--follow needs a directory; a bucket cannot be followed.")

    from logsidecar.exits import FAILURE
    from logsidecar.inspection.logs.answer import Answer, Form
    from logsidecar.inspection.places.opening import open_place
    from logsidecar.inspection.terminal import terminal

    export = options["export"] and values.path(options["export"])
    chosen = {
        name: options[name] for name in ("json", "raw", "errors", "top", "timestamps", "follow")
    }
    with terminal() as output, closing(open_place(settings, origin, query.since_ns)) as place:
        if not Answer(settings, place, query, Form(export=export, **chosen), output).give():
            sys.exit(FAILURE)
