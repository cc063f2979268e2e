"""FUSE for real, which also plays NFS: its mounts cache sizes, and share no locks."""

import os
import signal
import time

import pytest

from logsidecar.streams import Stream
from logsidecar.streams.tailing import unsettled
from tests.support.fuse import shared
from tests.support.scale import scaled
from tests.support.sidecar import messages, wait_for
from tests.support.writers import PresizedFile, append, assert_same, line, lines, text

LOG = "app.log"


@pytest.fixture
def server(tmp_path):
    with shared(tmp_path) as made:
        yield made


@pytest.mark.parametrize("first_state", ["default", "own"])
@pytest.mark.parametrize("second_name", ["b", "a"])
def test_a_second_host_may_not_rotate_the_same_directory(
    server, sidecars, sink, tmp_path, first_state, second_name
):
    (a, seen), (b, _) = server.mount("a"), server.mount("b")
    state = {"state_dir": tmp_path / "state-a"} if first_state == "own" else {}
    first = sidecars.start(a, program=server.program("a"), sink=sink.as_uri(), **state).ready()
    second = {"program": server.program(second_name), "state_dir": tmp_path / "state-b"}

    refused = sidecars.start(b, "--once", **second)
    assert refused.process.wait(60) == 1
    assert "on a) is rotating" in refused.stderr
    assert sidecars.start(b, "--once", rotate_bytes=0, **second).process.wait(60) == 0

    append(seen / LOG, text(LOG, 0, 100))
    assert first.stop() == 0
    assert_same(messages(sink), lines(LOG, 0, 100))
    assert sidecars.start(b, "--once", **second).process.wait(60) == 0


def test_a_host_takes_over_from_a_dead_one(server, sidecars, sink, tmp_path):
    (a, seen), (b, _) = server.mount("a"), server.mount("b")
    sidecars.start(a, program=server.program("a"), state_dir=tmp_path / "a").ready().kill()
    append(seen / LOG, text(LOG, 0, 100))
    second = {"program": server.program("b"), "state_dir": tmp_path / "b", "sink": sink.as_uri()}
    assert sidecars.start(b, "--once", **second).process.wait(60) == 0
    assert_same(messages(sink), lines(LOG, 0, 100))


def test_a_host_that_was_taken_over_from_stops(server, sidecars, tmp_path):
    (a, _), (b, _) = server.mount("a"), server.mount("b")
    first = sidecars.start(a, program=server.program("a"), state_dir=tmp_path / "a").ready()
    first.process.send_signal(signal.SIGSTOP)
    sidecars.start(b, program=server.program("b"), state_dir=tmp_path / "b").ready()
    assert first.stop(signal.SIGCONT) == 1
    assert "on b) is rotating" in first.stderr


def test_the_drain_asks_the_server_for_sizes_and_names(server, sidecars, sink, tmp_path):
    (a, _), (_, other) = server.mount("a", cache_s=600), server.mount("b")
    append(other / "sub" / LOG, text(LOG, 0, 100))
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri()}
    sidecar = sidecars.start(a, program=server.program("a"), **settings).ready()
    # A directory is listed again and again until it has been the same for two seconds.
    settled_at = time.monotonic() + 4
    wait_for(lambda: len(messages(sink)) == 100 and time.monotonic() > settled_at)
    append(other / "sub" / LOG, text(LOG, 100, 200))
    append(other / "sub" / "new.log", text("new", 0, 10))
    assert sidecar.stop() == 0
    assert_same(sorted(messages(sink)), sorted(lines(LOG, 0, 200) + lines("new", 0, 10)))


def test_a_short_read_is_not_taken_for_a_truncation(server, sidecars, sink, tmp_path):
    """While a file grows, about one read in a thousand is shorter than its size has just said."""
    a, seen = server.mount("a")
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri()}
    sidecar = sidecars.start(a, program=server.program("a"), **settings).ready()
    count = scaled(20_000, 60_000)
    with (seen / LOG).open("ab", buffering=0) as file:
        for number in range(count):
            file.write(text(LOG, number, number + 1))
    assert sidecar.stop() == 0
    assert "someone else" not in sidecar.stderr
    assert_same(messages(sink), lines(LOG, 0, count))


def test_writes_that_reach_the_server_out_of_order_lose_nothing(server, sidecars, sink, tmp_path):
    (a, _), (_, other) = server.mount("a"), server.mount("b")
    data, known = text(LOG, 0, 200), len(text(LOG, 0, 50))
    append(other / LOG, data[:known])
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri()}
    sidecar = sidecars.start(a, program=server.program("a"), **settings).ready()
    with (other / LOG).open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data[4096:], 4096)
        for number in range(2):  # so that it has looked at every file since
            append(other / f"{number}.log", b"marker\n")
            wait_for(lambda number=number: messages(sink).count("marker") > number)
        os.pwrite(file.fileno(), data[known:4096], known)
    wait_for(lambda: line(LOG, 199) in messages(sink))
    assert sidecar.stop() == 0
    assert_same([each for each in messages(sink) if each != "marker"], lines(LOG, 0, 200))


def test_a_file_that_prints_nuls_is_held_up_once_and_still_cut(server, sidecars, sink, tmp_path):
    a, seen = server.mount("a")
    append(seen / LOG, text(LOG, 0, 200) + b"\0\0\0" + text(LOG, 200, 201))
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri(), "rotate_bytes": "64KiB"}
    sidecar = sidecars.start(a, program=server.program("a"), **settings)
    wait_for(lambda: messages(sink) == lines(LOG, 0, 201))
    append(seen / LOG, text(LOG, 201, 2000) + b"\0" + text(LOG, 2000, 2001))
    assert sidecar.stop() == 0
    assert_same([each for each in messages(sink) if each.startswith(LOG)], lines(LOG, 0, 2001))
    assert (seen / LOG).stat().st_size == 0


def test_the_end_of_one_wait_takes_no_newer_nuls(tmp_path, monkeypatch):
    monkeypatch.setattr(unsettled.mounts, "is_shared", lambda fd: True)
    stream, waits = Stream("s", LOG, LOG), unsettled.Unsettled()
    with (tmp_path / LOG).open("w+b", buffering=0) as file:

        def settled_after(data):
            file.write(data)
            return waits.size(stream, file.fileno(), os.fstat(file.fileno()))

        assert settled_after(b"one\n\0two\n") == 4
        waits.waiting[stream] = waits.waiting[stream]._replace(until=0)
        assert settled_after(b"three\n" + bytes(100) + b"five\n") == 15


@pytest.mark.parametrize("arrives", [True, False])
def test_a_drain_waits_for_text_that_is_under_way(server, sidecars, sink, tmp_path, arrives):
    a, seen = server.mount("a")
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri(), "rotate_bytes": "64KiB"}
    settings["drain_timeout"] = "60s" if arrives else "2s"
    sidecar = sidecars.start(a, program=server.program("a"), **settings).ready()
    data, under_way = text(LOG, 0, 2000), slice(81920, 86016)
    append(seen / "new", data[: under_way.start] + bytes(4096) + data[under_way.stop :])
    (seen / "new").rename(seen / LOG)
    sidecar.process.send_signal(signal.SIGTERM)
    wait_for(lambda: f"{LOG} could not be read past NULs" in sidecar.stderr)
    if arrives:
        with (seen / LOG).open("r+b") as file:
            os.pwrite(file.fileno(), data[under_way], under_way.start)
        assert sidecar.process.wait() == 0
        assert_same([each for each in messages(sink) if each.startswith(LOG)], lines(LOG, 0, 2000))
    else:
        assert sidecar.process.wait() == 3
        assert (seen / LOG).stat().st_size == len(data)


def test_a_longer_copy_is_continued_though_the_old_file_is_kept(server, sidecars, sink, tmp_path):
    """FUSE gives a deleted file a hidden name while the sidecar has it open."""
    a, seen = server.mount("a")
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri()}
    sidecar = sidecars.start(a, program=server.program("a"), **settings).ready()
    for count in (100, 200, 300):
        append(seen / "copy", text(LOG, 0, count))
        (seen / "copy").rename(seen / LOG)
        wait_for(lambda count=count: line(LOG, count - 1) in messages(sink))
    wait_for(lambda: not list(seen.glob(".fuse_hidden*")), "it to let go of the old files")
    assert sidecar.stop() == 0
    assert_same(messages(sink), lines(LOG, 0, 300))


def test_a_presized_file_is_read_as_it_fills(server, sidecars, sink, tmp_path):
    a, seen = server.mount("a")
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri()}
    with PresizedFile(seen / LOG, "mmap", step=32 << 20) as file:
        file.write(text(LOG, 0, 1))
        sidecar = sidecars.start(a, program=server.program("a"), **settings)
        wait_for(lambda: messages(sink))
        file.write(text(LOG, 1, 100))
        assert sidecar.stop() == 0
    assert_same(messages(sink), lines(LOG, 0, 100))


def test_a_truncate_cut_waits_for_text_that_is_under_way(server, sidecars, sink, tmp_path):
    a, seen = server.mount("a")
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri(), "rotate_bytes": "64KiB"}
    sidecar = sidecars.start(a, program=server.program("a"), **settings).ready()
    data, known = text(LOG, 0, 2000), len(text(LOG, 0, 1500))
    under_way = slice(known, known + 4096)
    append(seen / "new", data[: under_way.start] + bytes(4096) + data[under_way.stop :])
    (seen / "new").rename(seen / LOG)
    wait_for(lambda: list(tmp_path.glob("state/archive/*")), "the first step of a cut")
    for number in range(2):  # so that it has had time for the others
        append(seen / f"{number}.log", b"marker\n")
        wait_for(lambda number=number: messages(sink).count("marker") > number)
    with (seen / LOG).open("r+b") as file:
        os.pwrite(file.fileno(), data[under_way], known)
    assert sidecar.stop() == 0
    assert_same([each for each in messages(sink) if each.startswith(LOG)], lines(LOG, 0, 2000))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8"])
def test_once_outlasts_a_files_own_nuls(server, sidecars, sink, tmp_path, encoding):
    a, seen = server.mount("a")
    append(seen / LOG, "before\n\0\0\0after\n".encode(encoding))
    settings = {"state_dir": tmp_path / "state", "sink": sink.as_uri()}
    assert sidecars.start(a, "--once", program=server.program("a"), **settings).process.wait() == 0
    assert messages(sink) == ["before", "after"]
