"""A sidecar starts while SETTINGS_FROM holds what a running one would refuse."""

import gzip

import pytest

from tests.inspection.support import raw, ray_logs, worker
from tests.support.mounted import mount
from tests.support.reloading import CHANGED, Running, takes_one_part
from tests.support.sidecar import cli, messages, wait_for
from tests.support.writers import append, assert_same, lines, segments, text


@pytest.fixture
def run(sidecars, logs):
    return Running(sidecars, logs, {"when_sink_invalid": "outage", "rotate_bytes": "64KiB"})


@pytest.mark.parametrize(
    ("mistake", "variable"),
    [
        ({"max_files": "many"}, "MAX_FILES"),
        ({"sink_drop": "secret"}, "SINK_DROP"),
        ({"sink__drop": "se\0cret"}, "SINK__DROP"),
    ],
)
def test_a_new_one_rotates_and_sends_once_it_is_mended(run, logs, receiver, mistake, variable):
    run.start(sink=receiver.url, **mistake)
    append(logs / "app.log", b"secret\n" + text("a", 0, 5000))
    wait_for(lambda: segments(logs), "a cut")
    assert f"LOGSIDECAR_{variable}" in run.status("--json")["settings"]["refused"]
    assert f"LOGSIDECAR_{variable}" in run.sidecar.stderr and not receiver.requests
    run.change("sound again", sink=receiver.url, sink__drop="secret")
    run.stop()
    assert_same(receiver.messages, lines("a", 0, 5000))
    assert "KEEP_JSON" not in run.sidecar.stderr


def test_a_restarted_one_goes_by_the_settings_that_it_last_had(run, logs, receiver):
    copy = logs / "copy.txt"  # which must not be forwarded while its sink waits
    good = {"sink": receiver.url, "sink_copy": copy.as_uri(), "include": "*.txt"}
    good |= {"disk_bytes": "9GiB", "sink__token": "hunter2"}
    append(logs / "app.txt", text("a", 0, 10))
    run.start(**good).stop()
    for start in (10, 5000):
        run.start(sink=receiver.url, include="/app.txt", disk_bytes="9 gigs", max_age="1ms")
        append(logs / "app.txt", text("a", start, 5000 if start == 10 else 10_000))
        wait_for(lambda: segments(logs), "a cut")
        status = run.status("--json")
        assert status["disk"]["budget_bytes"] == 9 << 30 and len(receiver.records) == 10
        assert sorted(each["name"] for each in status["sinks"]) == ["copy", "default"]
        if start == 10:
            assert run.sidecar.stop() == 3
    run.change(**good)
    run.stop()
    assert_same(receiver.messages, lines("a", 0, 10_000))
    assert_same(messages(copy), lines("a", 0, 10_000))
    assert not any(b"hunter2" in each.read_bytes() for each in logs.glob(".logsidecar/state*"))


@pytest.mark.parametrize("mistake", [{"max_files": "many"}, {"sink__drop": "("}])
def test_a_batch_that_is_half_through_is_finished_with_its_filters(run, logs, receiver, mistake):
    good = {"sink": receiver.url, "sink__drop": "secret", "sink__redact_pattern": "hunter2"}
    good["drain_timeout"] = "1s"
    receiver.respond = takes_one_part(receiver)
    append(logs / "app.log", text("hunter2", 0, 1000) + b"secret\nlast\n")
    run.start(**good).sidecar.wait_until_said("is failing")
    assert run.sidecar.stop() == 3
    receiver.respond = lambda request: 200
    run.start(**good | mistake).change(CHANGED, **good)
    run.stop()
    assert len(receiver.records) == 1001
    assert not any("hunter2" in each or "secret" in each for each in receiver.messages)


@pytest.mark.parametrize("mistake", [{"max_files": "x"}, {"sink__timeout": "x"}, {"sink": "s:b"}])
def test_a_bucket_then_gets_even_the_bytes_that_give_no_record(bucket, logs, tmp_path, mistake):
    def run_once(**settings):
        named = {f"LOGSIDECAR_{name.upper()}": value for name, value in settings.items()}
        mount(tmp_path / "settings", named)
        variables = {"settings_from": tmp_path / "settings", "when_sink_invalid": "outage"}
        return cli("run", logs, "--once", env=bucket.env, **variables).returncode

    append(file := ray_logs(logs) / worker(7), b"first\n")
    assert run_once(sink=bucket.url) == 0
    append(file, b":task_name:f\n")
    append(logs / "z.log", packed := gzip.compress(text("z", 0, 100)))
    assert run_once(**{"sink": bucket.url} | mistake) == 3
    assert run_once(sink=bucket.url) == 0
    assert raw(bucket.url, worker(7), env=bucket.env) == b"first\n:task_name:f\n"
    assert raw(bucket.url, "z.log", env=bucket.env) == packed


def test_a_directory_that_it_only_fell_back_on_is_not_sent(sidecars, logs, receiver, tmp_path):
    append(logs / "other.log", b"not meant\n")
    good = f"LOGSIDECAR_DIR={tmp_path / 'meant'}\nLOGSIDECAR_SINK={receiver.url}\n".encode()
    (env_file := tmp_path / "env").write_bytes(good + b"# \xe9\n")
    variables = {"dir": logs, "settings_from": env_file, "when_sink_invalid": "outage"}
    sidecar = sidecars.start(**variables).ready()
    env_file.write_bytes(good)
    sidecar.wait_until_said("LOGSIDECAR_DIR is not the one that it started on")
    assert sidecar.stop() == 3
    assert not receiver.requests


def test_stdout_does_not_take_the_backlog_of_a_sink_that_is_gone(run, logs, receiver):
    run.start(sink=receiver.url).stop()
    append(logs / "app.log", b"one\n")
    run.start().sidecar.wait_until_said("no sink is left")
    run.change(sink=receiver.url)
    run.stop()
    assert (receiver.messages, run.sidecar.stdout_path.read_text()) == (["one"], "")


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("run", {}),
        ("run", {"when_sink_invalid": "outage", "max_age": "long"}),
        ("check", {"when_sink_invalid": "outage"}),
    ],
)
def test_otherwise_it_exits(logs, tmp_path, command, variables):
    mount(tmp_path / "settings", {"LOGSIDECAR_MAX_FILES": "many"})
    result = cli(command, logs, "--once", settings_from=tmp_path / "settings", **variables)
    assert result.returncode == 2 and "expected" in result.stderr
