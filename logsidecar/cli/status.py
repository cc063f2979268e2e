import contextlib
import os
import sys
import time

import click

from logsidecar.cli.options import FINDING, SettingsCommand
from logsidecar.settings import load_settings

_EXAMPLES = """\b
Examples:
  logsidecar status
  logsidecar status ./logs --watch
  logsidecar status --workers
  logsidecar status --verify
  logsidecar status --json | jq '.sinks[] | {name, lag_bytes}'

\b
Exit status:
  0, running or not; 1 no state, an account that does not add up, or damage
  that --verify found; 2 bad usage.
"""
_WATCH_S = 2
_CLEAR_SCREEN = b"\x1b[H\x1b[J"


@click.command(
    "status",
    cls=SettingsCommand,
    uses=FINDING,
    epilog=_EXAMPLES,
    short_help="Show disk, sinks and the account.",
)
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="One JSON object.")
@click.option("-w", "--watch", "again", is_flag=True, help="Show it again every 2 seconds.")
@click.option("--verify", is_flag=True, help="Check every checksum, and that offsets have no gap.")
@click.option("--workers", is_flag=True, help="Each live writer, its rate and its last line.")
def command(
    directory: str | None,
    as_json: bool,
    again: bool,
    verify: bool,
    workers: bool,
    flags: dict[str, str],
) -> None:
    """Show whether the sidecar runs, what is where, and what each sink still lacks.

    DIR is the watched directory, or a copy of its state directory.
    """
    if verify and (again or workers):
        raise click.UsageError(f"--verify cannot be used with --{'watch' if again else 'workers'}.")
    settings = load_settings(os.environ, flags | ({"DIR": directory} if directory else {}))

    from logsidecar.exits import FAILURE
    from logsidecar.inspection.places.opening import open_volume
    from logsidecar.inspection.status import document as status_document
    from logsidecar.inspection.status import workers as writers
    from logsidecar.inspection.status.verify import verify as verified
    from logsidecar.inspection.status.view import status_lines
    from logsidecar.inspection.terminal import terminal
    from logsidecar.records.encoding import dumps

    with terminal() as output, contextlib.closing(open_volume(settings)) as volume:
        volume.within = volume.within if workers else ""  # the account is of the whole
        while True:
            document = writers.workers(volume) if workers else status_document.status(volume)
            document |= {"verify": verified(volume)} if verify else {}
            if as_json:
                output.write(dumps(document) + b"\n")
            else:
                output.write(_CLEAR_SCREEN if again and output.is_tty else b"")
                lines = (writers.worker_lines if workers else status_lines)(document, output)
                output.print(lines + [""] * again)
            if not again:
                break
            time.sleep(_WATCH_S)
        if workers:
            return
        if not status_document.adds_up(document) or (verify and document["verify"]["problems"]):
            sys.exit(FAILURE)
