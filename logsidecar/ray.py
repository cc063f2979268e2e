"""All that is known about Ray: its directories, file names, markers, and which cut suits what."""

import enum
import re
from collections.abc import Mapping
from functools import lru_cache

import stringzilla

from logsidecar.globs import without_backup_number

SESSION = re.compile(r"session_\d{4}-\d\d-\d\d_[\d_-]+")
_IN_LOGS = re.compile(rf"(?:^|/)({SESSION.pattern})/logs/(?:old/)?(.+)", re.DOTALL)
_IN_OLD = re.compile(rf"(?:^|/){SESSION.pattern}/logs/old/")
_FOLLOWED = re.compile(
    r"((io_|java-)?worker.*|raylet.*\.err|gcs_server.*\.err|monitor.*\.log|events/.*"
    r"|runtime_env_setup-.*|tpu_logs/.*)"
)
MAX_MARKER_BYTES = 1024
PRIVATE_DIRECTORY = "export_events"

# Ray writes these into a worker's output, even after half a line. There, a space or a quote
# tells text that merely mentions a marker from the marker itself.
CONTROL_LINE = re.compile(
    r":(?P<name>job_id(?=:[0-9a-f]{8}$)|(?:task|actor)_name):"
    rf"(?P<value>(?:(?<=^:task_name:)|(?<=^:actor_name:)).{{0,{MAX_MARKER_BYTES}}}+"
    rf'|[^\s"][^"\n]{{0,{MAX_MARKER_BYTES}}}+)$'
    r'|\{"__magic_token__": "__ray_tqdm_magic_token__"'
)
CONTROL_LINE_HINTS = ("_name:", ":job_id:", "__ray_tqdm_magic_token__")
_WORKER_OUTPUT = re.compile(r"(?:io_|java-)?worker-.*")

_WORKER_ID = "(?P<worker_id>[0-9a-f]{56})"
_PID = "(?P<pid>[0-9]{1,10})"
_PRESTARTED = "ffffffff"
# The first pattern to match a name, less its extension, gives the component and the other fields.
_NAMES = (
    ("worker", rf"(?:io_)?worker-{_WORKER_ID}(?:-(?P<job_id>[0-9a-f]{{8}}))?-{_PID}"),
    ("worker", rf"java-worker-(?:.*-)?{_PID}"),
    ("core_worker", rf"\w+-core-(?:\w+_)?worker-{_WORKER_ID}_{_PID}"),
    ("core_driver", rf"\w+-core-driver-(?=(?P<job_id>.{{8}})){_WORKER_ID}_{_PID}"),
    ("job_driver", r"job-driver-(?P<submission_id>.+)"),
    ("job_supervisor", r"jobs/supervisor-(?P<submission_id>.+)"),
    ("runtime_env_setup", r"runtime_env_setup-(?:(?P<job_id>[0-9a-f]{8})|.+)"),
    ("serve_controller", rf"serve/controller_{_PID}"),
    ("serve_proxy", r"serve/proxy_.+"),
    # Either name may hold an underscore, so they can be told apart only when neither does.
    (
        "serve_replica",
        r"serve/replica_(?:(?P<application>[^_]+)_(?P<deployment>[^_]+)|.+)"
        r"_(?P<replica>[a-z0-9]{8})",
    ),
    ("events", rf"events/event_[A-Z_]+?(?:_{_PID})?"),
    ("export_events", rf"export_events/event_[A-Z_]+?(?:_{_PID})?"),
    ("dashboard", r"dashboard_[A-Z]\w+(?:\.\d+)?"),
    ("annotations", rf"annotations_{_PID}"),
    ("debug_state", r"debug_state(?:_gcs)?"),
    ("tpu", r"tpu_logs/.+"),
    ("ray_client_server", r"ray_client_server_\d+"),
    ("data", r"ray-data[/.-].*"),
    ("train", r"(?:train/)?ray-train-.*"),
    (
        "",
        r"(?P<component>raylet|gcs_server|monitor|log_monitor|dashboard|dashboard_agent"
        r"|runtime_env_agent|ray_client_server|runtime_env|ray_process_exit)(?:\.\d+)?",
    ),
)
# Only a logger writes to the `.log` of these, and to the `.out` of the first two.
_STAMPING = (
    "raylet",
    "gcs_server",
    "core_worker",
    "core_driver",
    "monitor",
    "log_monitor",
    "dashboard",
    "dashboard_agent",
    "runtime_env",
    "runtime_env_agent",
    "runtime_env_setup",
    "job_supervisor",
    "serve_controller",
    "serve_proxy",
    "serve_replica",
    "data",
    "train",
)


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


def is_retired(path: str) -> bool:
    """Ray moves a dead worker's file to `old/`, and then uses no offset that it had noted in it."""
    return "/old/" in path and bool(_IN_OLD.search(path))


def name_fields(path: str) -> dict[str, str | int]:
    """What the path of a file says about its writer. A worker's id tells even outside `logs/`."""
    if place := locate(path):
        return {"session": place[0], **_fields_of_name(place[1])}
    fields = _fields_of_name(without_backup_number(path).rpartition("/")[2])
    return fields if "worker_id" in fields else {}


def _fields_of_name(name: str) -> dict[str, str | int]:
    stem = name.rpartition(".")[0]
    for component, pattern in _NAMES:
        if match := re.fullmatch(pattern, stem):
            known = {k: v for k, v in match.groupdict().items() if v and v != _PRESTARTED}
            pid = {"pid": int(known["pid"])} if "pid" in known else {}
            return {"component": component, **known, **pid}
    return {}


@lru_cache(maxsize=512)
def stamps_every_record(path: str) -> bool:
    component, extension = name_fields(path).get("component"), without_backup_number(path)[-4:]
    return component in {".log": _STAMPING, ".out": _STAMPING[:2]}.get(extension, ())


@lru_cache(maxsize=512)
def has_markers(path: str) -> bool:
    return bool(_WORKER_OUTPUT.fullmatch(path.rpartition("/")[2]) and name_fields(path))


def marker_fields(markers: Mapping[str, str]) -> dict[str, str]:
    """The fields that markers give. A Serve replica's actor name holds two more."""
    fields = {name: value for name, value in markers.items() if value}
    kind, *names = fields.get("actor_name", "").split(":")
    if kind == "ServeReplica" and len(names) == 2:
        fields["application"], fields["deployment"] = names
    return fields


def markers_after(data: bytes, markers: Mapping[str, str]) -> dict[str, str]:
    """The markers in force after the whole lines of `data`, given those in force before."""
    found = dict(markers)
    for name in ("job_id", "task_name", "actor_name"):
        if not stringzilla.contains(data, f":{name}:"):  # several times as fast as `rfind`
            continue
        end = max(data.rfind(b"\n"), 0)
        while (hint := data.rfind(f":{name}:".encode(), 0, end)) >= 0:
            end = data.rfind(b"\n", 0, hint) + 1
            line = data[end : data.index(b"\n", hint)].decode(errors="replace").rstrip("\r")
            if (match := CONTROL_LINE.search(line)) and match["name"] == name:
                found[name] = match["value"].strip()
                break
    return found
