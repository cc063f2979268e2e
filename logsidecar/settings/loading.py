"""Reads settings from variables and flags."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from logsidecar.settings import model, values
from logsidecar.settings.declaring import Setting
from logsidecar.settings.model import PREFIX, Given, Settings, SettingsError, SinkSettings
from logsidecar.settings.sink_options import SINK_OPTIONS, SinkOptions

_SINK = re.compile(r"SINK(?:_(?P<name>[A-Z0-9]+(?:_[A-Z0-9]+)*))?(?:__(?P<option>\w+))?")
# What Kubernetes injects for a Service whose name begins with "logsidecar".
_SERVICE_LINK = re.compile(r"(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)\w*)")
_SERVICE_ADDRESS = re.compile(r"(tcp|udp|sctp)://")


def load_settings(
    environ: Mapping[str, str], flags: Mapping[str, str] | None = None, *, default_dir: str = ""
) -> Settings:
    """`flags` are keyed like variables, without the prefix, and win over them."""
    flagged = {name: text for name, text in (flags or {}).items() if text}
    texts = _variables(environ) | flagged
    reader = _Reader(texts, set(flagged))
    parsed = {name.lower(): reader.value(name, setting) for name, setting in model.SETTINGS.items()}
    if default_dir and "DIR" not in texts:
        parsed["dir"] = values.path(default_dir)
    parsed["dir"] = reader.directory(parsed["dir"])
    parsed["state_dir"] = _resolved(parsed["state_dir"] or parsed["dir"] / model.STATE_DIR_NAME)
    parsed["labels"] = parsed["labels"] or {}
    if parsed["dir"].is_relative_to(parsed["state_dir"]):
        raise reader.error("STATE_DIR", "a directory of its own, which does not contain DIR")
    sinks = reader.sinks(lenient=parsed["when_sink_invalid"] == "outage")
    reader.warn_of_unknown_names()
    given, warnings = tuple(reader.given()), tuple(reader.warnings)
    return Settings(**parsed, sinks=sinks, given=given, warnings=warnings)


def _variables(environ: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for variable, raw in environ.items():
        name, text = values.clean(variable).upper(), values.clean(raw)
        if not name.startswith(PREFIX) or not text:
            continue
        if re.search(rf"[\r\n]\s*{PREFIX}\w+=", text):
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
    def __init__(self, texts: dict[str, str], flagged: set[str]) -> None:
        self._texts = texts
        self._flagged = flagged
        self._known: dict[str, Setting | None] = {}
        self.warnings: list[str] = []

    def value(self, name: str, setting: Setting) -> Any:
        self._known[name] = setting
        if name not in self._texts:
            return setting.default_value()
        if name not in self._flagged:
            raw = self._texts[name]
            self._texts[name] = values.from_variable(raw, setting.parse, secret=setting.secret)
        try:
            return setting.parse(self._texts[name])
        except ValueError as accepted:
            raise self.error(name, str(accepted)) from None

    def error(self, name: str, accepted: str) -> SettingsError:
        flag = f" (--{name.lower().replace('_', '-')})" if name in self._flagged else ""
        return SettingsError(f"{PREFIX}{name}{flag} is {self._shown(name)!r}; expected {accepted}")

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
        if "SINK_DEFAULT" in named:
            raise self.error("SINK_DEFAULT", f"another name: 'default' is that of {PREFIX}SINK")
        return tuple(self._sink(name, lenient) for name in named or ["SINK"])

    def _sink(self, base: str, lenient: bool) -> SinkSettings:
        self._known[base] = None
        name = base.removeprefix("SINK").removeprefix("_")
        if base in self._texts and base not in self._flagged:
            self._texts[base] = values.from_variable(self._texts[base], str, secret=False)
        url = self._texts.get(base, "stdout")
        if name in SINK_OPTIONS and "://" not in url and url.lower() != "stdout":
            self._known[base] = SINK_OPTIONS[name]
            raise self.error(base, f"a sink's URL; did you mean {PREFIX}SINK__{name}?")
        options: dict[str, Any] = {}
        problem = None
        for option in SINK_OPTIONS.values():
            try:
                options[option.name.lower()] = self.value(f"{base}__{option.name}", option)
            except SettingsError as error:
                if not lenient:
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
            self.warnings.append(f"{PREFIX}{name} is not a setting and has no effect{hint}")

    def given(self) -> list[Given]:
        origins = dict.fromkeys(self._texts, "variable") | dict.fromkeys(self._flagged, "flag")
        names = filter(origins.__contains__, self._known)
        return [Given(PREFIX + name, self._shown(name), origins[name]) for name in names]

    def _shown(self, name: str) -> str:
        setting, text = self._known.get(name), self._texts.get(name, "")
        if setting is None:
            return model.mask_url(text)
        return "***" if setting.secret else text
