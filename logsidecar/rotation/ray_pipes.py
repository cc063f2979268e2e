"""Whether Ray still rotates by itself, through pipes, which is what hangs workers at exit."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from logsidecar import ray

_VARIABLE = "RAY_ROTATION_MAX_BYTES"
_FIX = f"set {_VARIABLE}=0 on every Ray container, and restart Ray"
_PIPED_BACKUP = re.compile(r"(worker-.*|raylet|gcs_server)\.(out|err)\.\d+")


class Verdict(NamedTuple):
    kind: Literal["ok", "note", "warning", "failure"]  # a note: it cannot be told yet
    text: str
    fix: str = ""


def of_this_environment() -> Verdict | None:
    value = os.environ.get(_VARIABLE)
    whose = "this environment, which a Ray started from it would have"
    return _of_value(value, whose) if value else None


def of_session(session: Path) -> Verdict:
    for pid, value in _raylets(session.name):
        return _of_value(value, f"the raylet with pid {pid}")
    with contextlib.suppress(OSError):
        for backup in filter(_PIPED_BACKUP.fullmatch, os.listdir(session / "logs")):
            return Verdict("failure", f"Ray's pipe rotation is on: it made {backup}", _FIX)
    text = "Ray's processes cannot be seen from here, and it has not rotated a worker's file"
    fix = f"to be sure, run this in Ray's container: printenv {_VARIABLE} (it should say 0)"
    return Verdict("note", text, fix)


def _of_value(value: str | None, whose: str) -> Verdict:
    if value is None:
        text = f"{_VARIABLE} is not set in {whose}, so some of Ray still writes through pipes"
        return Verdict("warning", text, _FIX)
    if value.strip() == "0":
        return Verdict("ok", f"Ray's pipe rotation is off in {whose}")
    return Verdict("failure", f"Ray's pipe rotation is on: {_VARIABLE} is {value} in {whose}", _FIX)


def newest_session(directory: Path) -> Path | None:
    candidates = [directory, *directory.parents]
    with contextlib.suppress(OSError):
        candidates += sorted(directory.glob("session_*"), reverse=True)
    return next((path for path in candidates if ray.SESSION.fullmatch(path.name)), None)


def _raylets(session: str) -> Iterator[tuple[str, str | None]]:
    """Workers inherit the raylet's environment. No other process's is read."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            program, _, arguments = (process / "cmdline").read_bytes().partition(b"\0")
            is_ours = re.search(rb"%b\b" % session.encode(), arguments)
            if os.path.basename(program) == b"raylet" and is_ours:
                entries = (process / "environ").read_bytes()
                match = re.search(rb"(?:^|\0)%b=([^\0]*)" % _VARIABLE.encode(), entries)
                yield process.name, match[1].decode(errors="replace") if match else None
