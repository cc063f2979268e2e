import os

import click

from logsidecar.cli.options import EVERY_SETTING, SettingsCommand
from logsidecar.settings import load_settings

_EXAMPLES = """\b
Examples:
  logsidecar check
  logsidecar check /var/log/app --sink loki+http://loki:3100
  kubectl exec POD -c logsidecar -- logsidecar check

\b
Exit status:
  0 nothing failed, though there may be warnings; 1 a failure; 2 bad settings.
"""


@click.command(
    "check",
    cls=SettingsCommand,
    uses=EVERY_SETTING,
    epilog=_EXAMPLES,
    short_help="Will these settings work here?",
)
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="One JSON object.")
def command(directory: str | None, as_json: bool, flags: dict[str, str]) -> None:
    """Try the settings, the filesystem, the files and each sink, and say how to fix what fails.

    It takes the same flags and variables as `run`. It changes no log and delivers no record.
    """
    if directory:
        flags["DIR"] = directory
    settings = load_settings(os.environ, flags, to_run=True)

    from logsidecar.exits import FAILURE, SUCCESS
    from logsidecar.inspection.checks.report import run_checks
    from logsidecar.inspection.checks.settings import in_force
    from logsidecar.inspection.checks.view import check_document, check_lines
    from logsidecar.inspection.terminal import terminal
    from logsidecar.records.encoding import dumps

    with terminal() as output:
        given, findings = in_force(settings), run_checks(settings)
        document = check_document(given, findings)
        if as_json:
            output.write(dumps(document) + b"\n")
        else:
            output.print(list(check_lines(given, findings, output)))
    # A sink's thread may be blocked for good, and a normal exit would wait for it.
    os._exit(SUCCESS if document["ok"] else FAILURE)
