"""Which files are one process's, as their names tell."""

import re
from collections.abc import Callable, Sequence

from logsidecar.globs import without_backup_number
from logsidecar.names import StreamName
from logsidecar.records.fields import stream_fields
from logsidecar.streams import Reader

# Given a pod and an owner, the readers of its files.
FilesOf = Callable[[str, str], Sequence[Reader]]

_OUTPUTS = (".out", ".err", "stdout.log", "stderr.log")
_WORKER = re.compile(r"worker-[0-9a-f]{56}")
_DAEMONS = (
    *("raylet", "gcs_server", "monitor", "log_monitor", "dashboard", "dashboard_agent"),
    *("runtime_env_agent", "ray_client_server"),
)


def of_worker(worker_id: str) -> str:
    return f"worker-{worker_id}"


def of_job(session: str, submission_id: str) -> str:
    return f"{session}/job-driver-{submission_id}"


def of_daemon(session: str, component: str) -> str:
    return f"{session}/{component}"


def of_stream(stream: StreamName) -> str:
    """Empty for a file of Ray's that holds no process's output. Its last part is in the path."""
    fields = stream_fields(stream)
    component, session = fields.get("component"), fields.get("session", "")
    if component == "worker" and "worker_id" in fields:
        return of_worker(fields["worker_id"])
    if component == "job_driver":
        return of_job(session, fields["submission_id"])
    if component in _DAEMONS:
        return of_daemon(session, component)
    if component:
        return ""
    file = without_backup_number(stream.file)
    return next((file.removesuffix(end) for end in _OUTPUTS if file.endswith(end)), file) or "./"


def worker_in(path: str) -> str:
    """At a glance, the owner that a worker's file would have. Empty for any other."""
    return match[0] if (match := _WORKER.search(path)) else ""


def is_errors(stream: StreamName) -> bool:
    return without_backup_number(stream.file).endswith((".err", "stderr.log"))
