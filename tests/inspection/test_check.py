import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.inspection.support import SESSION, ray_logs, worker
from tests.support.receiver import Receiver
from tests.support.sidecar import LOGSIDECAR, cli, environment

# Root without the capabilities that let it ignore permissions.
WITHOUT_PRIVILEGE = ("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()


def check(directory, *args, prefix=(), env=None, **settings):
    command = [*prefix, *LOGSIDECAR, "check", directory, "--json", *args]
    result = subprocess.run(command, env=environment(env, **settings), capture_output=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    failures = [each for each in report["findings"] if each["verdict"] == "failure"]
    assert result.returncode == bool(failures) == (not report["ok"])
    assert all(failure["fix"] for failure in failures)
    return report


def finding(report, phrase):
    (found,) = (each for each in report["findings"] if phrase in each["text"])
    return found


def needs(*command, what):
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"needs {what}")


def test_settings_are_shown_with_their_origin_and_without_secrets(logs):
    with Receiver() as receiver:
        given = {"sink": f"{receiver.url}/?key=hush", "sink__token": "hush", "rotate_byte": "1"}
        report = check(logs, "--disk-bytes", "1MiB", disk_bytes="5GiB", **given)
        text = cli("check", logs, **given).stdout
    shown = {name: tuple(each.values()) for name, each in report["settings"].items()}
    assert shown["LOGSIDECAR_DISK_BYTES"] == ("1MiB", "flag")
    assert shown["LOGSIDECAR_SINK__TOKEN"] == ("***", "variable")
    assert shown["LOGSIDECAR_ROTATE_BYTES"] == ("100MiB", "default")
    assert finding(report, "did you mean LOGSIDECAR_ROTATE_BYTES")["verdict"] == "warning"
    assert finding(report, "over the whole disk budget")["verdict"] == "warning"
    assert report["ok"] and not receiver.records
    assert "LOGSIDECAR_SINK__TOKEN" in text and "hush" not in text + json.dumps(report)


def test_each_sink_is_tried(logs):
    with Receiver() as up, Receiver() as down, Receiver(lambda request: 401) as locked:
        down.stop()
        sinks = {"sink_up": up.url, "sink_down": down.url, "sink_locked": locked.url}
        report = check(logs, sink_odd="carrier://pigeon", **sinks)
    assert finding(report, "up (")["verdict"] == "ok"
    assert "LOGSIDECAR_SINK_DOWN" in finding(report, "down (")["fix"]
    assert "LOGSIDECAR_SINK_LOCKED__TOKEN_FILE" in finding(report, "locked (")["fix"]
    assert "expected stdout" in finding(report, "odd (")["fix"]


@pytest.mark.parametrize(
    ("filesystem", "method", "phrase", "verdict"),
    [
        ("tmpfs", "auto", "punch works", "ok"),
        ("tmpfs", "auto", "collapse does not work", "note"),
        ("tmpfs", "collapse", "ROTATE_METHOD is collapse", "failure"),
        ("tmpfs -o size=1m", "auto", "on a disk of 1 MiB", "warning"),
        ("tmpfs -o ro", "auto", "cannot write in", "failure"),
        ("ramfs", "auto", "punch does not work", "failure"),
        ("ramfs", "truncate", "ROTATE_METHOD is truncate", "warning"),
    ],
)
def test_cuts_are_really_tried(logs, filesystem, method, phrase, verdict):
    needs("unshare", "-m", "true", what="root, to mount a filesystem")
    mounted = ("unshare", "-m", "sh", "-c", f'mount -t {filesystem} none "$0" && exec "$@"', logs)
    assert finding(check(logs, prefix=mounted, rotate_method=method), phrase)["verdict"] == verdict


def test_it_tells_what_would_happen_to_each_file(logs):
    (logs / "a.out").write_bytes(b"\x7fELF\0\0")
    (logs / "old.log").write_text("last year\n")
    (logs / "linked.log").write_text("saved\n")
    os.link(logs / "linked.log", logs / "backup")
    report = check(logs)
    assert "never be changed, not being text" in finding(report, "a.out")["text"]
    assert "once written to" in finding(report, "old.log")["text"]
    assert finding(report, "linked.log")["verdict"] == "failure"


def test_it_tells_finished_workers_from_running_ones(logs):
    if sys.platform != "linux":
        pytest.skip("needs Linux's leases")
    finished, running = (ray_logs(logs) / worker(pid) for pid in (1, 2))
    finished.write_text("x\n" * 1000)
    with running.open("a"):
        report = check(logs, finished_after="0", rotate_bytes="1KiB")
    assert finished.name in finding(report, "cut by punch now")["text"]
    assert finished.name in finding(report, "removed as finished")["text"]
    assert running.name in finding(report, "removed when finished")["text"]


def test_files_that_this_user_may_not_read_or_cut(logs):
    needs(*WITHOUT_PRIVILEGE, "true", what="setpriv")
    for name, mode in (("raylet.out", 0o444), ("raylet.err", 0)):
        (ray_logs(logs) / name).touch(mode)
    report = check(logs, prefix=WITHOUT_PRIVILEGE)
    assert "raylet.out" in finding(report, "cannot be cut")["text"]
    assert "raylet.err" in finding(report, "cannot be read")["text"]
    command = [*WITHOUT_PRIVILEGE, *LOGSIDECAR, "logs", logs, "--raw"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 1 and "raylet.err as uid" in result.stderr


@pytest.mark.parametrize(("value", "verdict"), [("0", "ok"), ("100", "failure"), (None, "warning")])
def test_rays_rotation_is_read_from_its_raylet(logs, value, verdict):
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    session = f"{SESSION}{os.getpid()}"
    (logs / session / "logs").mkdir(parents=True)
    env = {"RAY_ROTATION_MAX_BYTES": value} if value else {}
    command = ["/opt/ray/raylet", "-c", "echo; read line", f"--log_dir=/tmp/ray/{session}/logs"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, executable="/bin/sh", env=env, stdin=pipe, stdout=pipe
    ) as raylet:
        raylet.stdout.readline()
        assert finding(check(logs), f"pid {raylet.pid}")["verdict"] == verdict


def test_rays_rotation_shows_in_its_backups(logs):
    assert ray_logs(logs) and finding(check(logs), "cannot be seen")["verdict"] == "note"
    (ray_logs(logs) / f"{worker(1)}.1").touch()
    assert "RAY_ROTATION_MAX_BYTES=0" in finding(check(logs), "pipe rotation is on")["fix"]


def test_a_directory_that_is_not_there_yet_is_not_made(tmp_path):
    assert finding(check(tmp_path / "later"), "does not exist yet")["verdict"] == "warning"
    assert not list(tmp_path.iterdir())
