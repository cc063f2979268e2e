"""Reads settings from variables, SETTINGS_FROM and flags."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from logsidecar.settings import model, values
from logsidecar.settings.declaring import Setting
from logsidecar.settings.model import PREFIX, Given, Settings, SettingsError, SinkSettings
from logsidecar.settings.sink_options import SINK_OPTIONS, SinkOptions
from logsidecar.settings.sources import FURTHER_VARIABLE, Sources, read_sources

_SINK = re.compile(r"SINK(?:_(?P<name>[A-Z0-9]+(?:_[A-Z0-9]+)*))?(?:__(?P<option>\w+))?")
# What Kubernetes injects for a Service whose name begins with "logsidecar".
_SERVICE_LINK = re.compile(r"(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)\w*)")
_SERVICE_ADDRESS = re.compile(r"(tcp|udp|sctp)://")
# Without one of these a sink could get what it is not meant to.
_NARROWING = ("SINK", "INCLUDE", "EXCLUDE", "PARSE", "MULTILINE")


class _BadValue(SettingsError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def load_settings(
    environ: Mapping[str, str],
    flags: Mapping[str, str] | None = None,
    *,
    default_dir: str = "",
    to_run: bool = False,
    sources: Sources | None = None,
    passes_over: bool = False,
) -> Settings:
    """`flags` are keyed like variables, without the prefix. They win over SETTINGS_FROM, and
    that over variables. `sources` is what it holds, if that has been read already.

    Unless they are `to_run` a sidecar, they are for reading beside one. That always `passes_over`
    what is bad in SETTINGS_FROM, and looks for DIR where `run -- COMMAND` puts it too.
    """
    flagged = {name: text for name, text in (flags or {}).items() if text}
    sources = sources or load_sources(environ, flagged)
    passes_over |= not to_run
    if sources.problems and not passes_over:
        raise SettingsError(sources.problems[0])
    reader = _Reader(_variables(environ), sources, flagged, passes_over=passes_over)
    while True:
        try:
            return _settings(reader, sources, default_dir, to_run=to_run)
        except _BadValue as error:
            reader.pass_over(error)


def _settings(reader: "_Reader", sources: Sources, default_dir: str, *, to_run: bool) -> Settings:
    reader.warnings.clear()
    if not to_run:
        reader.keep_to_the_sidecars_directories()
    parsed = {name.lower(): reader.setting(name) for name in model.SETTINGS}
    if default_dir and not reader.has("DIR"):
        parsed["dir"] = values.path(default_dir)
    elif not (to_run or reader.has("DIR")):
        parsed["dir"], parsed["other_dir"] = _likely_directory(parsed["dir"])
    parsed["dir"] = reader.directory(parsed["dir"])
    parsed["state_dir"] = _resolved(parsed["state_dir"] or parsed["dir"] / model.STATE_DIR_NAME)
    parsed["labels"] = parsed["labels"] or {}
    if parsed["dir"].is_relative_to(parsed["state_dir"]):
        raise reader.error("STATE_DIR", "a directory of its own, which does not contain DIR")
    sinks = reader.sinks(lenient=parsed["when_sink_invalid"] == "outage")
    reader.warn_of_unknown_names()
    given, warnings = tuple(reader.given()), (*sources.warnings, *reader.warnings)
    parsed |= {"exported": sources.exported, "passed_over": tuple(reader.passed_over)}
    return Settings(**parsed, sinks=sinks, given=given, warnings=warnings)


def load_sources(environ: Mapping[str, str], flags: Mapping[str, str]) -> Sources:
    reader = _Reader(_variables(environ), Sources(), flags, passes_over=False)
    return read_sources(reader.setting("SETTINGS_FROM") or (), environ)


def _likely_directory(default: Path) -> tuple[Path, Path | None]:
    """With the other one that the user may have meant."""
    if not os.path.isdir(model.COMMAND_DIR):
        return default, None
    local = _resolved(values.path(model.COMMAND_DIR))
    if not os.path.isdir(default):
        return local, None
    return default, None if local.is_relative_to(_resolved(default)) else local


def _variables(environ: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for variable, raw in environ.items():
        name, text = values.clean(variable).upper(), values.clean(raw)
        if not name.startswith(PREFIX) or not text:
            continue
        if FURTHER_VARIABLE.search(text):
            accepted = "an env file with LF or CRLF line ends"
            raise SettingsError(f"{name} holds further variables; expected {accepted}")
        name = name.removeprefix(PREFIX)
        injected = name.endswith("PORT") and _SERVICE_ADDRESS.match(text)
        if not injected and not _SERVICE_LINK.fullmatch(name):
            found[name] = raw
    return found


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


class _Reader:
    def __init__(
        self,
        variables: dict[str, str],
        sources: Sources,
        flags: Mapping[str, str],
        *,
        passes_over: bool,
    ) -> None:
        self._variables, self._flagged = variables, set(flags)
        self._filed = {name: each for name, each in sources.settings.items() if name not in flags}
        self._texts = {**variables, **{name: e.text for name, e in self._filed.items()}, **flags}
        self._exact = self._flagged | {name for name, e in self._filed.items() if e.is_exact}
        self._passes_over = passes_over
        # What could not be read may have been a sink's filter or redaction.
        self._doubt = next(iter(sources.problems), None)
        self.passed_over = list(sources.problems)
        self._known: dict[str, Setting | None] = {}
        self.warnings: list[str] = []

    def has(self, name: str) -> bool:
        return name in self._texts

    def setting(self, name: str) -> Any:
        return self.value(name, model.SETTINGS[name])

    def keep_to_the_sidecars_directories(self) -> None:
        """A sidecar that was started by variables does not move when a file names other ones."""
        moved = sorted(self._filed.keys() & {"DIR", "STATE_DIR"})
        if not moved or "DIR" not in self._variables or self._flagged & {"DIR", "STATE_DIR"}:
            return
        started = _Reader(self._variables, Sources(), {}, passes_over=False)
        if os.path.isdir(started._state_dir()) and not os.path.isdir(self._state_dir()):
            for name in moved:
                self.pass_over(_BadValue(name, f"{PREFIX}{name} needs a restart"))

    def _state_dir(self) -> Path:
        return Path(self.setting("STATE_DIR") or self.setting("DIR") / model.STATE_DIR_NAME)

    def pass_over(self, error: _BadValue) -> None:
        """Raises the error, unless it is of a file that a running sidecar may have refused."""
        name = error.name
        if not (self._passes_over and name in self._filed):
            raise error from None
        self.passed_over.append(str(error))
        if name.startswith(_NARROWING):
            self._doubt = str(error)
        del self._filed[name], self._texts[name]
        self._exact.discard(name)
        if name in self._variables:
            self._texts[name] = self._variables[name]

    def value(self, name: str, setting: Setting) -> Any:
        self._known[name] = setting
        if name not in self._texts:
            return setting.default_value()
        if name not in self._exact:
            raw = self._texts[name]
            self._texts[name] = values.from_variable(raw, setting.parse, secret=setting.secret)
        try:
            return setting.parse(self._texts[name])
        except ValueError as accepted:
            raise self.error(name, str(accepted)) from None

    def error(self, name: str, accepted: str) -> _BadValue:
        flag = f" (--{name.lower().replace('_', '-')})" if name in self._flagged else ""
        which = f"{PREFIX}{name}{flag}{self._where(name)}"
        return _BadValue(name, f"{which} is {self._shown(name)!r}; expected {accepted}")

    def _where(self, name: str) -> str:
        return f" ({self._filed[name].origin})" if name in self._filed else ""

    def directory(self, path: Path) -> Path:
        if "session_latest" in path.parts:
            # The link is absolute, so it dangles under another mount path, and it moves on.
            path = Path(*path.parts[: path.parts.index("session_latest")])
            self.warnings.append(f"session_latest moves with each Ray start, so DIR is {path}")
        if os.path.exists(path) and not os.path.isdir(path):
            raise self.error("DIR", "a directory; to follow one file, also set INCLUDE")
        return _resolved(path)

    def sinks(self, *, lenient: bool) -> tuple[SinkSettings, ...]:
        matches = [match for name in self._texts if (match := _SINK.fullmatch(name))]
        named = sorted(match[0] for match in matches if not match["option"])
        for base in named:
            self._check_name(base)
        return tuple(self._sink(name, lenient) for name in named or ["SINK"])

    def _check_name(self, base: str) -> None:
        name = base.removeprefix("SINK_")
        if base not in self._exact:
            self._texts[base] = values.from_variable(self._texts[base], str, secret=False)
            self._exact.add(base)
        if name == "DEFAULT":
            raise self.error(base, f"another name: 'default' is that of {PREFIX}SINK")
        url = self._texts[base]
        if name in SINK_OPTIONS and "://" not in url and url.lower() != "stdout":
            self._known[base] = SINK_OPTIONS[name]
            raise self.error(base, f"a sink's URL; did you mean {PREFIX}SINK__{name}?")

    def _sink(self, base: str, lenient: bool) -> SinkSettings:
        self._known[base] = None
        name = base.removeprefix("SINK").removeprefix("_")
        url = self._texts.get(base, "stdout")
        options: dict[str, Any] = {}
        problem = self._doubt
        for option in SINK_OPTIONS.values():
            variable = f"{base}__{option.name}"
            try:
                options[option.name.lower()] = self.value(variable, option)
            except SettingsError as error:
                if not (lenient or (self._passes_over and variable in self._filed)):
                    raise
                options[option.name.lower()], problem = option.default_value(), str(error)
        scheme, separator, rest = url.partition("://")
        url = scheme.lower() + separator + rest if separator else values.word(url)
        return SinkSettings(name.lower() or "default", url, SinkOptions(**options), problem)

    def warn_of_unknown_names(self) -> None:
        for name in sorted(self._texts.keys() - self._known.keys()):
            import difflib

            near = difflib.get_close_matches(name, [*self._known, "SINK"], n=1)
            hint = f"; did you mean {PREFIX}{near[0]}?" if near else ""
            sink = name.partition("__")[0]
            if _SINK.fullmatch(name) and sink not in self._known:
                hint = f": {PREFIX}{sink} is not set"
            if name in self._flagged:
                raise SettingsError(f"--{name.lower().replace('_', '-')} is not a setting{hint}")
            which = f"{PREFIX}{name}{self._where(name)}"
            self.warnings.append(f"{which} is not a setting and has no effect{hint}")

    def given(self) -> list[Given]:
        origins = dict.fromkeys(self._texts, "variable") | dict.fromkeys(self._filed, "file")
        origins |= dict.fromkeys(self._flagged, "flag")
        names = filter(origins.__contains__, self._known)
        return [Given(PREFIX + name, self._shown(name), origins[name]) for name in names]

    def _shown(self, name: str) -> str:
        setting, text = self._known.get(name), self._texts.get(name, "")
        if setting is None:
            return model.mask_url(text)
        return "***" if setting.secret else text
