"""How each command of `run -- COMMAND` ended, which its own output cannot show.

It stands in the register of commands and not in the state, as several runs may share a directory.
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from logsidecar.settings import STATE_DIR_NAME
from logsidecar.streams import files
from logsidecar.streams.format import COMMANDS, to_json

_MAX_BYTES = 1000


class Exit(NamedTuple):
    owner: str  # the name of its files, less `.out` and `.err`
    status: int  # negative for a signal
    was_asked: bool  # it got a signal to stop, by way of `run`
    time_ns: int


def register(directory: Path) -> Path:
    return directory / STATE_DIR_NAME / COMMANDS


def note_exit(directory: Path, owner: str, status: int, *, was_asked: bool) -> None:
    """Raises OSError. By a rename, which shows in the register's time stamp."""
    partial = register(directory) / f".{owner}"
    with partial.open("x") as file:
        file.write(to_json({"status": status, "was_asked": was_asked, "time_ns": time.time_ns()}))
    partial.replace(partial.with_name(owner))


def version(directory: Path) -> int:
    """Changes with the register."""
    with contextlib.suppress(OSError):
        return os.stat(register(directory)).st_mtime_ns
    return 0


def read_exits(directory: Path) -> dict[str, Exit]:
    exits = {}
    for path in register(directory).glob("[!.]*"):
        # The entry of a command that still runs is empty.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            with files.closing(files.open_beneath(path.parent, path.name)) as fd:
                found = json.loads(os.read(fd, _MAX_BYTES))
            ended = int(found["status"]), bool(found["was_asked"]), int(found["time_ns"])
            exits[path.name] = Exit(path.name, *ended)
    return exits
