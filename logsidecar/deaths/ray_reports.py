"""What Ray's daemons and job supervisors say of others' deaths. They seldom know the cause."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from logsidecar.deaths import owners
from logsidecar.deaths.model import Dating, Death, Weight
from logsidecar.deaths.passages import Said
from logsidecar.records.formats import launchers
from logsidecar.records.formats.causes import Cause

_How = tuple[Cause, str, Weight]
_Found = Iterator[tuple[dict[str, Any], _How]]

_ID = "[0-9a-f]{56}"
_GONE: _How = "killed", launchers.NO_TRACE, Weight.ENDED
_BY_THE_MONITOR = "Killed by Ray's memory monitor"
_BY_DISCONNECT_TYPE: dict[str, _How] = {
    "0": _GONE,
    "2": ("exception", "Ended by an error in the user's code, says the raylet", Weight.ENDED),
    "4": ("out_of_memory", _BY_THE_MONITOR, Weight.STATUS),
}
_VICTIM = re.compile(
    r"Selected to kill: \((?P<kind>\w*)[^\n]{0,400}?(?:job ID=(?P<job_id>[0-9a-f]{8}).{0,200}?"
    r"task name=(?P<task>[^,]{1,300}).{0,1000}?|)pid=(?P<pid>\d{1,9}), "
    rf"actual memory used=(?P<used>[\d.]+GB), worker ID=(?P<worker_id>{_ID})"
)


def _status(status: str) -> _How:
    return (*launchers.of_status(int(status)), Weight.STATUS)


def _value(said: Said, key: str) -> dict[str, str]:
    """In text it follows the message, and in JSON it has a key."""
    match = re.search(rf" {key}=([0-9a-f]+)", said.text)
    own = said.fields.get("fields", {})
    value = said.fields.get(key) or own.get(key) or (match and match[1])
    return {key: value} if isinstance(value, str) else {}


def _of_raylet(said: Said) -> _Found:
    pattern = r"Disconnecting (worker|driver), graceful=(\w+), disconnect_type=([024])"
    if match := re.search(pattern, said.text):
        how = _BY_DISCONNECT_TYPE[match[3]]
        if match[2] == "true" and how is _GONE:
            how = "exit", "Exited by itself with an error, says the raylet", Weight.ENDED
        yield {"component": match[1], **_value(said, "worker_id"), **_value(said, "job_id")}, how
    elif match := re.search(r"one Ray agent failed, agent_name = (\w+)", said.text):
        yield {"component": match[1]}, ("exit", "Ended, and the raylet with it", Weight.ENDED)


def _of_events(said: Said) -> _Found:
    text, label = said.text, said.fields.get("fields", {}).get("label")
    ids = {**_value(said, "worker_id"), **_value(said, "job_id")}
    pattern = r"Worker PID: (\d{1,9}) Worker exit type: (\w+)(?:.*with an exit code (\d{1,3}))?"
    if label == "RAY_WORKER_FAILURE" and (match := re.search(pattern, text)):
        how = _status(match[3]) if int(match[3] or 0) else _GONE
        if "receives a SIGTERM" in text:
            how = _status("-15")
        if not match[2].startswith("INTENDED"):
            yield {"component": "worker", "pid": int(match[1]), **ids}, how
    elif match := re.match(rf"Driver ({_ID}) died\..* Pid: (\d{{1,9}})", text):
        yield {"component": "driver", "worker_id": match[1], "pid": int(match[2]), **ids}, _GONE
    elif label == "Out of Memory":
        yield from _victims(text)
    elif match := re.match(r"Completed a ray job (\S+) with a status FAILED", text):
        yield {"submission_id": match[1]}, ("exit", "Failed, says Ray", Weight.ENDED)
    elif match := re.match(rf"The node with node id: ({_ID}) and address: (\S+)", text):
        node = {"component": "raylet", "node_id": match[1], "name": f"node {match[2]}"}
        yield node, ("killed", "Stopped answering the head's health checks", Weight.ENDED)


def _victims(text: str) -> _Found:
    node = re.search(r"was ([\d.]+GB used / [\d.]+GB limit|[\d.]+GB / [\d.]+GB)", text)
    for match in _VICTIM.finditer(text.replace("\\n", "\n")):
        writer = {"component": "worker", "worker_id": match["worker_id"], "pid": int(match["pid"])}
        if match["task"]:
            name = "actor_name" if match["kind"] == "Actor" else "task_name"
            writer |= {"job_id": match["job_id"], name: match["task"].removesuffix(".__init__")}
        use = f"it used {match['used']}" + (f", and the node {node[1]}" if node else "")
        headline = f"{_BY_THE_MONITOR}: {use.replace(' used /', ' of its')}"
        yield writer, ("out_of_memory", headline, Weight.KILLER)


def _of_supervisor(said: Said) -> _Found:
    if match := re.search(r" entrypoint command exited with code (-?[1-9]\d{0,2})", said.text):
        yield {"submission_id": said.fields["submission_id"]}, _status(match[1])


def _of_ray_start(said: Said) -> _Found:
    for name, status in re.findall(r"(?m)^  (\w{1,40}) \[exit code=(-?\d{1,3})", said.text):
        yield {"component": name}, _status(status)


class Witness(NamedTuple):
    hints: tuple[bytes, ...]
    read: Callable[[Said], _Found]


# By component. Each record that `read` finds something in holds one of the hints.
WITNESSES = {
    "raylet": Witness(
        (b"disconnect_type=0", b"disconnect_type=2", b"disconnect_type=4", b"Ray agent failed"),
        _of_raylet,
    ),
    "events": Witness((b"_FAILURE", b"Out of Memory", b"status FAILED", b"_REMOVED"), _of_events),
    "job_supervisor": Witness((b" exited with code ",), _of_supervisor),
    "ray_process_exit": Witness((b" [exit code=",), _of_ray_start),
}


def deaths_in(said: Said) -> Iterator[Death]:
    session, component = said.fields["session"], said.fields["component"]
    dating = Dating.EPOCH if component == "events" else said.dating
    for writer, (cause, headline, weight) in WITNESSES[component].read(said):
        if "submission_id" in writer:
            writer["component"] = "job_driver"
            owner = owners.of_job(session, writer["submission_id"])
        elif "worker_id" in writer:
            owner = owners.of_worker(writer["worker_id"])
        elif writer["component"] in ("worker", "driver"):  # an older Ray does not say which
            continue
        else:
            owner = owners.of_daemon(session, writer.get("node_id") or writer["component"])
        writer, times = {"session": session, **writer}, (said.time_ns, dating, said.written_ns)
        death = Death(cause, headline, weight, *times, writer, [said.evidence], said.reader.pod)
        death.owner, death.is_reported = owner, True
        yield death
