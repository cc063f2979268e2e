import logging
import os
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import click

from logsidecar.cli.options import SENDING, SettingsCommand
from logsidecar.cli.selectors import given, select, selectors
from logsidecar.settings import PREFIX, Settings, SinkSettings, load_settings

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  logsidecar send --from s3://bucket/logs --since 1h --sink loki+http://loki:3100
  logsidecar send --job 01000000 --sink file:///tmp/job.ndjson --sink--redact true
  logsidecar send --since 14:00 --until 14:30 --sink keep    # LOGSIDECAR_SINK_KEEP
  logsidecar send --refused

\b
Exit status:
  0 all sent; 1 nothing matched, or some could not be read; 2 bad usage;
  3 some was refused, or the sink took nothing for --drain-timeout.
"""
_PICKING = "tail since until level grep job pid actor task component"


@click.command(
    "send",
    cls=SettingsCommand,
    uses=SENDING,
    epilog=_EXAMPLES,
    short_help="Deliver again what is stored.",
)
@click.option("--refused", is_flag=True, help="Retry what the configured sinks have set aside.")
@selectors
def command(flags: dict[str, str], refused: bool, **options: Any) -> None:
    """Deliver what `logs` would select to --sink URL, or to the configured sink --sink NAME.

    Records have the ids and labels that the sidecar gives them. No sidecar needs to be running,
    and one that is running is not disturbed.
    """
    is_name = re.fullmatch(r"(?i)(?!(?:stdout|otlp)$)[\w-]+", flags.get("SINK", ""))
    name = flags.pop("SINK").lower() if is_name else ""
    settings, origin, query = select(flags, options)
    if refused:
        _check_refused(options, origin, has_patterns=bool(query.patterns))
    sinks = _chosen(settings, flags, name, all_will_do=refused)
    # A bucket is read as the configured sink would write to it, which --sink may have replaced.
    configured = load_settings(os.environ, {k: v for k, v in flags.items() if k[:4] != "SINK"})
    reading = replace(settings, sinks=configured.sinks + settings.sinks)
    labels = configured.labels if "LABELS" in flags else settings.labels

    from logsidecar.inspection.places.opening import open_place, open_volume
    from logsidecar.inspection.terminal import plain, terminal
    from logsidecar.messages import StderrHandler
    from logsidecar.sending.session import Session

    messages = StderrHandler(plain).install()
    with terminal():
        _tell_of_options(settings, configured, sinks, flags)
        session = Session(replace(settings, sinks=sinks, labels=labels), messages)
        if refused:
            with closing(open_volume(reading, origin)) as volume:
                session.send_refused(volume)
        else:
            with closing(open_place(reading, origin, query.since_ns)) as place:
                session.send_logs(place, query, is_here=not origin)
    # A sink's thread may be blocked for good, and a normal exit would wait for it.
    os._exit(session.status)


def _check_refused(options: dict[str, Any], origin: str | None, *, has_patterns: bool) -> None:
    if clashing := ["PATTERN"] * has_patterns + given(options, _PICKING.split()):
        raise click.UsageError(f"--refused cannot be used with {clashing[0]}.")
    if origin and "://" in origin:
        raise click.UsageError("--refused needs a directory; a bucket holds nothing set aside.")


def _chosen(
    settings: Settings, flags: Mapping[str, str], name: str, *, all_will_do: bool
) -> tuple[SinkSettings, ...]:
    """Sending to every configured sink by accident would repeat records in all of them."""
    known = tuple(each for each in settings.sinks if settings.is_given(_setting_of(each)))
    names = ", ".join(each.name for each in known)
    if name:
        chosen = tuple(each for each in known if each.name == name.replace("-", "_"))
        if not chosen:
            others = f", or one of the configured sinks: {names}" if known else ""
            raise click.UsageError(f"--sink names no sink; expected a URL{others}.")
        return chosen
    if flagged := tuple(each for each in known if _setting_of(each) in flags):
        return flagged
    if len(known) == 1 or (known and all_will_do):
        return known
    by_name = f", or --sink NAME for one of {names}" if known else ""
    raise click.UsageError(f"Say where to send: --sink URL{by_name}.")


def _setting_of(sink: SinkSettings) -> str:
    return sink.variable().removeprefix(PREFIX)


def _tell_of_options(
    settings: Settings,
    configured: Settings,
    sinks: tuple[SinkSettings, ...],
    flags: Mapping[str, str],
) -> None:
    for warning in settings.warnings:
        logger.warning(warning)
    for sink in sinks:
        base = f"{_setting_of(sink)}__"
        if base + "START" in flags:
            logger.warning("START has no effect on `send`; use --since")
        options = (e.variable for e in configured.given if e.variable.startswith(PREFIX + base))
        replaced = [e for e in configured.sinks if e.name == sink.name and e.url != sink.url]
        if replaced and configured.is_given(_setting_of(sink)) and (names := ", ".join(options)):
            alone = "to send without them, name the sink: --sink-again URL"
            logger.warning(f"{sink.shown_url} gets the configured sink's {names}; {alone}")
