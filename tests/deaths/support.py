"""Ray's ways of telling of a death, in the words of Ray 2.61, and ways to ask `why`."""

import json
import time
from datetime import UTC, datetime

from tests.inspection.support import append, output, ray_logs, worker
from tests.support.sidecar import read_ndjson

JOB = "01000000"
SEGFAULT = """\
*** SIGSEGV received at time={at} on cpu 0 ***
PC: @     0x7f196d385ad8  (unknown)  (unknown)
    @     0x7f196d25a050  (unknown)  (unknown)
Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/usr/lib/python3.11/ctypes/__init__.py", line 519 in string_at
  File "/app/zoo.py", line 15 in step

Extension modules: psutil._psutil_linux (total: 1)
"""
TIMEOUT = """\
terminate called after throwing an instance of 'c10::DistBackendError'
  what():  [Rank {rank}] Watchdog caught collective operation timeout: Timeout(ms)=600000)
"""
_STOPPED = "".join(
    f"srun: error: n{n}: tasks {8 * n}-{8 * n + 7}: Terminated\n" for n in range(512)
)
_NO_MEMORY = (
    "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0. Some have been killed.\n"
    "srun: error: n512: task 4096: Out Of Memory\n"
)
STOPPED_RANKS = {
    "the cause first": _NO_MEMORY + _STOPPED,
    "the cause last": _STOPPED + _NO_MEMORY,
}


def traceback(exception, outermost="<module>"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "/app/main.py", line 30, in {outermost}\n    fit()\n'
        f'  File "/app/main.py", line 9, in fit\n    step()\n{exception}\n'
    )


def why(place, *args, **keywords):
    lines = output("why", "--from", place, "--json", *args, **keywords).splitlines()
    return [json.loads(line) for line in lines]


def brief(deaths, *keys):
    return [(each["cause"], *(each.get(key) for key in keys)) for each in deaths]


def told(sink):
    return [each for each in read_ndjson(sink) if "cause" in each]


class Node:
    """Times are in seconds after its start, an hour ago unless that is given."""

    def __init__(self, directory, zone=UTC, start=None):
        self.logs, self._zone = ray_logs(directory), zone
        self.start = int(time.time()) - 3600 if start is None else start

    def write(self, name, text):
        (self.logs / name).parent.mkdir(exist_ok=True)
        append(self.logs / name, text)

    def stamp(self, at):
        return f"{datetime.fromtimestamp(self.start + at, self._zone):%F %T},250"

    def worker(self, pid, actor, out="", err="", job=JOB):
        for suffix, text in (("out", out), ("err", err)):
            markers = f":job_id:{job}\n:actor_name:{actor}\n"
            self.write(worker(pid, "ffffffff", suffix), markers + text)

    def event(self, source, at, label, message, **ids):
        event = {"custom_fields": ids, "label": label, "message": message, "severity": "ERROR"}
        line = json.dumps(event | {"timestamp": self.start + at})
        self.write(f"events/event_{source}.log", line + "\n")

    def disconnect(self, pid, at, kind=0, job=JOB):
        self.write(
            "raylet.out",
            f"[{self.stamp(at)} I 28 28] (raylet) node_manager.cc:1474: Disconnecting worker, "
            f"graceful={str(kind not in (0, 4)).lower()}, disconnect_type={kind}, "
            f"has_creation_task_exception=false worker_id={pid:056x} job_id={job}\n",
        )

    def failure(self, pid, at, detail="Worker unexpectedly exits. The OOM killer?", job=JOB):
        self.disconnect(pid, at, job=job)
        message = (
            "A worker died or was killed while executing a task by an unexpected system error. "
            f"Worker PID: {pid} Worker exit type: SYSTEM_ERROR Worker exit detail: {detail}"
        )
        self.event("RAYLET", at, "RAY_WORKER_FAILURE", message, worker_id=f"{pid:056x}", job_id=job)

    def segfault(self, pid, actor, at):
        self.worker(pid, actor, "calling the kernel\n", SEGFAULT.format(at=self.start + at))
        self.failure(pid, at)

    def job(self, name, at, said, status=1):
        self.write(f"job-driver-{name}.log", said)
        self.write(
            f"jobs/supervisor-{name}.log",
            f"{self.stamp(at)}\tINFO job_supervisor.py:441 -- Job {name} entrypoint command "
            f"exited with code {status} job_id=09000000\n",
        )
        outcome = "FAILED" if status else "SUCCEEDED"
        message = f"Completed a ray job {name} with a status {outcome}."
        self.event("JOBS", at + 2, "", message, submission_id=name)

    def driver(self, pid, at, job=JOB):
        name = f"python-core-driver-{job}{'f' * 48}_{pid}.log"
        self.write(name, f"[{self.stamp(at)} I {pid} {pid}] core_worker_process.cc:874: pid\n")
