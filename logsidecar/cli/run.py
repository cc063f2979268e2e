import contextlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from logsidecar.cli.options import EVERY_SETTING, SettingsCommand
from logsidecar.settings import environment, load_settings
from logsidecar.settings.loading import load_sources
from logsidecar.settings.model import COMMAND_DIR
from logsidecar.settings.starting import LastRun, settings_to_start_with

_EXAMPLES = """\b
Examples:
  logsidecar run                                  # Ray's logs, to stdout
  logsidecar run /var/log/app --sink loki+http://loki:3100
  logsidecar run ./logs --once --sink file:///tmp/all.ndjson
  logsidecar run --rotate-bytes 10MiB -- python train.py
  logsidecar run -i --merge -- python -m pdb train.py
  logsidecar run --settings-from sidecar.env      # edit that file while it runs

\b
Exit status:
  0 all delivered; 1 failure; 2 bad settings; 3 records still undelivered.
  With a COMMAND, always the command's own.
"""


class _Run(SettingsCommand):
    lists_settings = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click forgets where `--` stood, and DIR before it is optional.
        split = args.index("--") if "--" in args else len(args)
        argv = args[split + 1 :]
        if split < len(args) and not argv and not ctx.resilient_parsing:
            raise click.UsageError("Missing COMMAND after '--'.", ctx)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["argv"] = argv
        return rest

    def why_unused(self, name: str, params: Mapping[str, Any]) -> str | None:
        ends_by_itself = params["argv"] or params["flags"].get("ONCE") == str(True)
        is_idle = ends_by_itself and name in ("DONE_FILE", "LINGER")
        return " with --once or a COMMAND, as it then ends by itself" if is_idle else None

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(
    "run",
    cls=_Run,
    uses=EVERY_SETTING,
    epilog=_EXAMPLES,
    short_help="Tail, rotate, compress and forward.",
)
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(readable=False))
@click.option(
    "-i",
    "--interactive",
    is_flag=True,
    help="Pass stdin and the terminal on to COMMAND, for a pipe or a debugger.",
)
@click.option(
    "--merge", is_flag=True, help="Merge COMMAND's stderr into its stdout, in their order."
)
def command(
    directory: str | None, argv: list[str], interactive: bool, merge: bool, flags: dict[str, str]
) -> None:
    """Follow the logs under DIR: rotate them without loss, compress and forward them.

    With a COMMAND, run it with its output in files under DIR, and stop when it ends.
    """
    if directory:
        flags["DIR"] = directory
    for flag, is_given in (("--interactive", interactive), ("--merge", merge)):
        if is_given and not argv:
            click.echo(f"logsidecar: warning: {flag} has no effect without -- COMMAND", err=True)

    environ, default_dir = environment.as_started(), COMMAND_DIR if argv else ""
    load = partial(load_settings, environ, flags, default_dir=default_dir, to_run=True)
    settings = settings_to_start_with(load_sources(environ, flags), load, _last_run)
    environment.export(settings.exported)

    from logsidecar.command import Command
    from logsidecar.sidecar.process import run

    child = Command(argv, settings.dir, interactive=interactive, merges=merge) if argv else None
    run(settings, lambda sources: load(sources=sources), child, _echo)


def _last_run(state_dir: Path) -> LastRun:
    from logsidecar.inspection import CannotInspect
    from logsidecar.inspection.places.saved_state import SavedState
    from logsidecar.streams import NewerFormat
    from logsidecar.streams.state import tables

    # What keeps the state from being read is told when the sidecar opens it.
    with contextlib.suppress(CannotInspect, NewerFormat):
        with contextlib.closing(SavedState(state_dir)) as state:
            meta = state.read(tables.meta)
        return LastRun(meta.get("sinks", {}), (meta.get("settings") or {}).get("in_force"))
    return LastRun({}, None)


def _echo(*arguments: Any) -> None:
    """Most runs never need it, and it takes time to import."""
    from logsidecar.inspection.echo import echo

    echo(*arguments)
