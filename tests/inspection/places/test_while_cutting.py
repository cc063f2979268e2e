"""No line is missed or repeated, whenever a cut falls."""

import contextlib
import signal
import subprocess
import sys

import pytest

from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.originals import original_bytes
from logsidecar.inspection.places.volume import Volume
from logsidecar.settings import load_settings
from logsidecar.streams.model import Chunk
from logsidecar.streams.tailing import content
from tests.inspection.support import (
    SMALL_LIMIT,
    append,
    archive,
    numbered,
    raw,
    ray_logs,
    status_of,
    worker,
)
from tests.support.sidecar import cli, wait_for

LINES = 150_000
# Each batch waits for the file to be cut, so that there are many cuts on any machine.
WRITER = """
import os, sys, time
from tests.inspection.support import numbered
with open(sys.argv[1], sys.argv[2], buffering=0) as file:
    for start in range(0, int(sys.argv[3]), 250):
        file.write(numbered(start, start + 250))
        time.sleep(0.001)
        while os.fstat(file.fileno()).st_blocks * 512 > 300_000:
            time.sleep(0.001)
"""
# Dies in the first collapse, before or after the system call.
KILLED_IN_A_CUT = """
import os, sys
from logsidecar.cli import main
from logsidecar.rotation import syscalls
after, collapse = sys.argv.pop(1) == "after", syscalls.collapse
def dying(fd, length):
    if after or length < 100_000:
        collapse(fd, length)
    if length >= 100_000:
        os._exit(9)
syscalls.collapse = dying
main()
"""


def open_volume(directory):
    return contextlib.closing(Volume(load_settings({}, {"DIR": str(directory)})))


@pytest.mark.parametrize(
    ("name", "mode"), [("raylet.out", "ab"), ("raylet.out", "wb"), (worker(1), "ab")]
)
def test_readers_of_a_file_that_is_being_cut(logs, sidecars, follow, name, mode):
    path, written = ray_logs(logs) / name, numbered(0, LINES)
    path.touch()
    as_bytes, as_text = follow("logs", logs, "-f", "--raw"), follow("logs", logs, "-f")
    sidecars.start(logs, **SMALL_LIMIT).ready()
    writer = subprocess.Popen([sys.executable, "-c", WRITER, path, mode, str(LINES)])
    reads = 0
    try:
        with open_volume(logs) as volume:
            while writer.poll() is None:
                (log,) = volume.readers()
                start = max(0, log.end - 200_000)
                found = b"".join(original_bytes(log, start, log.end, Gaps()))
                assert found == written[start : log.end]
                reads += 1
    finally:
        writer.kill()
    rotation = status_of(logs)["rotation"]
    assert reads > 50 and rotation["collapses"] + rotation["punches"] > 20
    last = written.splitlines(keepends=True)[-1]
    assert as_bytes.wait_for(last) == written
    shown = as_text.wait_for(last).splitlines()
    assert [line.partition(b" | ")[2] for line in shown] == written.splitlines()
    assert raw(logs) == written


@pytest.mark.parametrize("method", ["collapse", "punch", "truncate"])
@pytest.mark.parametrize("seen", [False, True])
def test_a_whole_cut_between_reading_the_state_and_the_file(logs, monkeypatch, method, seen):
    path, written = ray_logs(logs) / "raylet.out", numbered(0, 20_000)
    path.write_bytes(written[:1000])
    if seen:
        archive(logs)
    append(path, written[1000:500_000])
    read_range = content.read_range

    def after_a_cut(*args):
        monkeypatch.undo()
        archive(logs, rotate_method=method)
        append(path, written[500_000:])
        return read_range(*args)

    with open_volume(logs) as volume:
        (log,) = volume.readers()
        monkeypatch.setattr(content, "read_range", after_a_cut)
        found = log.read(2000, 100_000)
        assert content.read_range is read_range
        assert isinstance(found, Chunk) and found.data == written[2000:102_000]
        assert volume.readers() == [log] and log.end == len(written)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_sidecar_that_died_in_a_collapse(logs, sidecars, when):
    path, written = ray_logs(logs) / "raylet.out", numbered(0, 20_000)
    path.write_bytes(written[:500_000])
    program = (sys.executable, "-c", KILLED_IN_A_CUT, when)
    status = sidecars.start(logs, "--once", program=program, **SMALL_LIMIT).process.wait()
    if status == 0:
        pytest.skip("needs a filesystem that can collapse")
    assert (status, path.stat().st_size < 500_000) == (9, when == "after")
    append(path, written[500_000:])
    assert raw(logs) == written


def test_following_through_new_files_renames_and_truncation(logs, follow):
    (logs / "app.log").write_text("old\none\n")
    follower = follow("logs", logs, "-f", "--tail", "1")
    follower.wait_for(b"one")
    (logs / "app.log").rename(logs / "app.log.1")
    append(logs / "app.log.1", "two\n")
    follower.wait_for(b"two")
    (logs / "app.log").write_text("three\n")
    follower.wait_for(b"three")
    (logs / "app.log").write_text("four, and longer\n")
    shown = follower.wait_for(b"four").decode().splitlines()
    assert shown == [f"app | {each}" for each in ("one", "two", "three", "four, and longer")]
    follower.process.send_signal(signal.SIGINT)
    assert (follower.process.wait(), follower.stderr_path.read_text()) == (130, "")


def test_following_a_file_that_the_sidecar_removes(logs, sidecars, follow):
    directory = ray_logs(logs)
    follower = follow("logs", logs, "-f", "--raw")
    sidecars.start(logs, max_files=1, finished_after="100ms", **SMALL_LIMIT).ready()
    for pid in range(1, 30):
        (directory / worker(pid)).write_text(f"worker {pid}\n")
    wait_for(lambda: len(list(directory.iterdir())) < 5, "removals")
    (directory / "raylet.out").write_text("the end\n")
    expected = sorted([b"the end", *(b"worker %d" % pid for pid in range(1, 30))])
    for line in expected:  # files are in no order among each other
        shown = follower.wait_for(line + b"\n")
    assert sorted(shown.splitlines()) == expected
    assert sorted(raw(logs).splitlines()) == expected


def test_following_with_grep_waits_for_the_whole_trace(logs, follow):
    path = logs / "app.log"
    path.write_bytes(numbered(0, 9000) + b"needle\n")
    follower = follow("logs", logs, "-f", "--grep", "needle")
    follower.wait_for(b"needle")
    trace = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: needle\n'
    append(path, numbered(0, 9000) + trace.encode() + numbered(0, 9000))
    shown = follower.wait_for(b"KeyError").decode()
    assert shown.replace("app | ", "") == f"needle\n{trace}"


def test_following_ends_at_until(logs):
    (logs / "app.log").write_text("2025-03-01T12:00:00Z INFO one\n")
    result = cli("logs", logs, "-f", "--until", "1h")
    assert (result.returncode, result.stdout) == (0, "app | 2025-03-01T12:00:00Z INFO one\n")
