"""What the catalog saves, also after saves that failed."""

import errno
import sqlite3
from pathlib import Path
from unittest import mock

import pytest

from logsidecar.streams import Catalog, Cursor, Fingerprint, Piece, Segment, Stream
from logsidecar.streams.state import database, tables
from tests.support.stores import open_store


@pytest.fixture
def catalog():
    return Catalog(database.open_in_memory(), ["a"])


def add_stream(catalog, size):
    catalog.add(stream := Stream("s", "a.log", "a.log", ledger=catalog))
    stream.grow(size, Fingerprint(), None)
    return stream


def add_segment(catalog, start):
    segment = Segment(f"archive/{start}", 1, 0, start)
    catalog.add_segment(segment, [Piece("s", start, start + 10, segment.name, 0)])
    return segment


def test_what_comes_and_goes_while_saves_fail_leaves_nothing_to_save(catalog):
    stream = add_stream(catalog, 10_000)
    catalog.connection.execute("PRAGMA query_only = 1")
    for start in range(0, 10_000, 10):
        segment = add_segment(catalog, start)
        with pytest.raises(sqlite3.OperationalError):
            catalog.save()
        if start < 9_990:
            catalog.remove_segment(segment, "full", dropped=True)
    catalog.connection.execute("PRAGMA query_only = 0")
    statements = []
    catalog.connection.set_trace_callback(statements.append)
    catalog.save()
    assert len(statements) < 20
    assert Catalog(catalog.connection, ["a"]).streams["s"].pieces == stream.pieces != []


def test_a_segment_that_is_set_aside_in_part_is_saved_as_it_is(catalog):
    stream, segment = add_stream(catalog, 10), add_segment(catalog, 0)
    catalog.save()
    catalog.rename_segment(segment, "damaged/0")
    catalog.remove_range(stream.pieces[0], range(0, 4), "damaged")
    catalog.save()
    again = Catalog(catalog.connection, ["a"])
    assert again.streams["s"].pieces == [Piece("s", 4, 10, "damaged/0", 4)]
    assert {name: each.size for name, each in again.segments.items()} == {"damaged/0": 6}


def test_a_stream_is_settled_only_once_its_racy_cuts_are_told_of(catalog):
    stream = add_stream(catalog, 10)
    segment = add_segment(catalog, 0)
    stream.freeze()
    stream.begin_cut("truncate")
    stream.truncated()
    stream.close("")
    for told, unsettled in ((0, ["s"]), (1, [])):
        stream.move_cursor("a", Cursor(10, racy_cuts=told))
        catalog.save()
        assert (
            list(catalog.streams) == list(Catalog(catalog.connection, ["a"]).streams) == unsettled
        )
    catalog.remove_segment(segment, "")
    catalog.save()
    assert tables.stream_documents(catalog.connection) == {}


def test_a_lock_that_is_taken_once_the_disk_has_room_is_let_go(logs):
    with mock.patch.object(Path, "mkdir", side_effect=OSError(errno.ENOSPC, "full")):
        opened = open_store(logs)
    with opened as store:
        assert not store.state.on_disk
        store.keep_alive()
    with open_store(logs) as store:
        assert store.state.on_disk


def test_an_old_sqlite_is_named_and_the_state_is_left_alone(logs, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(OSError, match=r"3\.24 is needed"):
        open_store(logs)
    assert not (logs / ".logsidecar/damaged").exists()
