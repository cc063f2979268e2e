"""Whatever befalls one sink, rotation and the other sinks go on."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.sidecar import cli, messages, wait_for
from tests.support.volumes import mounted
from tests.support.writers import allocated, append, assert_same, lines, text

# The real program, with a bug that strikes while a file exists.
WITH_A_BUG = """
import os, pkgutil
from logsidecar.cli import main
owner = pkgutil.resolve_name({owner!r})
real = getattr(owner, {name!r})
def buggy(*arguments, **keywords):
    if os.path.exists({switch!r}):
        raise RuntimeError("s3" + "cret")
    return real(*arguments, **keywords)
setattr(owner, {name!r}, buggy)
main()
"""


def assert_the_rest_goes_on(path, received, start):
    for stop in (start + 5000, start + 10_000):
        append(path, text("a", stop - 5000, stop))
        wait_for(lambda stop=stop: len(received()) == stop)
    wait_for(lambda: allocated(path) <= 64 << 10, "a cut")


def test_a_token_file_that_stalls(sidecars, logs, receiver, sink, tmp_path):
    (token := tmp_path / "token").write_text("first")
    settings = {"sink_web": receiver.url, "sink_web__token_file": token, "rotate_bytes": "64KiB"}
    sidecar = sidecars.start(logs, sink=sink.as_uri(), **settings).ready()
    token.unlink()
    os.mkfifo(token)
    assert_the_rest_goes_on(logs / "app.log", lambda: messages(sink), 0)
    assert not receiver.requests
    with token.open("w") as stalled:
        token.unlink()
        token.write_text("second")
        stalled.write("second")
    assert sidecar.stop() == 0
    assert_same(receiver.messages, lines("a", 0, 10_000))


def test_a_token_file_that_stalls_from_the_start(sidecars, logs, receiver, sink, tmp_path):
    os.mkfifo(token := tmp_path / "token")
    settings = {"sink_web": receiver.url, "sink_web__token_file": token, "rotate_bytes": "64KiB"}
    sidecar = sidecars.start(logs, sink=sink.as_uri(), drain_timeout="2s", **settings).ready()
    assert "sink web cannot be set up, which counts as an outage" in sidecar.stderr
    assert_the_rest_goes_on(logs / "app.log", lambda: messages(sink), 0)
    assert sidecar.stop() == 3
    result = cli("check", logs, sink_web__timeout="0.1s", **settings)
    assert (result.returncode, "no answer" in result.stdout) == (1, True)


def test_a_token_file_that_opens_and_then_stalls(sidecars, logs, receiver, sink, tmp_path):
    os.mkfifo(token := tmp_path / "token")
    settings = {"sink_web": receiver.url, "sink_web__token_file": token, "drain_timeout": "2s"}
    with token.open("rb+", buffering=0):
        sidecar = sidecars.start(logs, sink=sink.as_uri(), **settings).ready()
        append(logs / "app.log", b"line\n")
        wait_for(lambda: messages(sink))
        assert sidecar.stop() == 3
        assert "sink web still lacks 5 B" in sidecar.stderr
        assert cli("check", logs, sink_web__timeout="0.1s", **settings).returncode == 1


def test_a_buckets_key_file_that_stalls(sidecars, logs, receiver, sink, tmp_path):
    pytest.importorskip("obstore")
    os.mkfifo(key := tmp_path / "key.json")
    bucket = {"sink_keep": "gs://logs", "sink_keep__endpoint": receiver.url}
    env = {"GOOGLE_SERVICE_ACCOUNT": str(key)}
    sidecars.start(logs, env=env, sink=sink.as_uri(), rotate_bytes="64KiB", **bucket).ready()
    assert_the_rest_goes_on(logs / "app.log", lambda: messages(sink), 0)


def test_a_token_file_that_is_away_for_a_moment_of_the_drain(sidecars, logs, receiver, tmp_path):
    (token := tmp_path / "token").write_text("first")
    sidecar = sidecars.start(logs, sink=receiver.url, sink__token_file=token).ready()
    token.unlink()
    append(logs / "app.log", b"half a line, which only the drain sends")
    sidecar.process.send_signal(signal.SIGTERM)
    sidecar.wait_until_said("is failing")
    token.write_text("second")
    assert (sidecar.process.wait(timeout=60), len(receiver.records)) == (0, 1)


def test_a_file_sink_on_a_mount_that_hangs(sidecars, logs, receiver, tmp_path):
    if not (os.path.exists("/dev/fuse") and shutil.which("mount")):
        pytest.skip("needs /dev/fuse")
    with mounted("tmpfs", tmp_path, 1) as volume, open("/dev/fuse", "rb+", buffering=0) as fuse:
        copy = {"sink_copy": f"file://{volume.path}/all.ndjson", "rotate_bytes": "64KiB"}
        sidecar = sidecars.start(
            logs, program=volume.program, sink=receiver.url, drain_timeout="2s", **copy
        ).ready()
        options = f"fd={fuse.fileno()},rootmode=40000,user_id=0,group_id=0"
        command = [*volume.enter, "mount", "-i", "-t", "fuse", "-o", options, "hung", volume.path]
        subprocess.run(command, pass_fds=[fuse.fileno()], check=True)
        assert_the_rest_goes_on(logs / "app.log", lambda: receiver.records, 0)
        sidecar.wait_until_said("sink copy has not finished taking a batch")
        assert sidecar.stop() == 3


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("logsidecar.delivery.sinks.http:WebhookSink", "send"),
        ("logsidecar.delivery.sinks.http:WebhookSink", "position"),
        ("logsidecar.delivery.forwarder:Forwarder", "_note_in_flight"),
        ("logsidecar.records:Pipeline", "decode"),
    ],
)
def test_a_bug_is_logged_once_with_its_traceback(sidecars, logs, receiver, tmp_path, owner, name):
    (switch := tmp_path / "bug").touch()
    code = WITH_A_BUG.format(owner=owner, name=name, switch=str(switch))
    program = (sys.executable, "-c", code)
    sidecar = sidecars.start(logs, program=program, sink=receiver.url).ready()
    for file in ("a.log", "b.log"):
        append(logs / file, b"line\n")
    sidecar.wait_until_said("Traceback")
    if name != "decode":
        status = lambda: json.loads(cli("status", logs, "--json").stdout)  # noqa: E731
        wait_for(lambda: status()["sinks"][0]["failures"] >= 2)
    switch.unlink()
    assert sidecar.stop() == 0
    assert receiver.messages == ["line", "line"]
    assert (sidecar.stderr.count("Traceback"), sidecar.stderr.count("in buggy")) == (1, 1)
    assert "s3cret" not in sidecar.stderr


def test_a_sink_that_is_set_up_late_keeps_its_options(sidecars, logs, receiver, tmp_path):
    append(logs / "app.log", text("a", 0, 500))
    options = {"sink__token_file": tmp_path / "token", "sink__batch_bytes": "2KiB"}
    sidecar = sidecars.start(logs, sink=receiver.url, when_sink_invalid="outage", **options)
    sidecar.wait_until_said("is failing: it cannot be set up")
    (tmp_path / "token").write_text("late")
    wait_for(lambda: receiver.messages == lines("a", 0, 500))
    sizes = [sum(len(row["message"]) + 1 for row in each.records) for each in receiver.requests]
    assert max(sizes) <= 2048
