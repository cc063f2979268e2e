import sys

import click

from logsidecar import direct

_EXAMPLES = """\b
Examples:
  logsidecar exec /var/log/app trainer -- python train.py --epochs 3
  logsidecar exec ./logs etl -- sh -c 'extract | load'
  logsidecar run ./logs    # elsewhere: rotate and forward those files
"""


@click.command("exec", epilog=_EXAMPLES, short_help="Become a command that writes to log files.")
@click.argument("directory", metavar="DIR")
@click.argument("name")
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("-i", "--interactive", is_flag=True, help="Pass stdin on to COMMAND.")
@click.option("--merge", is_flag=True, help="Write stderr to the .out file too, in order.")
def command(
    directory: str, name: str, argv: tuple[str, ...], interactive: bool, merge: bool
) -> None:
    """Become COMMAND, writing to DIR/NAME-<host>-<pid>.out and .err.

    COMMAND keeps this process's pid, so signals and the exit status are its own. Its stdin is
    /dev/null without -i, and Python's output is unbuffered. It never waits for the sidecar.
    """
    if not directory:
        raise click.BadParameter("it is empty", param_hint="DIR")
    try:
        direct.check_name(name)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="NAME") from None
    if not interactive and direct.has_piped_input():
        click.echo(f"logsidecar: warning: {direct.IGNORED_INPUT}", err=True)
    sys.exit(direct.become(directory, name, list(argv), keeps_stdin=interactive, merges=merge))
