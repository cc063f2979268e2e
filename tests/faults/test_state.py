"""State that is missing, damaged or newer than the program, and damaged segments."""

import json
import os
import random
import shutil
import signal
import sqlite3
import struct
import zlib
from contextlib import closing

import pytest

from tests.support.sidecar import cli
from tests.support.writers import assert_same, segments, text

LOG = "app.log"


def build_backlog(site, count=6000, **settings):
    """Leaves lines in segments and in the live file, none of them delivered."""
    run = site.start_in_an_outage(**settings)
    site.write(LOG, count)
    site.wait_until_cut(LOG)
    site.write(LOG, 20)
    assert run.stop() == 3
    assert len(segments(site.logs)) > 1


def execute(site, statement):
    with closing(sqlite3.connect(site.state / "state.db")) as database, database:
        database.execute(statement)


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def forget_state(site):
    for path in site.state.glob("state.db*"):
        path.unlink()


NOISE = random.Random(1).randbytes(20_000)
DAMAGE = {
    "noise": lambda site: (site.state / "state.db").write_bytes(NOISE),
    "bad pages": lambda site: overwrite(site.state / "state.db", 8192, NOISE),
    "cut short": lambda site: os.truncate(site.state / "state.db", 10_000),
    "a table gone": lambda site: execute(site, "DROP TABLE cursors"),
    "the marks gone": lambda site: execute(site, "DROP TABLE marks"),
    "a row that is not JSON": lambda site: execute(site, "UPDATE streams SET document = '{'"),
    "a row of another shape": lambda site: execute(site, "UPDATE meta SET document = '[]'"),
    "a cursor past the end": lambda site: execute(
        site, "REPLACE INTO cursors SELECT id, 'default', end + 9, NULL, 0, 0 FROM streams"
    ),
}


@pytest.mark.parametrize("method", ["collapse", "punch", "truncate"])
def test_missing_state_is_rebuilt_from_the_archive(site, method):
    build_backlog(site, rotate_method=method)
    stream = segments(site.logs)[0].name.split(".")[2]
    forget_state(site)
    site.write(LOG, 20)
    assert "segments again" in site.once().stderr
    site.assert_each_line_once()
    assert {record["stream"] for record in site.records} == {stream}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_state_is_set_aside_and_rebuilt(site, damage):
    build_backlog(site)
    DAMAGE[damage](site)
    assert "the state is damaged" in site.once().stderr
    assert list((site.state / "damaged").glob("*.state.db"))
    site.assert_each_line_once()
    assert "damaged (" not in site.once().stderr


def test_lost_state_repeats_records_with_the_same_ids(site):
    build_backlog(site)
    site.once()
    forget_state(site)
    site.once(sink__start="now")  # which would skip what the sink may lack
    ids = [(record["stream"], record["offset"], record["message"]) for record in site.records]
    assert_same(ids[site.counts[LOG] :], ids[: site.counts[LOG]])


def test_state_older_than_the_archive_leaves_no_gap(site):
    build_backlog(site)
    old = (site.state / "state.db").read_bytes()
    build_backlog(site)
    (site.state / "state.db").write_bytes(old)
    site.once()
    site.assert_no_gap()


def test_a_rebuild_follows_a_truncated_file_with_one_stream(site):
    build_backlog(site, rotate_method="truncate")
    site.once()
    os.truncate(site.logs / LOG, 0)
    site.write(LOG, 3000, "second")
    site.once()
    site.write(LOG, 20, "second")
    forget_state(site)
    site.sink.unlink()
    site.once()
    assert_same(site.received("second"), site.written("second"))


def test_a_rebuild_takes_segments_in_any_order(site):
    """Here a shared segment holds the beginning of a file that went on to be cut."""
    for name in (LOG, "other.log"):
        site.write(name, 50)
    run = site.start_in_an_outage()
    late_writers = [(site.logs / name).open("ab") for name in (LOG, "other.log")]
    for name in (LOG, "other.log"):
        (site.logs / name).rename(site.scratch / name)
    run.stop()
    for file in late_writers:
        file.close()
    (site.scratch / LOG).rename(site.logs / LOG)
    assert len(segments(site.logs, "finished.")) == 1
    build_backlog(site)
    forget_state(site)
    shown = cli("logs", LOG, "--raw", dir=site.logs, text=False).stdout
    assert_same(shown, text(LOG, 0, site.counts[LOG]))
    site.once()
    site.assert_each_line_once()


@pytest.mark.parametrize("gone", ["", "state.db", "state.db-wal", "lock"])
def test_state_that_is_deleted_under_a_running_sidecar_is_made_again(site, gone):
    run = site.start().ready()
    site.write(LOG, 3000)
    site.wait_until_cut(LOG)
    site.wait_for_delivery()
    run.send_signal(signal.SIGSTOP)
    (site.state / gone).unlink() if gone else shutil.rmtree(site.state)
    run.send_signal(signal.SIGCONT)
    site.write(LOG, 3000)
    run.wait_until_said("starting anew").wait_until_said("watching", times=2)
    site.write(LOG, 3000)
    site.wait_until_cut(LOG)
    assert run.stop() == 0
    site.assert_no_gap()
    count = len(site.records)
    site.once()
    assert len(site.records) == count


def contents(directory):
    kept = (path for path in directory.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in kept}


def test_newer_state_is_refused_and_left_as_it_is(site):
    build_backlog(site)
    execute(site, "PRAGMA user_version = 2")
    before = contents(site.logs)
    assert "written by a newer logsidecar (state format 2" in site.once(status=1).stderr
    assert contents(site.logs) == before


def test_a_newer_segment_is_refused_and_left_as_it_is(site):
    site.once()
    header = zlib.compress(json.dumps({"logsidecar": 2}).encode())
    segment = site.state / "archive" / "future.zst"
    segment.write_bytes(struct.pack("<II", 0x184D2A5C, len(header)) + header)
    assert "written by a newer logsidecar (segment format 2" in site.once(status=1).stderr
    assert segment.exists()


def assert_all_but_the_reported(site):
    """Returns how many bytes were reported. Only lines that touch those may be missing."""
    (notice,) = site.notices
    written, start = text(LOG, 0, site.counts[LOG]), notice["offset"]
    end = start + notice["fields"]["dropped_bytes"]
    expected = [*written[:start].splitlines(), notice["message"].encode()]
    expected += filter(None, written[end:].splitlines())
    assert_same([record["message"].encode() for record in site.records], expected)
    return end - start


SEGMENT_DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: os.truncate(path, 0),
    "bad header": lambda path: overwrite(path, 20, b"noise"),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 100),
    "a pipe in its place": lambda path: (path.unlink(), os.mkfifo(path)),
    "another in its place": lambda path: shutil.copy(min(path.parent.iterdir()), path),
}


@pytest.mark.parametrize("damage", SEGMENT_DAMAGE)
def test_a_damaged_segment_costs_only_itself_and_is_reported(site, damage):
    build_backlog(site)
    SEGMENT_DAMAGE[damage](segments(site.logs)[2])
    assert "segment" in site.once().stderr
    assert 0 < assert_all_but_the_reported(site) <= 64 << 10


@pytest.mark.parametrize("compression", ["zstd", "gzip"])
def test_a_flipped_bit_costs_one_frame_of_a_segment(site, compression):
    build_backlog(site, 30_000, disk_bytes="16MiB", compression=compression)
    segment = segments(site.logs)[0]
    middle = segment.stat().st_size * 3 // 8
    overwrite(segment, middle, bytes([segment.read_bytes()[middle] ^ 1]))
    assert "it is set aside" in site.once(disk_bytes="16MiB").stderr
    assert assert_all_but_the_reported(site) == 256 << 10
    assert (site.state / "damaged" / segment.name).exists()


def test_a_segment_that_a_rebuild_cannot_read_is_reported_in_the_stream(site):
    build_backlog(site)
    SEGMENT_DAMAGE["bad header"](segments(site.logs)[2])
    forget_state(site)
    assert "it is set aside" in site.once().stderr
    assert 0 < assert_all_but_the_reported(site) <= 64 << 10


def test_strangers_in_the_archive_stop_nothing(site):
    build_backlog(site)
    archive = site.state / "archive"
    (archive / "notes.txt").write_text("mine")
    (archive / "directory.zst").mkdir()
    os.mkfifo(archive / "pipe.gz")
    (archive / "private.zst").touch(0)
    site.once()
    site.assert_each_line_once()
    assert (archive / "notes.txt").exists()
