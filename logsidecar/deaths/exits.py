"""How each command of `run -- COMMAND` ended, which its own output cannot show.

The list is not part of the state, as several runs may share a directory.
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from logsidecar.settings import STATE_DIR_NAME
from logsidecar.streams.format import EXITS, to_json
from logsidecar.units import KIB

_MAX_BYTES = 128 * KIB  # and as much again in the list before


class Exit(NamedTuple):
    owner: str  # the name of its files, less `.out` and `.err`
    status: int  # negative for a signal
    was_asked: bool  # it got a signal to stop, by way of `run`
    time_ns: int


def note_exit(directory: Path, owner: str, status: int, *, was_asked: bool) -> None:
    """Raises OSError."""
    path = directory / STATE_DIR_NAME / EXITS
    path.parent.mkdir(exist_ok=True)
    if path.exists() and path.stat().st_size > _MAX_BYTES:
        path.replace(f"{path}.1")
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(path, flags, 0o666), "w") as file:
        file.write(to_json(Exit(owner, status, was_asked, time.time_ns())._asdict()) + "\n")


def version(directory: Path) -> object:
    """Changes with the list."""
    with contextlib.suppress(OSError):
        status = os.stat(directory / STATE_DIR_NAME / EXITS)
        return status.st_ino, status.st_size
    return None


def read_exits(directory: Path) -> dict[str, Exit]:
    """By owner, the latest."""
    exits = {}
    for name in (f"{EXITS}.1", EXITS):
        with contextlib.suppress(OSError):
            fd = os.open(directory / STATE_DIR_NAME / name, os.O_RDONLY | os.O_NONBLOCK)
            with open(fd, "rb") as file:
                lines = (file.read(2 * _MAX_BYTES) or b"").splitlines()
            for line in lines:
                # A full disk or a power cut may have torn a line.
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    found = json.loads(line)
                    exits[found["owner"]] = Exit(*(found[key] for key in Exit._fields))
    return exits
