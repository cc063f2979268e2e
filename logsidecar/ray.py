"""All that is known about Ray: its directories, file names, markers, and which cut suits what."""

import enum
import re
from collections.abc import Mapping

from logsidecar.globs import without_backup_number

SESSION = re.compile(r"session_\d{4}-\d\d-\d\d_[\d_-]+")
_IN_LOGS = re.compile(rf"(?:^|/)({SESSION.pattern})/logs/(?:old/)?(.+)", re.DOTALL)
_FOLLOWED = re.compile(
    r"((io_|java-)?worker.*|raylet.*\.err|gcs_server.*\.err|monitor.*\.log|events/.*"
    r"|runtime_env_setup-.*|tpu_logs/.*)"
)
MARKER_NAMES = ("job_id", "task_name", "actor_name")
MAX_MARKER_BYTES = 1024
PRIVATE_DIRECTORY = "export_events"


class Role(enum.Enum):
    """How Ray itself reads a file, which decides how it may be cut."""

    FOLLOWED = "followed"  # by offset, so offsets must not move
    JOB_DRIVER = "job driver"  # whole into memory, so it must have no hole
    OTHER = "other"


def locate(path: str) -> tuple[str, str] | None:
    """The session and the name under its `logs/`, less `old/` and any backup number."""
    match = _IN_LOGS.search(path)
    return (match[1], without_backup_number(match[2])) if match else None


def role(path: str) -> Role | None:
    """None for a file outside Ray's `logs/`."""
    place = locate(path)
    if place is None:
        return None
    if place[1].startswith("job-driver-"):
        return Role.JOB_DRIVER
    return Role.FOLLOWED if _FOLLOWED.fullmatch(place[1]) else Role.OTHER


def markers_after(data: bytes, markers: Mapping[str, str]) -> dict[str, str]:
    """The markers in force after the whole lines of `data`, given those in force before."""
    found = dict(markers)
    whole_lines = data.rfind(b"\n")
    for name in MARKER_NAMES:
        prefix = f":{name}:".encode()
        start = data.rfind(prefix, 0, max(whole_lines, 0))
        if start >= 0:
            end = data.index(b"\n", start)
            if end - start <= MAX_MARKER_BYTES:
                found[name] = data[start + len(prefix) : end].decode(errors="replace").strip()
    return found
