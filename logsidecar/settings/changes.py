"""How two sets of settings differ, and which differences a running sidecar can follow."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from logsidecar.globs import Globs
from logsidecar.settings.model import PREFIX, SETTINGS, Settings, SettingsError, SinkSettings

_LIVE = """INCLUDE EXCLUDE ROTATE_BYTES ROTATE_METHOD COMPRESSION DISK_BYTES WHEN_FULL MAX_AGE
    MAX_FILES REMOVE_FINISHED FINISHED_AFTER PARSE MULTILINE TIMEZONE LABELS DRAIN_TIMEOUT
    DRAIN_UNTIL_KILLED LINGER WHEN_SINK_INVALID"""
NEED_A_RESTART = tuple(name for name in SETTINGS if name not in _LIVE.split())


def require_a_sink(former_urls: Iterable[str], wanted: Settings) -> None:
    """stdout would take the default sink's place, and print its backlog with nothing redacted."""
    if not names_a_sink(wanted) and any(url != "stdout" for url in former_urls):
        raise SettingsError(f"no sink is left; to send to none, set {PREFIX}SINK=stdout")


def names_a_sink(settings: Settings) -> bool:
    return settings.is_given(settings.sinks[0].variable().removeprefix(PREFIX))


def differences(old: Any, new: Any) -> list[str]:
    """The names of the settings, or of a sink's options, that are not the same."""

    def value(settings: Any, name: str) -> Any:
        found = getattr(settings, name)
        return found.patterns if isinstance(found, Globs) else found

    names = (each.name for each in fields(old) if each.metadata)
    return [name.upper() for name in names if value(old, name) != value(new, name)]


def is_same_sink(old: SinkSettings, new: SinkSettings) -> bool:
    is_valid_alike = bool(old.problem) == bool(new.problem)
    return old.url == new.url and is_valid_alike and not differences(old.options, new.options)


def changed_variables(old: Settings, new: Settings) -> list[str]:
    """Only their names, as a value may be a secret."""
    changed = [PREFIX + name for name in differences(old, new)]
    before, after = ({sink.name: sink for sink in each.sinks} for each in (old, new))
    for name, sink in (before | after).items():
        was, now = before.get(name), after.get(name)
        if not (was and now and (was.url, bool(was.problem)) == (now.url, bool(now.problem))):
            changed.append(sink.variable())
        if was and now and not old.refused:  # which had no options
            changed += map(sink.variable, differences(was.options, now.options))
    return changed + sorted({name for name, _ in old.exported.items() ^ new.exported.items()})


def without_restart(started: Settings, wanted: Settings) -> tuple[Settings, list[str]]:
    """What of `wanted` can hold in a process that `started` so, and the variables that cannot."""
    names = [name for name in differences(started, wanted) if name in NEED_A_RESTART]
    kept = {name.lower(): getattr(started, name.lower()) for name in names}
    if "STATE_DIR" in names and not (started.is_given("STATE_DIR") or wanted.is_given("STATE_DIR")):
        names.remove("STATE_DIR")  # it has only followed DIR
    return replace(wanted, **kept), [PREFIX + name for name in names]
