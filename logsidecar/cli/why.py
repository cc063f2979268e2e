import sys
from contextlib import closing
from typing import Any

import click

from logsidecar.cli.options import SettingsCommand
from logsidecar.cli.selectors import select, selectors

_EXAMPLES = """\b
Examples:
  logsidecar why
  logsidecar why Trainer --since 1h            # by a part of its name or path
  logsidecar why --job nightly --json
  logsidecar why ./slurm-logs
  logsidecar why --from s3://bucket/logs       # every pod, after they are gone

\b
Exit status:
  0, with or without a death; 1 some could not be read; 2 bad usage.
"""


@click.command(
    "why",
    cls=SettingsCommand,
    epilog=_EXAMPLES,
    short_help="What died, why, and what it said last.",
)
@selectors
@click.option("--json", "as_json", is_flag=True, help="One JSON object for each death.")
def command(as_json: bool, flags: dict[str, str], **options: Any) -> None:
    """List each worker, daemon, rank or job that died: its cause, place and last lines.

    What failed first comes first, and what died of that is folded under it. The options choose
    among deaths as those of `logs` do among records.
    """
    settings, origin, query = select(flags, options)

    from logsidecar.exits import FAILURE
    from logsidecar.inspection.places.opening import open_place
    from logsidecar.inspection.terminal import terminal
    from logsidecar.inspection.why.answer import answer

    with terminal() as output, closing(open_place(settings, origin, query.since_ns)) as place:
        if not answer(settings, place, query, output, as_json):
            sys.exit(FAILURE)
