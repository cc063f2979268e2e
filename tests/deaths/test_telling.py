"""The running sidecar tells its sinks of each death, once."""

import json
import shutil
import sys
import time
import urllib.request

import pytest

from logsidecar.records.redaction import redactor
from logsidecar.records.told_deaths import as_upload
from logsidecar.settings import load_settings
from tests.deaths.support import SEGFAULT, STOPPED_RANKS, Node, brief, told, traceback, why
from tests.inspection.support import append, output, raw, records, stamped, status_of
from tests.support.ports import free_ports
from tests.support.sidecar import cli, environment, messages, read_ndjson, wait_for


@pytest.fixture
def node(logs):
    return Node(logs, start=int(time.time()))


def once(logs, sink, **settings):
    output("run", logs, "--once", sink=sink.as_uri(), **settings)
    return told(sink)


def test_a_death_reaches_sinks_and_metrics_while_it_runs(node, logs, sink, sidecars, tmp_path):
    hook, address = tmp_path / "hook.ndjson", f"127.0.0.1:{free_ports(1)[0]}"
    only = {"sink_hook": hook.as_uri(), "sink_hook__include": "logsidecar-deaths.log"}
    sidecar = sidecars.start(logs, sink=sink.as_uri(), listen=address, labels="pod=a", **only)
    sidecar.ready()
    node.segfault(7, "Trainer", 0)
    [record] = wait_for(lambda: read_ndjson(hook))
    [death] = why(logs)
    assert record["message"] == "Trainer (pid 7) died at zoo.py:15 in step: " + death["summary"]
    assert record == record | death | {"notice": True, "level": "fatal", "pod": "a"}
    with urllib.request.urlopen(f"http://{address}/metrics") as answer:
        metrics = answer.read().decode()
    assert 'logsidecar_deaths_total{cause="segfault"} 1.0' in metrics
    assert 'logsidecar_deaths_total{cause="killed"} 0.0' in metrics
    assert sidecar.stop() == 0
    assert told(sink) == [record]
    assert status_of(logs, "--verify")["account"]["unaccounted_bytes"] == 0


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_once_across_restarts_and_at_shutdown(node, logs, sink, sidecars, end):
    sidecar = sidecars.start(logs, sink=sink.as_uri()).ready()
    node.segfault(7, "Before", 0)
    (logs / "plain.log").write_text(traceback("KeyError: 1"))
    wait_for(lambda: len(told(sink)) == 2)
    getattr(sidecar, end)()
    node.segfault(8, "Meanwhile", 1)
    sidecar = sidecars.start(logs, sink=sink.as_uri()).ready()
    node.segfault(9, "AtTheEnd", 2)
    assert sidecar.stop() == 0
    assert sorted(each.get("pid", 0) for each in once(logs, sink)) == [0, 7, 8, 9]
    assert len(why(logs)) == 4


def test_lost_state_tells_of_no_death_twice(node, logs, sink, tmp_path):
    node.segfault(7, "A", 0)
    [first] = once(logs, sink)
    for path in logs.glob(".logsidecar/state.db*"):
        path.unlink()
    assert once(logs, tmp_path / "second.ndjson") == [first]


def test_a_later_report_is_no_second_death(logs, sink, sidecars):
    sidecar = sidecars.start(logs, sink=sink.as_uri()).ready()
    with (logs / "slurm-1.out").open("a", buffering=1) as file:
        file.write(SEGFAULT.format(at=int(time.time())) + "other ranks go on\n")
        wait_for(lambda: told(sink))
        file.write("srun: error: n3: task 1: Segmentation fault (core dumped)\n")
        file.write("srun: error: n3: task 0: Terminated\n")
        wait_for(lambda: len(told(sink)) > 1)
    assert sidecar.stop() == 0
    assert brief(told(sink), "follower") == [("segfault", False), ("killed", True)]
    assert brief(why(logs), "rank") == [("segfault", 1), ("killed", 0)]


def test_a_traceback_is_told_of_only_when_its_writer_has_gone(logs, sink, sidecars):
    sidecars.start(logs, sink=sink.as_uri()).ready()
    with (logs / "a.log").open("a", buffering=1) as file:
        file.write(traceback("KeyError: 1"))
        wait_for(lambda: messages(sink))
        append(logs / "b.log", "Killed\n")
        wait_for(lambda: told(sink))
        assert brief(told(sink)) == [("killed",)]
    wait_for(lambda: len(told(sink)) == 2)


def test_why_knows_a_death_whose_files_are_gone(node, logs, sink):
    node.segfault(7, "A", 0)
    [record] = once(logs, sink)
    shutil.rmtree(node.logs)
    once(logs, sink)
    [death] = why(logs)
    assert (record | death, death["last_lines"]) == (record, ["calling the kernel"])


def test_a_setting_turns_it_off(node, logs, sink):
    node.segfault(7, "A", 0)
    assert once(logs, sink, deaths=False) == []


@pytest.mark.parametrize(
    "options",
    [
        {"sink__redact": True},
        {"sink__drop": r"^\[rank0\]: pass"},
        {"sink__exclude": "a.log"},
        {"sink__omit": "last_lines", "sink__level": "error"},
        {"sink__redact": True, "sink__keep_json": True, "parse": "off", "multiline": "^never"},
    ],
)
def test_a_death_shows_a_sink_nothing_that_it_leaves_out(logs, sink, options):
    cut = "[rank0]: pass " + "x " * 232 + "postgres://bob:hunter22222222222@db\n"
    (logs / "a.log").write_text(f"{cut}[rank0]: password=hunter2\n" + traceback("KeyError: 1"))
    assert brief(once(logs, sink, **options), "notice") == [("exception", True)]
    assert "hunter2" not in sink.read_text()
    assert ("KeyError" in sink.read_text()) == ("sink__exclude" not in options)
    assert not any(each["unaccounted_bytes"] for each in status_of(logs)["sinks"])


def test_a_dropped_crash_is_told_without_its_text(logs, sink):
    (logs / "a.log").write_text(traceback("KeyError: 'private'"))
    assert brief(once(logs, sink, sink__drop="^Traceback")) == [("exception",)]
    assert "private" not in sink.read_text()


@pytest.mark.parametrize("drop", [r"private\.py", "^private .pid", "exception|private"])
def test_drop_withholds_the_text_but_not_the_death(logs, sink, drop):
    (logs / "a.log").write_text(
        "(private pid=7) ".join(["", *traceback("KeyError: 1").splitlines(True)]).replace(
            "main.py", "private.py"
        )
    )
    [death] = once(logs, sink, sink__drop=drop)
    assert (death["cause"], "private" in json.dumps(death)) == ("exception", False)


def pem(lines):
    body = f"{'hunter2+' * 8}\n" * lines
    return f"-----BEGIN RSA PRIVATE KEY-----\n{body}hunter2=\n-----END RSA PRIVATE KEY-----\n"


PASSWORD = 'pw is "hunter2 two three four five six" ok'
SECRETS = {
    "a short key": (pem(1), "KeyError: 1", {"sink__redact": True}),
    "a key that begins earlier": (pem(25), "KeyError: 1", {"sink__redact": True}),
    "a key that a pattern matches in": (
        pem(25),
        "KeyError: 1",
        {"sink__redact": True, "sink__redact_pattern": "="},
    ),
    "a pattern over two lines": (
        "pw:\nhunter2\n",
        "KeyError: 1",
        {"sink__redact_pattern": r"pw:\n\w+"},
    ),
    "a pattern that takes the next line's word": (
        "auth token:\ntoken: hunter2\n",
        "KeyError: 1",
        {"sink__redact_pattern": r"token:\s*\S+"},
    ),
    "a dropped line that a pattern reaches into": (
        'value "open\nPRIVATE" hunter2\n',
        "KeyError: 1",
        {"sink__redact_pattern": '"[^"]*"', "sink__drop": "PRIVATE"},
    ),
    "a cut line": (
        f"{'x ' * 240}{PASSWORD}\n",
        "KeyError: 1",
        {"sink__redact_pattern": 'pw is "[^"]*"'},
    ),
    "a cut summary": (
        "",
        f"KeyError: {'x ' * 485}{PASSWORD}",
        {"sink__redact_pattern": 'pw is "[^"]*"'},
    ),
}


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_that_a_death_quotes_in_pieces(logs, sink, secret):
    said, error, options = SECRETS[secret]
    (logs / "a.log").write_text(stamped(1, "key") + said + stamped(2, "go") + traceback(error))
    [death] = once(logs, sink, multiline=r"^\d{4}-", **options)
    [chosen] = load_settings(environment(sink=sink.as_uri(), **options), {}).sinks
    uploaded = as_upload(raw(logs, "deaths"), None, redactor(chosen))
    assert ("hunter2" in json.dumps(death), b"hunter2" in uploaded) == (False, False)
    assert said == "" or death["last_lines"][-1].endswith("go")


@pytest.mark.parametrize(
    "text",
    [
        f"hunter2 {'x ' * 300}PRIVATE\n" + traceback("KeyError: 1"),
        traceback(f"KeyError: hunter2 {'x ' * 600}PRIVATE"),
    ],
    ids=["line", "summary"],
)
def test_drop_may_match_what_was_cut_off(logs, sink, text):
    (logs / "a.log").write_text(text)
    assert brief(once(logs, sink, sink__drop="PRIVATE")) == [("exception",)]
    assert "hunter2" not in sink.read_text()


@pytest.mark.parametrize("pattern", [r"[A-Z]{8}|\d{3}", r"(?<=^ssn )\d+", r"\d+(?= of alice$)"])
def test_last_lines_are_masked_once(logs, sink, pattern):
    (logs / "a.log").write_text("start\nssn 123 of alice\nend\n" + traceback("KeyError: 1"))
    [death] = once(logs, sink, sink__redact_pattern=pattern)
    assert death["last_lines"] == ["start", "ssn [REDACTED] of alice", "end"]


@pytest.mark.parametrize("message", [f"{'x ' * 400}end", "waiting …"], ids=["as CUDA's", "dots"])
def test_a_summary_that_is_whole_is_not_withheld(logs, sink, message):
    (logs / "a.log").write_text(traceback(error := f"KeyError: {message}"))
    assert brief(once(logs, sink, sink__drop="PRIVATE"), "summary") == [("exception", error)]


def test_a_bucket_gets_no_more_of_a_death_than_of_its_file(logs, bucket):
    (logs / "a.log").write_text('{ "key": "hunter2"\n' + traceback("KeyError: 1"))
    (logs / "b.log").write_text("hunter2\n" + traceback("OSError: hunter2"))
    options = {"sink__redact_pattern": '"key": "[^"]*"', "sink__exclude": "b.log"}
    output("run", logs, "--once", sink=bucket.url, env=bucket.env, **options)
    assert b"hunter2" not in raw(bucket.url, "deaths", env=bucket.env)
    assert sorted(each["summary"] for each in why(bucket.url, env=bucket.env)) == [
        *("KeyError: 1", "exception")
    ]


def patched(code):
    return (
        sys.executable,
        "-c",
        f"import runpy\n{code}\nrunpy.run_module('logsidecar', {{}}, '__main__')",
    )


def test_a_search_that_takes_long_holds_up_no_line(logs, sink, sidecars, tmp_path):
    code = f"""
import pathlib, time
from logsidecar.deaths.finder import Finder
def search(*_):
    (flag := pathlib.Path({str(flag := tmp_path / "searching")!r})).touch()
    while flag.exists():
        time.sleep(0.01)
    return ()
Finder.search = search
"""
    sidecars.start(logs, sink=sink.as_uri(), program=patched(code)).ready()
    append(logs / "a.log", SEGFAULT.format(at=1))
    wait_for(flag.exists)
    append(logs / "b.log", "meanwhile\n")
    wait_for(lambda: "meanwhile" in messages(sink))


@pytest.mark.parametrize("step", ["merging.Known.add", "blaming.find_leaders", "exits.read_exits"])
def test_a_bug_in_the_search_does_not_end_the_sidecar(logs, sink, sidecars, step):
    code = f"from logsidecar.deaths import blaming, exits, merging\n{step} = lambda *_: 1 / 0"
    cli("run", logs, "--", "sh", "-c", "echo last; exit 3", deaths=False)
    append(logs / "a.log", SEGFAULT.format(at=1))
    sidecar = sidecars.start(logs, sink=sink.as_uri(), program=patched(code)).ready()
    wait_for(lambda: "ZeroDivisionError" in sidecar.stderr)
    append(logs / "b.log", "afterwards\n")
    assert sidecar.stop() == 0
    assert "afterwards" in messages(sink)


@pytest.mark.parametrize("story", STOPPED_RANKS)
def test_the_cause_is_told_among_thousands_of_stopped_ranks(logs, sink, story):
    (logs / "slurm-1.out").write_text(STOPPED_RANKS[story])
    deaths = brief(once(logs, sink), "rank")
    assert [each for each in deaths if each[0] != "killed"] == [("out_of_memory", 4096)]


def test_a_flood_of_crashes_loses_no_line_and_is_cut_short(logs, sink, sidecars):
    sidecar = sidecars.start(logs, sink=sink.as_uri(), drain_timeout="60s").ready()
    lines = [f"F0301 14:30:05.120345 61 a.cc:8] Check failed: {n % 2}" for n in range(19_000)]
    append(logs / "a.log", "\n".join(lines) + "\n")
    assert sidecar.stop() == 0
    assert [each["message"] for each in read_ndjson(sink) if "cause" not in each] == lines
    assert 0 < len(told(sink)) <= 1000
    assert "deaths come too fast" in sidecar.stderr


def test_logs_has_the_record_but_not_as_a_file_or_a_second_error(logs, sink):
    (logs / "a.log").write_text(text := traceback("KeyError: 1"))
    assert once(logs, sink) == records(logs, "deaths")
    assert raw(logs).decode() == text
    assert json.loads(cli("logs", logs, "--errors", "--json").stdout)["count"] == 1
