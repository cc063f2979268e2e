"""A flag for every setting."""

import os
import re
from collections.abc import Mapping
from typing import Any

import click

from logsidecar.exits import BAD_SETTINGS
from logsidecar.settings import SettingsError, environment, values
from logsidecar.settings.declaring import Setting
from logsidecar.settings.loading import load_sources
from logsidecar.settings.model import PREFIX, SETTINGS
from logsidecar.settings.sink_options import SINK_OPTIONS

_SINK_FLAG = re.compile(r"--sink-[\w-]+")
_SINK_HELP = "Where records go: stdout, file:///path, http(s)://…, loki+http://… and more."

# What a command may declare that it uses. SINK stands for every sink, with its options.
FINDING = frozenset(("SETTINGS_FROM", "DIR", "STATE_DIR", "INCLUDE", "EXCLUDE"))
READING = FINDING | {"PARSE", "MULTILINE", "TIMEZONE", "LABELS"}
SENDING = READING | {"SINK", "COMPRESSION", "DRAIN_TIMEOUT"}
EVERY_SETTING = SENDING.union(SETTINGS)
# A bucket is read with these options of the sink that writes to it.
_OF_A_BUCKET = ("ENDPOINT", "CA_FILE", "TLS_VERIFY", "TIMEOUT")


class _SettingFlag(click.Option):
    """Collects the text as it is, so that flags and variables are parsed by the same code."""

    def __init__(self, flag: str, *, switch: bool = False) -> None:
        name = flag.removeprefix("--").upper().replace("-", "_")

        def collect(ctx: click.Context, _: click.Parameter, given: tuple[str | bool, ...]) -> None:
            if len(given) > 1 and name.startswith("SINK") and "__" not in name:
                raise click.UsageError(f"{flag} is given twice; add a sink with --sink-NAME URL")
            if given:
                texts = given if name == "SETTINGS_FROM" else given[-1:]
                ctx.params.setdefault("flags", {})[name] = ",".join(map(str, texts))

        spellings = [f"{flag}/--no-{flag[2:]}" if switch else flag, name.lower()]
        super().__init__(spellings, multiple=True, default=(), expose_value=False, callback=collect)

    def get_help_record(self, ctx: click.Context) -> None:
        """Not among the command's own options, yet completed by the shell."""


def _described(setting: Setting) -> str:
    return f"{setting.help}  [default: {setting.default}]" if setting.default else setting.help


class SettingsCommand(click.Command):
    """Passes the flags that were given as one argument, `flags`, for `load_settings`."""

    lists_settings = False

    def __init__(self, *args: Any, uses: frozenset[str] = READING, **kwargs: Any) -> None:
        """The flag of a setting that it does not use is accepted, with a warning."""
        super().__init__(*args, **kwargs)
        self._uses = uses
        own = {flag for parameter in self.params for flag in parameter.opts}
        self._settings = [each for each in SETTINGS.values() if each.flag not in own]
        self.params.append(_SettingFlag("--sink"))
        self._switches = {each.flag for each in self._settings if each.parse is values.switch}
        for each in self._settings:
            self.params.append(_SettingFlag(each.flag, switch=each.flag in self._switches))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Sinks are named by the user, so their flags cannot be known beforehand.
        known = {flag for parameter in self.params for flag in parameter.opts}
        named = {match[0] for each in args if (match := _SINK_FLAG.match(each))}
        self.params += map(_SettingFlag, sorted(named - known))
        rest = super().parse_args(ctx, [_as_switch(each, self._switches) for each in args])
        ctx.params.setdefault("flags", {})
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        self._warn_of_unused_flags(ctx.params)
        try:
            environment.export(load_sources(os.environ, ctx.params["flags"]).exported)
            return super().invoke(ctx)
        except SettingsError as error:
            from logsidecar.messages import one_line

            click.echo(f"logsidecar: error: {one_line(str(error))}", err=True)
            ctx.exit(BAD_SETTINGS)

    def _warn_of_unused_flags(self, params: Mapping[str, Any]) -> None:
        for name in params["flags"]:
            if (why := self.why_unused(name, params)) is not None:
                flag = f"--{name.lower().replace('_', '-')}"
                unused = f"{flag} has no effect on `{self.name}`{why}"
                click.echo(f"logsidecar: warning: {unused}", err=True)

    def why_unused(self, name: str, params: Mapping[str, Any]) -> str | None:
        """The end of a sentence, or None if the setting is used."""
        if not name.startswith("SINK"):
            return None if name in self._uses else "; it is a setting of `logsidecar run`"
        if "SINK" in self._uses or _is_of_the_bucket(name, params):
            return None
        return ", which sends nothing; to send records, use `logsidecar send --sink URL`"

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        if not self.lists_settings:
            formatter.write_paragraph()
            flags = [each.flag for each in self._settings if each.name in self._uses]
            flags += ["--sink with its options"] * ("SINK" in self._uses)
            some = "" if self._uses == EVERY_SETTING else "these of "
            text = f"It also takes {some}the settings that `logsidecar run --help` lists"
            formatter.write_text(f"{text}: {', '.join(flags)}." if some else f"{text}.")
            return
        with formatter.section("Settings"):
            rows = [(each.flag, _described(each)) for each in self._settings]
            formatter.write_dl([("--sink", f"{_SINK_HELP}  [default: stdout]"), *rows])
        with formatter.section("Further sinks, and options of a sink"):
            options = "Set an option with --sink--OPTION VALUE, or --sink-NAME--OPTION VALUE:"
            formatter.write_text(f"Add a sink with --sink-NAME URL. {options}")
            formatter.write_paragraph()
            formatter.write_dl([(each.flag[2:], each.help) for each in SINK_OPTIONS.values()])
        formatter.write_paragraph()
        formatter.write_text(
            f"Every flag is also a variable: --rotate-bytes is {PREFIX}ROTATE_BYTES, and "
            f"--sink--format is {PREFIX}SINK__FORMAT. The flag wins."
        )


def _is_of_the_bucket(name: str, params: Mapping[str, Any]) -> bool:
    place = params.get("origin") or next(iter(params.get("patterns", ())), "")
    sink, _, option = name.partition("__")
    if "://" not in place:
        return False
    if option:
        return option in _OF_A_BUCKET
    has_options = any(each.startswith(f"{sink}__") for each in params["flags"])
    return has_options and params["flags"][sink].split("/")[:3] == place.split("/")[:3]


def _as_switch(argument: str, switches: set[str]) -> str:
    """`--watch=false`, as a manifest's template writes it, is `--no-watch`."""
    flag, equals, text = argument.partition("=")
    if not equals or flag not in switches:
        return argument
    try:
        return flag if values.switch(text) else f"--no-{flag[2:]}"
    except ValueError as accepted:
        raise click.UsageError(f"{flag} is {text!r}; expected {accepted}") from None
