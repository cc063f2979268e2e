"""Every setting, once. The variables, the flags and the table in the docs come from here."""

import re
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from logsidecar.globs import Globs
from logsidecar.settings import values
from logsidecar.settings.declaring import declared, setting
from logsidecar.settings.sink_options import SinkOptions

PREFIX = "LOGSIDECAR_"
STATE_DIR_NAME = ".logsidecar"
COMMAND_DIR = "logs"  # of `run -- COMMAND`


class SettingsError(Exception):
    """A setting that cannot work. The message is one line, and holds no secret."""


@dataclass(frozen=True)
class Given:
    """A value that the user set. `shown` has its secrets masked."""

    variable: str
    shown: str
    origin: str  # flag, file or variable


@dataclass(frozen=True)
class SinkSettings:
    """`problem` says why the sink cannot be set up, where that is to count as an outage."""

    name: str
    url: str
    options: SinkOptions
    problem: str | None = None

    def variable(self, option: str = "") -> str:
        base = PREFIX + ("SINK" if self.name == "default" else f"SINK_{self.name.upper()}")
        return f"{base}__{option}" if option else base

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0]

    def invalid_url(self, accepted: str) -> SettingsError:
        return SettingsError(f"{self.variable()} is {self.shown_url!r}; expected {accepted}")

    def describe_invalid(self, option: str, accepted: str) -> str:
        """For an option that is not a secret."""
        shown = str(getattr(self.options, option.lower()))
        return f"{self.variable(option)} is {shown!r}; expected {accepted}"

    @property
    def shown_url(self) -> str:
        return mask_url(self.url)


def mask_url(url: str) -> str:
    """Hides the user, the password and the values of the query."""
    address, mark, query = re.sub(r"^(?>([\w+.-]+://)?)(?!/).*@", r"\1***@", url).partition("?")
    return address + mark + re.sub(r"(^|&)([^=&]*=)?[^&]+", r"\1\2***", query)


@dataclass(frozen=True)
class Settings:
    dir: Path = setting(
        values.path,
        "/tmp/ray",
        "Directory to watch, recursively; it may appear later. In a Ray directory, only the "
        "sessions' logs/. With a command and no directory given: ./logs, where commands that read "
        "also look if there is no /tmp/ray.",
    )
    include: Globs = setting(
        values.globs,
        "*.log,*.out,*.err",
        "Files to follow, with their numbered backups. Ray's export_events/ is followed only "
        "if a glob names it.",
    )
    exclude: Globs | None = setting(values.globs, "", "Files to leave out.")
    state_dir: Path = setting(values.path, "", "State and archive. Default: DIR/.logsidecar.")
    rotate_bytes: int = setting(
        values.size, "100MiB", "Most that a live file should occupy; 0 never changes a source file."
    )
    rotate_method: str = setting(
        values.choice("auto", "collapse", "punch", "truncate"),
        "auto",
        "How to cut: auto, collapse, punch or truncate (which can lose lines).",
    )
    compression: str = setting(
        values.choice("zstd", "gzip"), "zstd", "Format of the archive: zstd or gzip."
    )
    disk_bytes: int = setting(
        values.size, "2GiB", "Budget for live files, archive and state together; 0 is no limit."
    )
    when_full: str = setting(
        values.choice("keep", "drop-oldest"),
        "keep",
        "When only undelivered data is left to free: keep it and warn, or drop-oldest.",
    )
    max_age: float = setting(
        values.duration, "0", "Delete archived data this old once every sink has it; 0 is never."
    )
    max_files: int = setting(
        values.count,
        "10000",
        "Above this many live files, archive and remove finished ones; 0 is no limit.",
    )
    remove_finished: bool = setting(
        values.switch,
        "false",
        "Under pressure, also archive and remove finished logs that are not Ray's, exec's or "
        "redirect's.",
    )
    finished_after: float = setting(
        values.duration, "10s", "A file is finished when it has no writer and is this long idle."
    )
    parse: str | re.Pattern[str] = setting(
        values.parse_mode,
        "auto",
        "How to find time and level: auto, off, or a regular expression with named groups.",
    )
    multiline: str | re.Pattern[str] = setting(
        values.mode_or_regex,
        "auto",
        "How to group lines: auto, off, or a regular expression for a record's first line.",
    )
    timezone: tzinfo | None = setting(
        values.timezone, "", "Zone of time stamps that have none. Default: the process's."
    )
    labels: dict[str, str] = setting(values.labels, "", "key=value,... added to every record.")
    deaths: bool = setting(
        values.switch, "true", "Tell the sinks of each process that dies, as `why` would."
    )
    once: bool = setting(values.switch, "false", "Handle what is there, then exit.")
    drain_timeout: float = setting(
        values.duration,
        "20s",
        "Longest time from SIGTERM to exit; with --once, longest time without progress.",
    )
    drain_until_killed: bool = setting(
        values.switch,
        "false",
        "After SIGTERM, drain with no time limit unless DRAIN_TIMEOUT is set. For use where "
        "SIGKILL follows, as in a pod.",
    )
    linger: float = setting(
        values.duration,
        "0",
        "After SIGTERM, keep tailing until the writers are gone or this time has passed. "
        "DRAIN_TIMEOUT starts after it.",
    )
    done_file: Path | None = setting(values.path, "", "Drain and exit once this file exists.")
    termination_log: Path | None = setting(
        values.path, "", "File that says what failed, or from SIGTERM on what is undelivered."
    )
    when_sink_invalid: str = setting(
        values.choice("exit", "outage"),
        "exit",
        "When a sink cannot be set up, or SETTINGS_FROM has a mistake at the start: exit, or "
        "report an outage while rotation goes on.",
    )
    watch: bool = setting(
        values.switch, "true", "Use file events to notice writes sooner; false only polls."
    )
    listen: tuple[str, int] | None = setting(
        values.address, "off", "host:port for /metrics and /healthz."
    )
    settings_from: tuple[Path, ...] | None = setting(
        values.paths,
        "",
        "Env files, or directories with one file a variable, that are read again when they change.",
    )
    sinks: tuple[SinkSettings, ...] = ()
    given: tuple[Given, ...] = ()
    warnings: tuple[str, ...] = ()
    exported: dict[str, str] = field(default_factory=dict, repr=False)  # see environment.py
    refused: str = ""  # why these stand in for the ones that were given; see starting.py
    # For a command that only reads: what is bad in SETTINGS_FROM, and a directory it did not take.
    passed_over: tuple[str, ...] = ()
    other_dir: Path | None = None

    def is_given(self, name: str) -> bool:
        return any(each.variable == PREFIX + name for each in self.given)


SETTINGS = declared(Settings)
