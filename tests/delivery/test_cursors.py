"""Where sinks begin and resume, and in what order they get things."""

import time

from tests.support.receiver import Receiver
from tests.support.sidecar import cli, messages, read_ndjson, wait_for
from tests.support.writers import append, assert_same, lines, segments, text

SESSION = "session_2026-01-02_03-04-05_678901_1/logs"


def test_it_resumes_where_it_stopped(sidecars, logs):
    with Receiver() as receiver:
        for start in range(0, 9000, 3000):
            append(logs / "app.log", text("a", start, start + 1500))
            sidecar = sidecars.start(logs, rotate_bytes="32KiB", sink=receiver.url).ready()
            append(logs / "app.log", text("a", start + 1500, start + 3000))
            assert sidecar.stop() == 0
    assert_same(receiver.messages, lines("a", 0, 9000))


def test_the_name_owns_the_cursor_and_a_new_sink_reads_the_archive(logs, tmp_path):
    first, moved, new = (tmp_path / name for name in ("first", "moved", "new"))
    file = logs / SESSION / "job-driver-a.log"
    append(file, text("a", 0, 5000))
    assert cli("run", logs, "--once", rotate_bytes="32KiB", sink_a=first.as_uri()).returncode == 0
    assert segments(logs)
    append(file, text("a", 5000, 5001))
    assert cli("run", logs, "--once", sink_a=moved.as_uri(), sink_b=new.as_uri()).returncode == 0
    assert messages(moved) == lines("a", 5000, 5001)
    assert_same(messages(new), lines("a", 0, 5001))


def test_start_now_leaves_out_only_what_was_there_at_first(logs, sink):
    for start in (0, 10):
        append(logs / "app.log", text("a", start, start + 10))
        assert cli("run", logs, "--once", sink=sink.as_uri(), sink__start="now").returncode == 0
    assert messages(sink) == lines("a", 10, 20)


def test_a_removed_sink_holds_nothing_back_and_its_lack_is_reported(logs, sink):
    append(logs / SESSION / "raylet.out", text("a", 0, 5000))
    settings = {"rotate_bytes": "32KiB", "max_age": "1ms", "sink": sink.as_uri()}
    with Receiver(lambda request: 503) as down:
        result = cli("run", logs, "--once", sink_old=down.url, drain_timeout="2s", **settings)
    assert result.returncode == 3
    assert segments(logs)
    result = cli("run", logs, "--once", **settings)
    assert "sink old is no longer configured and holds nothing back; it lacks 28" in result.stderr
    assert not segments(logs)


def test_a_writers_own_backups_arrive_oldest_first(logs, sink):
    for number, name in enumerate(["app.log.10", "app.log.2", "app.log.1", "app.log"]):
        append(logs / name, text("a", number * 10_000, number * 10_000 + 10_000))
    assert cli("run", logs, "--once", sink=sink.as_uri()).returncode == 0
    assert_same(messages(sink), lines("a", 0, 40_000))


def test_a_flood_does_not_hold_up_a_quiet_file(sidecars, logs):
    append(logs / "flood.log", text("flood", 0, 10_000) * 40)

    def write_during_the_first_batch(request):
        if len(receiver.requests) == 1:
            append(logs / "quiet.log", b"quiet\n")
        # A slow back end, so that the flood lasts.
        time.sleep(0.2)
        return 200

    with Receiver(write_during_the_first_batch) as receiver:
        sidecars.start(logs, sink=receiver.url, sink__compress="none")
        wait_for(lambda: any(b"quiet.log" in each.raw_body for each in receiver.requests))
        assert sum(each.raw_body.count(b"\n") for each in receiver.requests) < 200_000


def test_a_drain_sends_errors_and_driver_logs_first(logs, sink):
    urgent = {f"{SESSION}/raylet.err", f"{SESSION}/job-driver-1.log"}
    for name in (*urgent, f"{SESSION}/a.out", f"{SESSION}/z.out"):
        append(logs / name, text("a", 0, 10_000))
    assert cli("run", logs, "--once", sink=sink.as_uri()).returncode == 0
    assert {record["file"] for record in read_ndjson(sink)[:20_000]} == urgent
