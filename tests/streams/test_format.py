"""Format 1 as this release writes it, spelled out, and what a later release may add to it."""

import contextlib
import json
import os
import sqlite3
import struct
import zlib

import pytest

from logsidecar.records import Timing
from logsidecar.streams import Cursor, Fingerprint, Stream, format
from logsidecar.streams.model import FileId, Layout
from logsidecar.streams.state import tables
from tests.records.decoding import WORKER, Follower
from tests.support.receiver import HANG
from tests.support.sidecar import REPOSITORY, cli, wait_for
from tests.support.stores import open_store
from tests.support.writers import append, assert_same, lines, segments, text

TOTALS = """written_bytes archived_bytes compressed_bytes expired_bytes dropped_bytes lost_bytes
    collapses punches racy_cuts removed_files damaged_segments rotation_errors
    deleted_refused_files"""
SINK_TOTALS = """delivered_bytes delivered_records filtered_bytes filtered_records refused_bytes
    refused_records dropped_bytes skipped_bytes failures last_error last_error_ns failing"""
TRACE, CLOCK = "Traceback (most recent call last):\n", {"previous", "second_pass"}
LIVE = "path ctime_ns text direct written appends last_shift identity layout tail seam markers"


def query(path, statement, *parameters):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, parameters).fetchall()


def meta(state):
    return {key: json.loads(each) for key, each in query(state, "SELECT key, document FROM meta")}


def split_header(path):
    data = path.read_bytes()
    magic, size = struct.unpack_from("<II", data)
    assert magic == 0x184D2A5C
    return json.loads(zlib.decompress(data[8 : 8 + size])), data[8 + size :]


@pytest.fixture
def killed(logs, sidecars, receiver):
    """Of a sidecar that has cut a file, and was killed with a second batch in flight."""
    sidecar = sidecars.start(logs, sink=receiver.url, rotate_bytes="32KiB").ready()
    append(logs / "app.log", text("a", 0, 1000))
    wait_for(lambda: len(receiver.records) == 1000 and segments(logs))
    receiver.respond, count = lambda request: HANG, len(receiver.requests)
    append(logs / "app.log", text("a", 1000, 1010))
    wait_for(lambda: len(receiver.requests) > count)
    sidecar.kill()
    receiver.respond = lambda request: 200
    return logs / ".logsidecar" / "state.db"


@pytest.fixture
def state(killed):
    """The same, with its journal moved into the other tables."""
    with contextlib.closing(sqlite3.connect(killed)) as db:
        tables.write(db, tables.Changes(), journal_bytes=0)
    return killed


def test_what_the_journal_holds(logs):
    written_ns = 1_700_000_000 * 10**9
    append(logs / "a.log", b"one\n")
    with open_store(logs) as store:
        store.state.save()
        append(logs / "a.log", b"two\n")
        os.utime(logs / "a.log", ns=(written_ns, written_ns))
        [stream] = store.catalog.live()
        store.live.refresh(stream)
        stream.move_cursor("default", Cursor(4))
        store.state.save()
        [(packed,)] = query(store.state.path / "state.db", "SELECT entry FROM journal")
    entry, whole = json.loads(zlib.decompress(packed)), [0, 8, zlib.crc32(b"one\ntwo\n")]
    assert json.loads(entry.pop("meta")["totals"])["written_bytes"] == 8
    times = [4, written_ns], written_ns, stream.ctime_ns
    assert entry == {
        "growth": {stream.id: [8, whole, *times, True, whole, "6f6e650a", True]},
        "cursors": [[stream.id, "default", 4, None, 0, False]],
        "marks": [[stream.id, 4, written_ns]],
    }


def test_what_is_written(state, logs, tmp_path):
    released = tmp_path / "released.db"
    released.write_bytes((REPOSITORY / "tests/fixtures/format-1/state/state.db").read_bytes())
    assert query(state, "PRAGMA user_version") == query(released, "PRAGMA user_version")
    now, then = (dict(query(db, "SELECT name, sql FROM sqlite_master")) for db in (state, released))
    added = {"journal", "meta_updated", "stream_updated", "stream_deleted"}
    assert now.items() >= then.items() and now.keys() - then.keys() == added

    saved = meta(state)
    assert saved.keys() == {
        *("running", "root", "volume", "mount", "first_run_ns", "sinks", "budget_bytes"),
        *("rotate_bytes", "remove_finished", "uncut", "totals", "sink:default"),
        *("hosts", "labels", "deaths"),
    }
    assert saved["totals"].keys() == set(TOTALS.split())
    assert saved["sink:default"].keys() == {"totals", "in_flight", "scheme"}
    assert saved["sink:default"]["totals"].keys() == set(SINK_TOTALS.split())
    in_flight = saved["sink:default"]["in_flight"]
    assert in_flight.keys() - {"through"} == {
        "created_ns",
        "position",
        "steps",
        "records",
        "starts",
    }
    [(_, kind, start, end, timing)] = in_flight["steps"]
    assert (kind, start, end) == ("read", len(text("a", 0, 1000)), len(text("a", 0, 1010)))
    assert Timing._fields == ("now_ns", "silent_s", "held_s", "final")
    assert [isinstance(each, bool) for each in timing] == [False, False, False, True]

    header, _ = split_header(segments(logs)[0])
    assert list(header) == ["logsidecar", "root", "created_ns", "pieces", "frames", "about"]
    [piece] = header["pieces"]
    assert " ".join(piece) == "stream file start end size marks markers head live"
    assert (header["logsidecar"], " ".join(piece["live"])) == (1, LIVE)


def test_a_streams_document():
    written = {
        **{"file": "a", "path": "b", "identity": [1, 2], "end": 30, "archived": 20, "freed": 10},
        **{"layout": [3, 4, 5], "fingerprint": [6, 7, 8], "seam": [9, 10, 11], "head": "61"},
        **{"last_mark": [12, 13], "mtime_ns": 14, "ctime_ns": 15, "markers": {"job_id": "01"}},
        **{"text": False, "direct": True, "written": True, "appends": False, "last_shift": 16},
        **{"intent": "collapse", "cut_serial": 17, "racy_cuts": 18, "loss": "why"},
        "presized": True,
    }
    stream = format.stream_from_document("s", written)
    assert (stream.identity, stream.layout) == (FileId(1, 2), Layout(3, 4, 5))
    assert (stream.fingerprint, stream.seam) == (Fingerprint(6, 7, 8), Fingerprint(9, 10, 11))
    assert json.loads(format.stream_document(stream)) == written
    stream.close("gone")
    assert json.loads(format.stream_document(stream)) == {
        **{"file": "a", "end": 30, "archived": 20, "mtime_ns": 14, "head": "61"},
        **{"racy_cuts": 18, "closed": True, "loss": "gone"},
    }
    assert format.stream_document(Stream("s", "a", "a")) == '{"file":"a"}'


def test_what_a_later_release_added_is_kept(state, logs, receiver):
    add = "UPDATE {} SET document = json_set(document, ?, 7) WHERE {}"
    query(state, add.format("streams", "1"), "$.later")
    query(state, add.format("meta", "key = 'totals'"), "$.later")
    # The last of these goes with its batch, which must be replayed all the same.
    for path in ("$.later", "$.totals.later", "$.in_flight.later"):
        query(state, add.format("meta", "key = 'sink:default'"), path)
    query(state, "INSERT INTO meta VALUES ('later', '7')")
    for table in ("streams", "cursors", "segments", "pieces"):
        query(state, f"ALTER TABLE {table} ADD COLUMN later")
        query(state, f"UPDATE {table} SET later = 7")
    header, frames = split_header(first := segments(logs)[0])
    header["later"] = header["pieces"][0]["later"] = header["pieces"][0]["live"]["later"] = 7
    packed = zlib.compress(json.dumps(header).encode())
    first.write_bytes(struct.pack("<II", 0x184D2A5C, len(packed)) + packed + frames)

    append(logs / "app.log", text("a", 1010, 1020))
    result = cli("run", logs, "--once", sink=receiver.url)
    assert (result.returncode, "warning" in result.stderr) == (0, False), result.stderr
    assert_same(receiver.messages, lines("a", 0, 1020))
    assert_same(cli("logs", logs, "--raw").stdout.splitlines(), lines("a", 0, 1020))
    assert cli("status", logs, "--verify").returncode == 0
    saved, sink = meta(state), meta(state)["sink:default"]
    kept = [saved["later"], saved["totals"]["later"], sink["later"], sink["totals"]["later"]]
    assert kept == [7] * 4
    assert query(state, "SELECT json_extract(document, '$.later'), later FROM streams") == [(7, 7)]
    assert query(state, "SELECT later FROM cursors") == [(7,)]
    for table in ("segments", "pieces"):
        assert (7,) in query(state, f"SELECT later FROM {table}")


@pytest.mark.parametrize(
    ("settings", "written", "keys"),
    [
        ({}, "a\n".encode("utf-16"), {"encoding": None}),
        ({"file": WORKER}, ":job_id:01000000\n", {"markers": {"job_id"}}),
        ({}, "half", {"line": {"half_sent"}}),
        ({}, "x" * 200_000, {"line": {"parts_sent"}, "split": {"time", "level"}}),
        ({}, TRACE + '  File "a", line 1\n' * 3000, {"group": {"state", "parts_sent"}}),
        ({"timezone": "Europe/Paris"}, "2026-10-25 02:30:00 a\n", {"clock": CLOCK}),
        ({"sink__repeats": "1m"}, "a\na\n", {"filters": {"REPEATS"}}),
        ({"sink__rate_limit": 1}, "a\nb\n", {"filters": {"RATE_LIMIT"}}),
    ],
    ids=range(8),
)
def test_the_keys_of_a_cursors_context(settings, written, keys):
    follower = Follower(**settings)
    follower.write(written)
    before = follower.context
    follower.wait(4)
    saved = follower.context | before
    assert keys.keys() <= saved.keys()
    assert all(saved[key].keys() == inner for key, inner in keys.items() if inner)
