"""Finding files as they appear, also very many of them, and without file events."""

import os
import shlex
import subprocess
import sys
import time

import pytest

from tests.support.scale import scaled
from tests.support.sidecar import LOGSIDECAR, cli, environment, messages, read_ndjson, wait_for
from tests.support.writers import allocated, append, assert_same, lines, text

FIRST, SECOND = (f"session_2026-01-02_03-04-0{n}_678901_1" for n in (1, 2))
# The real program, with file events that are used up or never come.
WITH_BAD_EVENTS = """
import errno
import watchfiles.main
from logsidecar.cli import main
class Silent:
    def __init__(self, *_):
        if {exhausted}:
            raise OSError(errno.ENOSPC, "OS file watch limit reached")
    def __enter__(self): return self
    def __exit__(self, *_): pass
    def watch(self, debounce_ms, step_ms, timeout_ms, stop):
        return "stop" if stop.wait(timeout_ms / 1000) else "timeout"
watchfiles.main.RustNotify = Silent
main()
"""
# The real program, on a wall clock that a file moves.
WITH_JUMPING_CLOCK = """
import pathlib, time
from logsidecar.cli import main
real_ns = time.time_ns
time.time_ns = lambda: real_ns() + int(pathlib.Path({path!r}).read_text()) * 10**9
time.time = lambda: time.time_ns() / 1e9
main()
"""


def test_it_follows_ray_from_before_its_directory_to_its_next_session(sidecars, tmp_path, sink):
    ray = tmp_path / "ray"
    sidecar = sidecars.start(ray, sink=sink.as_uri()).wait_until_said("waiting for")
    worker = ray / FIRST / "logs" / "worker-1.out"
    append(worker, b"one\n")
    (ray / "session_latest").symlink_to(f"/another/mount/{FIRST}")
    wait_for(lambda: messages(sink) == ["one"])
    (worker.parent / "old").mkdir()
    append(worker.rename(worker.parent / "old" / worker.name), b"two\n")
    wait_for(lambda: messages(sink) == ["one", "two"])
    (ray / "session_latest").unlink()
    (ray / "session_latest").symlink_to(ray / SECOND)
    append(ray / SECOND / "runtime_resources" / "pip" / "install.log", b"no log of Ray's\n")
    append(ray / SECOND / "logs" / "export_events" / "event_EXPORT_TASK.log", b"private\n")
    append(ray / SECOND / "logs" / "serve" / "controller_1.log", b"three\n")
    wait_for(lambda: len(messages(sink)) >= 3)
    assert sidecar.stop() == 0
    records = read_ndjson(sink)
    assert messages(sink) == ["one", "two", "three"]
    assert records[0]["stream"] == records[1]["stream"]
    assert [record["session"] for record in records] == [FIRST, FIRST, SECOND]


def test_a_file_that_came_with_a_late_directory_is_rotated(sidecars, tmp_path, sink):
    sidecar = sidecars.start(tmp_path / "late", sink=sink.as_uri(), rotate_bytes="64KiB").ready()
    append(tmp_path / "staged" / "app.log", text("a", 0, 5000))
    os.utime(tmp_path / "staged" / "app.log")
    (tmp_path / "staged").rename(tmp_path / "late")
    wait_for(lambda: allocated(tmp_path / "late" / "app.log") <= 64 * 1024)
    assert sidecar.stop() == 0


def test_backups_that_shift_between_listing_and_opening_stay_in_order(sidecars, logs, sink):
    append(logs / "app.log.1", b"one\n")
    append(logs / "app.log", b"two\n")
    shifts_at_the_first_open = f"""
import os, pathlib
from logsidecar.cli import main
from logsidecar.streams import files
os.chdir({str(logs)!r})
real_open = files.open_beneath
def shift_then_open(*arguments):
    files.open_beneath = real_open
    os.rename("app.log.1", "app.log.2")
    os.rename("app.log", "app.log.1")
    pathlib.Path("app.log").write_text("three\\n")
    return real_open(*arguments)
files.open_beneath = shift_then_open
main()
"""
    program = (sys.executable, "-c", shifts_at_the_first_open)
    assert sidecars.start(logs, "--once", program=program, sink=sink.as_uri()).process.wait(60) == 0
    assert messages(sink) == ["one", "two", "three"]


def test_include_and_exclude(logs, sink):
    for name in ("a.txt", "b.txt", "c.log", "export_events/d.txt"):
        append(logs / FIRST / "logs" / name, f"{name}\n".encode())
    settings = {"include": "*.txt", "exclude": "b.*", "sink": sink.as_uri()}
    assert cli("run", logs, "--once", **settings).returncode == 0
    assert messages(sink) == ["a.txt"]
    assert cli("run", logs, "--once", **settings | {"include": "export_events/*"}).returncode == 0
    assert messages(sink) == ["a.txt", "export_events/d.txt"]


@pytest.mark.parametrize("ending", ["> all.log 2> own.err", "2>&1 | tee all.log > /dev/null"])
def test_it_never_tails_its_own_output(logs, ending):
    append(logs / "app.log", b"hello\n")
    append(logs / "all.log", b"")
    append(logs / "copy.log", b"an earlier run's\n")
    env = environment(sink="stdout", sink_copy=(logs / "copy.log").as_uri())
    subprocess.run(f"{shlex.join(LOGSIDECAR)} run . --once {ending}", shell=True, cwd=logs, env=env)
    assert "for *.log,*.out,*.err: 1 file\n" in "".join(p.read_text() for p in logs.glob("[ao]*"))
    assert (logs / "all.log").read_text().count("hello") == 1


def test_thousands_of_files_under_1024_descriptors(sidecars, logs, sink):
    limited = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *LOGSIDECAR)
    paths = [logs / f"{number}.log" for number in range(scaled(3000, 12_000))]
    for path in paths:
        path.write_text(f"{path.stem} first\n")
    sidecar = sidecars.start(logs, program=limited, sink=sink.as_uri(), drain_timeout="200s")
    sidecar.ready()
    for path in paths:
        append(path, f"{path.stem} second\n".encode())
    assert sidecar.stop() == 0
    assert "cannot" not in sidecar.stderr
    in_order = sorted(messages(sink), key=lambda message: int(message.split()[0]))
    assert_same(in_order, [f"{p.stem} {word}" for p in paths for word in ("first", "second")])


@pytest.mark.parametrize("exhausted", [True, False], ids=["exhausted", "silent"])
def test_lines_arrive_without_file_events(sidecars, logs, sink, exhausted):
    idle = [logs / f"{number}.log" for number in range(50)]
    for path in idle:
        path.touch()
    program = (sys.executable, "-c", WITH_BAD_EVENTS.format(exhausted=exhausted))
    sidecar = sidecars.start(logs, program=program, sink=sink.as_uri()).ready()
    for count in (1, 2, 3):
        append(logs / "app.log", text("a", count - 1, count))
        wait_for(lambda count=count: messages(sink) == lines("a", 0, count))

    # A sweep that finds a write over half a second old shows that events do not come.
    for count, path in enumerate(idle, 4):
        if "polling instead" in sidecar.stderr:
            break
        with path.open("ab", buffering=0) as file:
            file.write(b"unheard\n")
            os.utime(file.fileno(), (time.time() - 1,) * 2)
        wait_for(lambda count=count: len(messages(sink)) == count)
    assert ("watch limit" if exhausted else "went unreported") in sidecar.stderr


def test_a_clock_that_jumps_stalls_and_repeats_nothing(sidecars, logs, sink, tmp_path):
    def set_clock(seconds):
        (tmp_path / "next").write_text(str(seconds))
        (tmp_path / "next").replace(tmp_path / "clock")

    set_clock(0)
    program = (sys.executable, "-c", WITH_JUMPING_CLOCK.format(path=str(tmp_path / "clock")))
    sidecar = sidecars.start(logs, program=program, sink=sink.as_uri(), rotate_bytes="64KiB")
    sidecar.ready()
    for turn, seconds in enumerate((86400, -86400, 0), 1):
        set_clock(seconds)
        append(logs / "app.log", text("a", turn * 3000 - 3000, turn * 3000))
        wait_for(lambda turn=turn: len(messages(sink)) == turn * 3000)
        wait_for(lambda: allocated(logs / "app.log") <= 64 * 1024)
    assert sidecar.stop() == 0
    assert_same(messages(sink), lines("a", 0, 9000))


def test_a_large_backlog_takes_no_more_memory_than_a_small_one(tmp_path):
    block = text("a", 0, 17_000)  # about 1 MiB

    def peak_kib(mib):
        file = tmp_path / str(mib) / FIRST / "logs" / "raylet.out"
        for _ in range(mib):
            append(file, block)
        # A child's own peak would include that of the process it was forked from.
        measured = (
            "import os, re; from logsidecar.cli import main; leave = os._exit\n"
            "peak = lambda: re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]\n"
            "os._exit = lambda status: (os.write(1, peak().encode()), leave(status))\nmain()"
        )
        env = environment(rotate_bytes="4MiB", sink="file:///dev/null", parse="off")
        command = [sys.executable, "-c", measured, "run", tmp_path / str(mib), "--once"]
        peak = int(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
        assert allocated(file) < 8 << 20
        return peak

    if sys.platform != "linux":
        pytest.skip("reading a process's peak memory needs Linux")
    assert peak_kib(int(os.environ.get("BACKLOG_MIB", scaled(90, 300)))) < peak_kib(30) + 12 * 1024
