"""`send` from a volume."""

import os
import pty
import signal
import subprocess
import time
from collections import Counter
from itertools import count

import pytest

from tests.deaths.support import JOB, Node, told
from tests.delivery.sinks.support.servers import Index, call
from tests.inspection.support import (
    SMALL_LIMIT,
    append,
    archive,
    fingerprint,
    moment,
    numbered,
    ray_logs,
    records,
    segments,
    stamped,
    worker,
)
from tests.support.receiver import HANG
from tests.support.sidecar import LOGSIDECAR, cli, environment, messages, read_ndjson, wait_for

TRACE = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n'


def by_id(rows):
    return sorted(rows, key=lambda row: (row["stream"], row["offset"]))


def send(*args, status=0, **settings):
    done = cli("send", *args, **settings)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def job(logs):
    lines = "".join(stamped(n, f"step {n}", "INFO" if n % 100 else "ERROR") for n in range(9000))
    (ray_logs(logs) / worker(7)).write_text(f":actor_name:Trainer\n{lines}{TRACE}password=abc123\n")
    (ray_logs(logs) / worker(8)).write_text(":task_name:load\n" + "same\n" * 50 + "half")
    return logs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"redact": True, "omit": "pid,level"},
        {"level": "error", "drop": "step 100$"},
        {"repeats": "1m", "exclude": "*-7.out"},
    ],
)
def test_it_gives_what_the_sidecar_gave_and_changes_nothing(job, sink, tmp_path, options):
    options = {f"sink__{name}": value for name, value in options.items()}
    archive(job, sink=sink.as_uri(), labels="cluster=c", **options)
    before, again = fingerprint(job), tmp_path / "again.ndjson"
    done = send("--sink", again.as_uri(), dir=job, **options)
    assert by_id(read_ndjson(again)) == by_id(read_ndjson(sink))
    assert f"sent {len(read_ndjson(sink)):,} records" in done.stderr
    assert "warning" not in done.stderr
    assert fingerprint(job) == before


@pytest.mark.parametrize(
    "selectors",
    [
        ["--since", moment(4000).isoformat(), "--until", moment(4100).isoformat()],
        ["--tail", "60"],
        ["--grep", "step .*77$|KeyError"],
        ["--level", "error", "--actor", "Trainer"],
        ["*-8.out"],
    ],
)
def test_it_selects_as_logs_does(job, sink, selectors):
    archive(job)
    send("--from", job, *selectors, "--sink", sink.as_uri())
    assert by_id(read_ndjson(sink)) == by_id(records(job, *selectors))


def test_selectors_see_a_field_that_is_omitted(job, sink):
    send(job, "--level", "error", "--pid", "7", sink=sink.as_uri(), sink__omit="*")
    assert Counter(map(tuple, read_ndjson(sink))) == {("time", "message"): 91}


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [([], ["step"]), (["job-driver"], ["(A pid=7) step"]), (["-g", "pid"], ["(A pid=7) step"])],
)
def test_a_copy_is_left_out_only_for_an_original_that_is_sent(logs, sink, selectors, expected):
    (ray_logs(logs) / worker(7)).write_text("step\n")
    (ray_logs(logs) / "job-driver-a.log").write_text("(A pid=7) step\n")
    send(logs, *selectors, sink=sink.as_uri(), sink__deduplicate=True)
    assert messages(sink) == expected


def test_it_splits_and_retries(job, receiver):
    tries = count()
    receiver.respond = lambda request: (
        503 if next(tries) < 3 else 413 if len(request.body) > 200_000 else 200
    )
    send(job, "--sink", receiver.url)
    assert [row["message"] for row in receiver.records if row["pid"] == 7] == [
        row["message"] for row in records(job, "--pid", "7")
    ]


@pytest.mark.parametrize("place", [0, 5000, 8192])
def test_a_refused_record_is_named_and_the_others_arrive(logs, receiver, place):
    lines = [f"line {number:04}" for number in range(8192)]
    (logs / "a.log").write_text("\n".join([*lines[:place], "poison", *lines[place:], ""]))
    receiver.respond = lambda request: (400, {}, "no") if b"poison" in request.body else 200
    done = send(logs, "--sink", receiver.url, status=3)
    assert receiver.messages == lines
    assert "sent 8,192 records" in done.stderr
    assert f"a.log, offset {10 * place}: " in done.stderr
    assert "not sent" not in done.stderr


@pytest.mark.parametrize("answer", [503, 400])
def test_it_gives_up_and_says_what_was_not_sent(job, receiver, answer):
    receiver.respond = lambda request: answer
    done = send(job, "--sink", receiver.url, "--drain-timeout", "300ms", status=3)
    assert "sent 0 records" in done.stderr
    assert "of 2 files, beginning at offset 0 of " in done.stderr
    assert str(answer) in done.stderr.partition("gave up")[2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_the_account(logs, receiver, number):
    (logs / "a.log").write_bytes(numbered(0, 30_000))
    receiver.respond = lambda request: HANG if len(receiver.requests) > 1 else 200
    command = [*LOGSIDECAR, "send", logs, "--sink", receiver.url]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: len(receiver.requests) > 1)
        process.send_signal(number)
        said = process.communicate(timeout=60)[1]
    sent = len(receiver.records)
    assert process.returncode == 130
    assert f"sent {sent:,} records" in said
    assert f"beginning at offset {len(numbered(0, sent))} of a.log" in said
    assert "Traceback" not in said


def test_a_terminal_shows_a_bar(job, sink):
    ours, theirs = pty.openpty()
    command = [*LOGSIDECAR, "send", job, "--sink", sink.as_uri()]
    subprocess.run(command, env=environment({"TERM": "xterm"}), stderr=theirs, check=True)
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert "━" in shown


def test_beside_a_sidecar_that_cuts_and_writes_to_the_same_file(logs, sink, sidecars):
    sidecar = sidecars.start(dir=logs, sink=sink.as_uri(), rotate_bytes="256KiB").ready()
    (logs / "done.log").write_bytes(numbered(0, 20_000, "done"))
    wait_for(lambda: len(messages(sink)) == 20_000)
    command = [*LOGSIDECAR, "send", logs, "done.log", "--sink", sink.as_uri()]
    written = 0
    with subprocess.Popen(command, env=environment()) as process:

        def has_ended():
            nonlocal written
            append(logs / "live.log", numbered(written, written := written + 100))
            return process.poll() is not None

        wait_for(has_ended, pause=0.01)
    assert (process.returncode, sidecar.stop()) == (0, 0)
    times = Counter((row["file"], row["offset"]) for row in read_ndjson(sink))
    assert Counter((file, n) for (file, _), n in times.items()) == {
        ("done.log", 2): 20_000,
        ("live.log", 1): written,
    }


def test_no_sinks_file_is_sent_or_fed_to_a_sidecar(logs, sink):
    (logs / "a.log").write_text("one\n")
    archive(logs, sink=(logs / "all.log").as_uri())
    assert "would forward" in send(logs, "--sink", (logs / "b.log").as_uri(), status=2).stderr
    send(logs, "--sink", sink.as_uri())
    assert messages(sink) == ["one"]


def test_what_cannot_be_read_is_told(job, sink):
    archive(job)
    for path in (job / ".logsidecar/archive").iterdir():
        path.write_bytes(b"damaged")
    assert "could not be read" in send(job, "--sink", sink.as_uri(), status=1).stderr
    assert "half" in messages(sink)


def test_which_sink_it_sends_to(logs, tmp_path):
    (logs / "a.log").write_text("one\n")
    first, second, third = (tmp_path / name for name in "abc")
    configured = {"dir": logs, "sink": first.as_uri(), "sink_keep": second.as_uri()}
    assert "--sink URL" in send(dir=logs, status=2).stderr
    assert "default, keep" in send(**configured, status=2).stderr
    assert "default, keep" in send("--sink", "kept", **configured, status=2).stderr
    assert "did you mean" in send("a.lgo", "--sink", "keep", **configured, status=1).stderr
    send("--sink", "keep", **configured)
    done = send("--sink", third.as_uri(), sink__redact=True, **configured)
    assert "gets the configured sink's LOGSIDECAR_SINK__REDACT" in done.stderr
    assert list(map(messages, (first, second, third))) == [[], ["one"], ["one"]]


def test_opensearch_stores_nothing_twice(job):
    index = Index()
    url = f"opensearch+{index.server}/{index.name}"
    archive(job, sink=url, sink__level="error")
    send(job, "--sink", url)
    assert len(index.documents()) == len(records(job))


def test_an_index_that_makes_an_object_of_the_host_keeps_its_fields(logs):
    index = Index()
    mapping = {"properties": {"host": {"properties": {"name": {"type": "keyword"}}}}}
    assert call("PUT", f"{index.server}/{index.name}", {"mappings": mapping})[0] == 200
    (logs / "a.log").write_text("one\n")
    archive(logs, sink=f"opensearch+{index.server}/{index.name}")
    assert [(each["file"], each["message"]) for each in index.documents()] == [("a.log", "one")]


@pytest.mark.parametrize(
    "options",
    [{}, {"exclude": "worker-*"}, {"drop": "^calling"}, {"rate_limit": 1}, {"omit": "summary"}],
)
def test_deaths_are_as_the_sidecar_told_them(logs, sink, tmp_path, options):
    node = Node(logs, start=int(time.time()))
    node.segfault(7, "Trainer", 0)
    node.segfault(8, "Loader", 0)
    options = {f"sink__{name}": value for name, value in options.items()}
    archive(logs, sink=sink.as_uri(), labels="pod=a", **options)
    send("deaths", dir=logs, sink=(again := tmp_path / "again").as_uri(), **options)
    assert told(sink) and by_id(told(again)) == by_id(told(sink))


def test_a_death_is_selected_by_its_writer(logs, sink):
    node = Node(logs, start=int(time.time()))
    node.segfault(7, "Trainer", 0)
    node.segfault(8, "Loader", 0)
    archive(logs)
    send(logs, "--actor", "Loader", sink=sink.as_uri())
    assert [each["pid"] for each in told(sink)] == [8]
    assert by_id(read_ndjson(sink)) == by_id(records(logs, "--actor", "Loader"))


@pytest.mark.parametrize("job", [JOB, "fit"])
def test_either_id_of_a_job_in_the_latest_session(logs, sink, job):
    node = Node(logs)
    node.worker(7, "A", "worker\n")
    node.write("job-driver-fit.log", "(A pid=7) driver\n")
    (earlier := logs / "session_2025-01-02_03-04-05_000006_7/logs").mkdir(parents=True)
    (earlier / worker(7)).write_text("earlier\n")
    send(logs, "--job", job, "--session", "latest", sink=sink.as_uri())
    assert sorted(messages(sink)) == ["(A pid=7) driver", "worker"]


def test_the_controllers_line_is_not_left_out_of_both_its_files(logs, sink):
    node = Node(logs)
    line = f"INFO {node.stamp(1)} controller 7 -- Adding 1 replica"
    node.write("serve/controller_7.log", f"{line}\n")
    node.worker(7, "ServeController", err=f"{line}\ncrash\n")
    send(logs, "controller", sink=sink.as_uri(), sink__deduplicate=True)
    assert messages(sink) == [line, "crash"]


@pytest.mark.parametrize("name", ["a.log", "b.log"])
def test_what_expires_before_its_turn_is_not_passed_over(logs, receiver, sidecars, name):
    def respond(request):
        if len(receiver.requests) == 1:
            sidecars.start(logs, max_age="1ms", **SMALL_LIMIT)
            wait_for(lambda: not segments(logs))
        return 200

    for each in {"a.log", name}:
        (ray_logs(logs) / each).write_bytes(numbered(0, 60_000))
    archive(logs)
    receiver.respond = respond
    done = send(logs, "--sink", receiver.url, status=1)
    assert f"/{name}, from offset" in done.stderr
