"""The group of all commands."""

import importlib

import click

from logsidecar import __version__

_COMMANDS = ("run", "exec", "why", "logs", "send", "status", "check")
_EXAMPLES = """\b
Examples:
  logsidecar run                       # follow /tmp/ray, print to stdout
  logsidecar run -- python train.py    # run a command and follow its output
  logsidecar why                       # what died, and why?
  eval "$(_LOGSIDECAR_COMPLETE=bash_source logsidecar)"    # or zsh_source, fish_source
"""


class _Commands(click.Group):
    """Imports only the command that is asked for, to start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        return command


@click.group(
    cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="logsidecar")
def group() -> None:
    """Tail, rotate without loss, compress and forward the logs of Ray and other workers."""
