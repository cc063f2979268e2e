"""Every setting, once. The variables, the flags and the table in the docs come from here."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import tzinfo
from pathlib import Path
from typing import Any

from logsidecar.globs import Globs
from logsidecar.settings import values

PREFIX = "LOGSIDECAR_"
STATE_DIR_NAME = ".logsidecar"


class SettingsError(Exception):
    """A setting that cannot work. The message is one line, and holds no secret."""


@dataclass(frozen=True)
class Setting:
    name: str
    parse: Callable[[str], Any]
    default: str
    help: str
    secret: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.lower().replace("_", "-")

    def default_value(self) -> Any:
        return self.parse(self.default) if self.default else None


@dataclass(frozen=True)
class Given:
    """A value that the user set. `shown` has its secrets masked."""

    variable: str
    shown: str
    origin: str


@dataclass(frozen=True)
class SinkSettings:
    """One sink. `options` has every option by its name in capitals, parsed, or None if unset.

    `problem` says why the sink cannot be set up, where that is to count as an outage.
    """

    name: str
    url: str
    options: Mapping[str, Any]
    problem: str | None = None

    def variable(self, option: str = "") -> str:
        base = PREFIX + ("SINK" if self.name == "default" else f"SINK_{self.name.upper()}")
        return f"{base}__{option}" if option else base

    @property
    def shown_url(self) -> str:
        return mask_url(self.url)


def mask_url(url: str) -> str:
    """Hides the user, the password and the values of the query."""
    address, mark, query = re.sub(r"^([\w+.-]+://)?+(?!/).*@", r"\1***@", url).partition("?")
    return address + mark + re.sub(r"(^|&)([^=&]*=)?[^&]+", r"\1\2***", query)


def _setting(parse: Callable[[str], Any], default: str, help: str) -> Any:
    return field(metadata={"setting": (parse, default, help)})


@dataclass(frozen=True)
class Settings:
    dir: Path = _setting(
        values.path,
        "/tmp/ray",
        "Directory to watch, recursively; it may appear later. In a Ray directory, only the "
        "sessions' logs/. With a command and no directory given: ./logs.",
    )
    include: Globs = _setting(
        values.globs,
        "*.log,*.out,*.err",
        "Files to follow, with their numbered backups. Ray's export_events/ is followed only "
        "if a glob names it.",
    )
    exclude: Globs | None = _setting(values.globs, "", "Files to leave out.")
    state_dir: Path = _setting(values.path, "", "State and archive. Default: DIR/.logsidecar.")
    rotate_bytes: int = _setting(
        values.size, "100MiB", "Most that a live file should occupy; 0 never changes a source file."
    )
    rotate_method: str = _setting(
        values.choice("auto", "collapse", "punch", "truncate"),
        "auto",
        "How to cut: auto, collapse, punch or truncate (which can lose lines).",
    )
    compression: str = _setting(
        values.choice("zstd", "gzip"), "zstd", "Format of the archive: zstd or gzip."
    )
    disk_bytes: int = _setting(
        values.size, "2GiB", "Budget for live files, archive and state together; 0 is no limit."
    )
    when_full: str = _setting(
        values.choice("keep", "drop-oldest"),
        "keep",
        "When only undelivered data is left to free: keep it and warn, or drop-oldest.",
    )
    max_age: float = _setting(
        values.duration, "0", "Delete archived data this old once every sink has it; 0 is never."
    )
    max_files: int = _setting(
        values.count,
        "25000",
        "Above this many live files, archive and remove finished ones; 0 is no limit.",
    )
    remove_finished: bool = _setting(
        values.switch,
        "false",
        "Under pressure, also archive and remove finished logs that are not Ray's, exec's or "
        "redirect's.",
    )
    finished_after: float = _setting(
        values.duration, "10s", "A file is finished when it has no writer and is this long idle."
    )
    parse: str | re.Pattern[str] = _setting(
        values.parse_mode,
        "auto",
        "How to find time and level: auto, off, or a regular expression with named groups.",
    )
    multiline: str | re.Pattern[str] = _setting(
        values.mode_or_regex,
        "auto",
        "How to group lines: auto, off, or a regular expression for a record's first line.",
    )
    timezone: tzinfo | None = _setting(
        values.timezone, "", "Zone of time stamps that have none. Default: the process's."
    )
    labels: dict[str, str] = _setting(values.labels, "", "key=value,... added to every record.")
    once: bool = _setting(values.switch, "false", "Handle what is there, then exit.")
    drain_timeout: float = _setting(
        values.duration,
        "20s",
        "Longest time from SIGTERM to exit; with --once, longest time without progress.",
    )
    linger: float = _setting(
        values.duration,
        "0",
        "After SIGTERM, keep tailing until the writers are gone or this time has passed. "
        "DRAIN_TIMEOUT starts after it.",
    )
    done_file: Path | None = _setting(values.path, "", "Drain and exit once this file exists.")
    termination_log: Path | None = _setting(
        values.path, "", "File that is told at exit what failed or was left undelivered."
    )
    when_sink_invalid: str = _setting(
        values.choice("exit", "outage"),
        "exit",
        "When a sink cannot be set up: exit, or report an outage while rotation goes on.",
    )
    watch: bool = _setting(
        values.switch, "true", "Use file events to notice writes sooner; false only polls."
    )
    listen: tuple[str, int] | None = _setting(
        values.address, "off", "host:port for /metrics and /healthz."
    )
    sinks: tuple[SinkSettings, ...] = ()
    given: tuple[Given, ...] = ()
    warnings: tuple[str, ...] = ()


SETTINGS = {
    f.name.upper(): Setting(f.name.upper(), *f.metadata["setting"])
    for f in fields(Settings)
    if f.metadata
}
