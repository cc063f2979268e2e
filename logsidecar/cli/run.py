import os
from collections.abc import Mapping
from typing import Any

import click

from logsidecar.cli.options import EVERY_SETTING, SettingsCommand
from logsidecar.settings import load_settings
from logsidecar.settings.model import COMMAND_DIR

_EXAMPLES = """\b
Examples:
  logsidecar run                                  # Ray's logs, to stdout
  logsidecar run /var/log/app --sink loki+http://loki:3100
  logsidecar run ./logs --once --sink file:///tmp/all.ndjson
  logsidecar run --rotate-bytes 10MiB -- python train.py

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
        is_idle = params["argv"] and name in ("DONE_FILE", "LINGER")
        return " with a COMMAND, whose end stops it" if is_idle else None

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
def command(directory: str | None, argv: list[str], flags: dict[str, str]) -> None:
    """Follow the logs under DIR: rotate them without loss, compress and forward them.

    With a COMMAND, run it with its output in files under DIR, and stop when it ends.
    """
    if directory:
        flags["DIR"] = directory
    settings = load_settings(
        os.environ, flags, default_dir=COMMAND_DIR if argv else "", to_run=True
    )

    from logsidecar.sidecar.process import run

    run(settings, argv)
