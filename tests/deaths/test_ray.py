"""`why` and its selectors, on Ray's files. tests/ray/test_deaths.py has the real Ray."""

import json
import shutil
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.deaths.support import JOB, SEGFAULT, TIMEOUT, Node, brief, traceback, why
from tests.inspection.support import SESSION, archive, messages, numbered, output, worker
from tests.support.sidecar import cli

ACTOR_DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly.\n\tpid: {}"


@pytest.fixture
def node(logs):
    return Node(logs)


def test_a_segfault_is_no_matter_of_memory_whatever_ray_guesses(node, logs):
    node.segfault(7, "Trainer", 5)
    [death] = why(logs, timezone="UTC")
    evidence = {each["file"].partition("/logs/")[2]: each for each in death.pop("evidence")}
    assert death == {
        "time": f"{datetime.fromtimestamp(node.start + 5, UTC):%FT%T}.250000Z",
        "cause": "segfault",
        "summary": "Segmentation fault (SIGSEGV)",
        "place": "zoo.py:15 in step",
        "follower": False,
        "session": SESSION,
        "component": "worker",
        "pid": 7,
        "worker_id": f"{7:056x}",
        "job_id": JOB,
        "actor_name": "Trainer",
        "last_lines": ["calling the kernel"],
    }
    err, out = (worker(7, "ffffffff", each) for each in ("err", "out"))
    assert evidence.keys() == {err, out, "raylet.out", "events/event_RAYLET.log"}
    assert (node.logs / err).read_bytes()[evidence[err]["offset"] :].startswith(b"*** SIGSEGV")


def test_no_trace_is_killed_and_says_how_to_check(node, logs):
    node.worker(7, "Hog", "allocating\n", "ERROR:root:outlived\n" + traceback("KeyError: 1", "go"))
    node.failure(7, 5)
    [death] = why(logs)
    assert (death["cause"], "allocating" in death["last_lines"]) == ("killed", True)
    assert "OOM killer is one possibility" in death["summary"]
    assert "dmesg" in output("why", logs)


@pytest.mark.parametrize(
    ("detail", "cause", "summary"),
    [
        ("Worker exits with an exit code 3.", "exit", "Exit status 3"),
        ("With an exit code 1. The process receives a SIGTERM.", "killed", "Terminated (SIGTERM)"),
    ],
)
def test_an_orderly_end(node, logs, detail, cause, summary):
    node.worker(7, "A")
    node.failure(7, 5, detail)
    assert brief(why(logs), "summary") == [(cause, summary)]


def test_clean_exits_and_outlived_errors_are_no_deaths(node, logs):
    for pid, kind in ((7, 1), (8, 3)):
        node.worker(pid, "A", err=traceback("ValueError: logged"))
        node.disconnect(pid, 5, kind)
    node.job("fine", 9, traceback("ValueError: logged"), status=0)
    assert why(logs) == []
    assert output("why", logs).startswith("no death in the 8 files of ")


def test_a_crash_of_a_workers_child_is_not_the_workers(node, logs):
    node.worker(7, "A", err=SEGFAULT.format(at=node.start))
    with (node.logs / worker(7, "ffffffff", "err")).open("a"):
        assert why(logs) == []
    assert brief(why(logs), "pid") == [("segfault", 7)]


def test_the_memory_monitors_victims(node, logs):
    def victim(pid, kind, task):
        return (
            f"Selected to kill: ({kind}(fd43): job ID={JOB}, lease ID=00, task name={task}, "
            f"required resources={{}}, pid={pid}, actual memory used=9.5GB, "
            f"worker ID={pid:056x})\\n"
        )

    said = "2 worker(s) were killed due to the node running low on memory. Memory on the node was "
    said += "15GB used / 16GB limit\\n" + victim(7, "Actor", "Loader.__init__")
    node.event("RAYLET", 5, "Out of Memory", said + victim(8, "Task", "parse"))
    node.disconnect(7, 5, kind=4)
    node.worker(7, "Loader", "shard 3\n")
    deaths = sorted(why(logs), key=lambda each: each["pid"])
    assert brief(deaths, "actor_name", "task_name", "last_lines") == [
        ("out_of_memory", "Loader", None, ["shard 3"]),
        ("out_of_memory", None, "parse", []),
    ]
    assert "it used 9.5GB, and the node 15GB of its 16GB limit" in deaths[0]["summary"]


def test_stamps_in_another_zone_keep_the_order(logs):
    node = Node(logs, timezone(timedelta(hours=-8)))
    node.segfault(7, "First", 5)
    node.worker(8, "Second", err="Exception raised in creation task: in its creation task\n")
    node.write(worker(8, "ffffffff", "err"), traceback("OSError: no model", "__init__")[35:])
    node.disconnect(8, 9, kind=2)
    node.job("third", 20, traceback("ValueError: bad row"))
    deaths = why(logs, timezone="UTC")
    assert [each["summary"][:7] for each in deaths] == ["Segment", "OSError", "ValueEr"]
    times = [datetime.fromisoformat(each["time"]).timestamp() - node.start for each in deaths]
    assert times == [5.25, 9.25, 20.25]


def test_what_a_death_brings_down_is_folded_under_it(node, logs):
    node.worker(6, "Other")
    node.failure(6, 1)
    node.segfault(7, "TrainWorker", 5)
    for pid in (8, 9):
        node.worker(pid, "TrainWorker", err=TIMEOUT.format(rank=pid))
        node.failure(pid, 605)
    node.job("fit", 607, "(TrainWorker pid=7) hello\n" + traceback(ACTOR_DIED.format(8)))
    deaths = why(logs)
    assert brief(deaths[:2], "pid", "follower") == [("killed", 6, False), ("segfault", 7, False)]
    assert sorted(brief(deaths[2:], "follows", "job_id")) == [
        *[("collective_timeout", "TrainWorker (pid 7)", JOB)] * 2,
        ("exception", "TrainWorker (pid 7)", JOB),
    ]
    text = output("why", logs, "TrainWorker", "zoo", "fit")
    assert text.index("segfault") < text.index("then collective_timeout 2x") < text.index("job fit")


def test_unrelated_deaths_are_not_folded(node, logs):
    node.segfault(7, "Parser", 5)
    node.worker(8, "Trainer", err=TIMEOUT.format(rank=0))
    node.failure(8, 20)
    node.job("own-fault", 30, "(Parser pid=7) hello\n" + traceback("ValueError: bad row"))
    node.job("another-node", 40, traceback(ACTOR_DIED.format(99)))
    assert [each["follower"] for each in why(logs)] == [False] * 4


def test_a_crash_loop_is_one_entry(node, logs):
    for pid in range(100, 160):
        node.segfault(pid, "Replica", pid)
    assert len(why(logs)) == 60
    lines = output("why", logs).splitlines()
    assert "segfault 60x  Replica (pids 100, 101, 102 and 57 more)" in lines[0]
    assert len(lines) == 4


def test_many_kinds_of_death_still_fit_a_screen(node, logs):
    for pid in range(100, 160):
        node.segfault(pid, chr(pid // 10 + 60) + chr(pid % 10 + 97), pid)
    lines = output("why", logs).splitlines()
    assert len(lines) <= 52
    assert lines[-1].startswith("… and 40 later deaths")


def test_daemons_and_nodes(node, logs):
    node.write(
        "gcs_server.out",
        f"[{node.stamp(1)} I 5 5] (gcs_server) a.cc:1: serving\n"
        f"[{node.stamp(2)} C 5 5] (gcs_server) redis.cc:9: Check failed: context no Redis\n"
        "*** StackTrace Information ***\n/lib/libc.so.6(+0x2724a) [0x7f2c7164524a]\n\n",
    )
    node.write(
        "ray_process_exit.log",
        f"{node.stamp(3)}\tERROR scripts.py:99 -- Some Ray subprocesses exited unexpectedly:\n"
        "  gcs_server [exit code=-6 (signal 6)]\n  raylet [exit code=-9 (signal 9)]\n",
    )
    lost = f"The node with node id: {1:056x} and address: 10.0.0.7 has been marked dead because"
    node.event("GCS", 4, "RAY_NODE_REMOVED", lost)
    assert sorted(brief(why(logs), "component", "name"), key=str) == [
        ("abort", "gcs_server", None),
        ("killed", "raylet", "node 10.0.0.7"),
        ("killed", "raylet", None),
    ]


def test_a_killed_driver_and_its_job_are_one_death(node, logs):
    node.driver(55, 1)
    said = f"Driver {JOB}{'f' * 48} died. Address: 10.0.0.1:1, Pid: 55, JobId: {JOB}"
    node.event("RAYLET", 5, "RAY_DRIVER_FAILURE", said, job_id=JOB)
    node.job("big", 6, f"[{node.stamp(1)} W 55 55] net.cc:3: slow\ncollecting\n", status=137)
    assert brief(why(logs), "submission_id", "pid") == [("killed", "big", 55)]


def test_after_rotation_has_taken_the_markers_and_the_report(node, logs):
    node.worker(7, "Trainer", numbered(0, 9000).decode(), numbered(0, 9000, "warn").decode())
    node.write(worker(7, "ffffffff", "err"), SEGFAULT.format(at=node.start))
    node.failure(7, 5)
    node.write("raylet.out", f"[{node.stamp(9)} I 28 28] (raylet) a.cc:1: state\n" * 9000)
    archive(logs, deaths=False)
    [death] = why(logs)
    assert (death["cause"], death["actor_name"], len(death["evidence"])) == (
        "segfault",
        "Trainer",
        4,
    )


def test_a_bucket_has_each_pods_deaths_once(bucket, tmp_path):
    """The sidecars' own records tell of the same deaths again."""
    env = bucket.env
    head, gpu = Node(tmp_path / "head"), Node(tmp_path / "gpu")
    gpu.segfault(7, "Trainer", 5)
    head.job("fit", 7, traceback(ACTOR_DIED.format(7)))
    (tmp_path / "gpu/plain.log").write_text("password=hunter2\n" + traceback("KeyError: 'x'"))
    for pod in ("head", "gpu"):
        chosen = {"sink": bucket.url, "labels": f"cluster=c,pod={pod}", "sink__redact": True}
        output("run", tmp_path / pod, "--once", env=env, **chosen)
        shutil.rmtree(tmp_path / pod)
    assert brief(why(bucket.url, env=env), "pod", "follower") == [
        ("segfault", "gpu", False),
        ("exception", "head", True),
        ("exception", "gpu", False),
    ]
    assert brief(why(bucket.url, "--pod", "head", env=env), "follows") == [
        ("exception", "Trainer (pid 7)")
    ]
    assert messages(bucket.url, "--pod", "hea", "-g", "calling|pid: 7", env=env) != []
    assert cli("logs", "--from", bucket.url, "--pod", "head", "-g", "calling", env=env).returncode


@pytest.mark.parametrize(
    ("arguments", "pids"),
    [
        (["--actor", "load"], [8]),
        (["Trainer"], [7]),
        (["--pid", "7"], [7]),
        (["--grep", "killed"], [8]),
        (["--tail", "1"], [8]),
        (["--since", "50m"], [8]),
        (["--until", "50m"], [7]),
        (["--job", "02000000"], [8]),
        (["--session", "latest"], [7, 8]),
        (["--session", "2031"], []),
    ],
)
def test_selectors(node, logs, arguments, pids):
    node.segfault(7, "Trainer", 5)
    node.worker(8, "Loader", job="02000000")
    node.failure(8, 1800, job="02000000")
    assert [each["pid"] for each in why(logs, *arguments, timezone="UTC")] == pids


TIES = {
    "its workers' prefixes": "\x1b[36m(A pid=7)\x1b[0m from a worker",
    "its own pid": "[{stamp} W 55 55] net.cc:3: slow",
    "when it connected": "{stamp}\tINFO worker.py:2016 -- Connected to Ray cluster.",
}


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize("asked", ["fit", JOB])
def test_either_id_of_a_job_gives_its_driver_and_its_workers(node, logs, tie, asked):
    node.driver(54, 1, job="03000000")
    node.driver(55, 30)
    node.write("job-driver-fit.log", TIES[tie].format(stamp=node.stamp(30)) + "\nsay driver\n")
    node.write("job-driver-other.log", "(B pid=8) x\n(A pid=7, ip=10.0.0.9) x\nsay no\n")
    node.worker(7, "A", "say worker\n")
    node.worker(8, "B", "say no\n", job="03000000")
    earlier = logs / "session_2025-01-02_03-04-05_000006_7/logs"
    earlier.mkdir(parents=True)
    (earlier / worker(7)).write_text("say earlier\n")
    found = sorted(messages(logs, "--job", asked, "--grep", "^say"))
    assert found == ["say driver", *["say earlier"] * (asked == JOB), "say worker"]
    latest = messages(logs, "--job", asked, "--grep", "^say", "--session", "latest")
    assert sorted(latest) == ["say driver", "say worker"]


def test_the_controllers_crash_is_among_its_logs(node, logs):
    line = f"INFO {node.stamp(1)} controller 7 -- Adding 1 replica"
    node.write("serve/controller_7.log", line + "\n")
    node.worker(7, "ServeController", err=f"{line}\n{SEGFAULT.format(at=1)}")
    node.worker(8, "Other", err="not this\n")
    found = messages(logs, "controller")
    assert (found.count(line), "not this" in found) == (1, False)
    assert "Segmentation fault" in output("logs", logs, "controller", "--errors")
    assert json.loads(output("why", logs, "controller", "--json"))["pid"] == 7


def test_a_name_a_glob_and_whole_files_are_not_widened(node, logs, tmp_path):
    line = f"INFO {node.stamp(1)} controller 7 -- Adding 1 replica"
    node.write("serve/controller_7.log", f"{line}\n" * 2)
    node.worker(7, "ServeController", err=f"{line}\n{line}\n{SEGFAULT.format(at=1)}")
    for pattern in ("controller_7.log", "controller_7", "*.log", "*controller*", "serve/"):
        assert messages(logs, pattern) == [line] * 2
    assert json.loads(output("logs", logs, "controller", "--top", "--json"))["count"] == 2
    output("logs", logs, "controller", "--export", tmp_path / "out")
    assert [each.name for each in tmp_path.glob("out/**/*.*")] == ["controller_7.log"]
    archive(logs)
    for pattern in ("controller", "*.log", ".log"):
        assert output("logs", logs, pattern, "--raw") == f"{line}\n" * 2
