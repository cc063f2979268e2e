"""SIGTERM, SIGINT and --once."""

import os
import pty
import signal
import subprocess

import pytest

from tests.support.receiver import HANG, Receiver
from tests.support.sidecar import LOGSIDECAR, cli, environment, read_ndjson, wait_for
from tests.support.writers import Writer, append, assert_same, text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_it_reads_to_the_end_without_waiting_for_the_writer(sidecars, logs, tmp_path, number):
    sink = tmp_path / "sink"
    sidecar = sidecars.start(logs, sink=sink.as_uri(), drain_timeout="1h").ready()
    with (logs / "app.log").open("ab", buffering=0) as still_open:
        still_open.write(b"whole\nhalf")
        assert sidecar.stop(number) == 0
    assert [record["message"] for record in read_ndjson(sink)] == ["whole", "half"]


def test_what_is_written_during_a_cut_is_drained_too(sidecars, logs, tmp_path):
    sink = tmp_path / "sink"
    slow_disk = (
        "import os, time; from logsidecar.cli import main\n"
        "from logsidecar.rotation import syscalls\n"
        "punch = syscalls.punch\n"
        "slowly = lambda: (os.write(2, b'punching'), time.sleep(0.5))\n"
        "syscalls.punch = lambda fd, start, end: (end > 4096 and slowly(), punch(fd, start, end))\n"
        "main()"
    )
    program = (LOGSIDECAR[0], "-c", slow_disk)
    sidecar = sidecars.start(logs, program=program, sink=sink.as_uri(), rotate_bytes="64KiB")
    sidecar.ready()
    append(logs / "app.log", text("a", 0, 5000))
    sidecar.wait_until_said("punching")
    append(logs / "app.log", b"last\n")
    assert sidecar.stop() == 0
    assert read_ndjson(sink)[-1]["message"] == "last"


def test_a_writer_that_never_stops_does_not_keep_it(sidecars, logs, tmp_path):
    sink = tmp_path / "sink"
    sidecar = sidecars.start(logs, sink=sink.as_uri(), sink__format="text", drain_timeout="1h")
    sidecar.ready()
    with Writer(logs / "app.log", "a", pause_above=1 << 20):
        wait_for(lambda: sink.exists() and sink.stat().st_size)
        assert sidecar.stop() == 0


def test_it_says_what_each_sink_lacks_and_the_next_run_sends_it(sidecars, logs, tmp_path):
    data, other = text("a", 0, 100), tmp_path / "other"
    append(logs / "app.log", data)
    with Receiver(lambda request: HANG) as receiver:
        sinks = {"sink_slow": receiver.url, "sink_other": other.as_uri()}
        sidecar = sidecars.start(logs, drain_timeout="3s", **sinks).ready()
        assert sidecar.stop() == 3
        assert f"sink slow still lacks 5.7 KiB ({len(data)} bytes) of app.log" in sidecar.stderr
        assert "sink other still" not in sidecar.stderr
        receiver.respond = lambda request: 200
        assert cli("run", logs, "--once", **sinks).returncode == 0
    assert_same(receiver.messages, data.decode().splitlines())
    assert len(read_ndjson(other)) == 100


def test_another_interrupt_ends_the_drain(sidecars, logs):
    append(logs / "app.log", b"line\n")
    with Receiver(lambda request: HANG) as receiver:
        process = sidecars.start(logs, sink=receiver.url, drain_timeout="1h").ready().process
        wait_for(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    assert process.returncode == 3


def test_a_stuck_loop_cannot_outlast_the_deadline(sidecars, logs):
    stuck_disk = (
        "import time; from logsidecar.cli import main\n"
        "from logsidecar.streams.tailing import tracker\n"
        "tracker.Tracker.look_at_everything = lambda self: time.sleep(3600)\nmain()"
    )
    sidecar = sidecars.start(logs, program=(LOGSIDECAR[0], "-c", stuck_disk), drain_timeout="1s")
    assert sidecar.ready().stop() == 3
    assert "out of time" in sidecar.stderr


def test_a_closed_pipe_is_not_waited_for(logs):
    append(logs / "app.log", text("a", 0, 20_000))
    command = [*LOGSIDECAR, "run", logs, "--once", "--drain-timeout", "1h"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(60) == 3


def test_without_a_backlog_errors_follow_the_output(logs):
    append(logs / "app.out", b"output\n")
    append(logs / "app.err", b"error\n")
    assert [line.split()[-1] for line in cli("run", logs, "--once").stdout.splitlines()] == [
        "output",
        "error",
    ]


def test_once_needs_the_directory(tmp_path):
    result = cli("run", tmp_path / "absent", "--once")
    assert (result.returncode, "does not exist" in result.stderr) == (2, True)


def test_once_shows_a_progress_bar_only_on_a_terminal(logs, tmp_path):
    append(logs / "app.log", text("a", 0, 1000))
    terminal, device = pty.openpty()
    command = [*LOGSIDECAR, "run", logs, "--once", "--sink", (tmp_path / "sink").as_uri()]
    env = environment({"TERM": "xterm", "PYTHONUTF8": "1"})
    assert subprocess.run(command, env=env, stdout=device, stderr=device).returncode == 0
    shown = b""
    os.set_blocking(terminal, False)
    while "━".encode() not in shown:
        shown += wait_for(lambda: _read(terminal))
    os.close(terminal)
    os.close(device)
    assert "━" not in cli(*command[3:]).stderr


def _read(terminal):
    try:
        return os.read(terminal, 65536)
    except BlockingIOError:
        return b""


def test_once_with_a_backlog_sends_error_files_first_and_in_order(logs, sink):
    names = ["a.err", "b.err", "d.err.1", "d.err", "a.out", "z.log"]
    for name in names:
        (logs / name).write_text("x" * 1000 + "\n")
    assert cli("run", logs, "--once", sink=sink.as_uri()).returncode == 0
    assert [each["file"] for each in read_ndjson(sink)] == names
