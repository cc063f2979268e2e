"""What a sidecar starts with while SETTINGS_FROM holds a change that a running one refuses.

To exit would be a crash loop, in which nothing bounds the files. So with WHEN_SINK_INVALID=outage
it rotates as it last did. The state has no sink's options, so nothing can be sent as before.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from logsidecar.settings.changes import NEED_A_RESTART, names_a_sink, require_a_sink
from logsidecar.settings.model import PREFIX, SETTINGS, Settings, SettingsError, SinkSettings
from logsidecar.settings.sink_options import SinkOptions
from logsidecar.settings.sources import Entry, Sources


class LastRun(NamedTuple):
    sinks: dict[str, str]  # masked URLs by name
    in_force: dict[str, str] | None  # if it had SETTINGS_FROM


def settings_to_start_with(
    sources: Sources, load: Callable[..., Settings], last_run: Callable[[Path], LastRun]
) -> Settings:
    """`load` takes the `sources` and `passes_over` of `load_settings`."""
    try:
        settings = load(sources=sources)
        if settings.settings_from and _holds_on(settings) and not names_a_sink(settings):
            require_a_sink(last_run(settings.state_dir).sinks.values(), settings)
        return settings
    except SettingsError as error:
        refusal = error
    settings = load(sources=sources, passes_over=True)  # raises for a flag or a variable
    last = last_run(settings.state_dir)
    if last.in_force is not None:
        entries = {name: e for name, e in sources.settings.items() if not _is_saved(name)}
        entries |= {name: Entry(text, "the state", True) for name, text in last.in_force.items()}
        settings = load(sources=replace(sources, settings=entries), passes_over=True)
    if not _holds_on(settings):
        raise refusal
    # They get no filters, which would pass over records by settings that are not in force.
    why = f"nothing is sent until the settings are mended: {refusal}"
    sinks = [SinkSettings(name, url, SinkOptions(), why) for name, url in last.sinks.items()] or [
        SinkSettings(each.name, each.url, SinkOptions(start=each.options.start), why)
        for each in settings.sinks
    ]
    return replace(settings, sinks=tuple(sinks), refused=str(refusal))


def in_force(settings: Settings) -> dict[str, str]:
    """What to save for the next start."""
    filed = (each for each in settings.given if each.origin == "file")
    texts = {each.variable.removeprefix(PREFIX): each.shown for each in filed}
    return {name: text for name, text in texts.items() if _is_saved(name)}


def _is_saved(name: str) -> bool:
    return name in SETTINGS and name not in NEED_A_RESTART


def _holds_on(settings: Settings) -> bool:
    return settings.when_sink_invalid == "outage"
