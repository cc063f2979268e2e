"""Two new filesystems under DIR give their first files the same inode numbers."""

import json
import subprocess

import pytest

from tests.support.sidecar import environment, read_ndjson, wait_for
from tests.support.volumes import mounted
from tests.support.writers import append, assert_same, lines, text

PARTS = ("a", "b")


@pytest.fixture(params=["tmpfs", "twins"])
def volume(request, tmp_path):
    """Twins are two copies of one image, so that their files have the same generations too."""
    with mounted("tmpfs", tmp_path, 64) as made:
        for part in PARTS:
            (made.seen / part).mkdir()
        if request.param == "tmpfs":
            for part in PARTS:
                made.run("mount", "-t", "tmpfs", "tmpfs", made.path / part)
        else:
            (tmp_path / "content").mkdir()
            (tmp_path / "content/app.log").touch()
            for part in PARTS:
                made.run("mkfs.ext4", "-q", "-d", tmp_path / "content", tmp_path / part, "8M")
                made.run("mount", "-o", "loop", tmp_path / part, made.path / part)
        for part in PARTS:
            append(made.seen / part / "app.log", text(part, 0, 100))
        assert len({(made.seen / part / "app.log").stat().st_ino for part in PARTS}) == 1
        yield made


def assert_has(records, count):
    for part in PARTS:
        found = [each["message"] for each in records if each["file"].startswith(part)]
        assert_same(found, lines(part, 0, count))
    assert len({each["stream"] for each in records}) == 2


def shown(volume, *args):
    command = [*volume.program, "logs", "--json", *args]
    done = subprocess.run(command, env=environment(dir=volume.path), capture_output=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_logs_shows_both_files_with_no_sidecar(volume):
    assert_has(shown(volume), 100)


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_renames_repeat_nothing(volume, sidecars, sink, state):
    def start(*args):
        return sidecars.start(volume.path, *args, program=volume.program, sink=sink.as_uri())

    sidecar = start().ready()
    wait_for(lambda: len(read_ndjson(sink)) == 200)
    if state == "stopped":
        assert sidecar.stop() == 0
    for part in PARTS:
        (volume.seen / part / "app.log").rename(volume.seen / part / "app.log.1")
        append(volume.seen / part / "app.log.1", text(part, 100, 200))
    assert_has(shown(volume), 200)
    if state == "running":
        assert sidecar.stop() == 0
    assert start("--once").process.wait(60) == 0
    assert_has(read_ndjson(sink), 200)


def test_a_deleted_file_does_not_pass_for_its_namesake(volume, sidecars, sink):
    once = (volume.path, "--once", "--exclude")
    settings = {"program": volume.program, "sink": sink.as_uri()}
    assert sidecars.start(*once, "b/", **settings).process.wait(60) == 0
    (volume.seen / "a/app.log").unlink()
    assert_same([each["message"] for each in shown(volume, "b/app.log")], lines("b", 0, 100))
    assert sidecars.start(*once, "c/", **settings).process.wait(60) == 0
    assert_has(read_ndjson(sink), 100)
