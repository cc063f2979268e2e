"""The journal is a cheaper way to save, and gives the same answers as the tables alone."""

import json
import random
import sqlite3
import time
from unittest import mock

import pytest

from logsidecar.streams import Catalog, Cursor, Fingerprint, Piece, Segment, Stream
from logsidecar.streams.format import stream_document, stream_from_document
from logsidecar.streams.state import database, tables
from tests.support.stores import open_store, settings_for

SINKS = ["a", "b"]


def open_catalog(journal_bytes):
    catalog = Catalog(database.open_in_memory(), SINKS)
    catalog.new_sinks.clear()
    catalog.journal_bytes = journal_bytes
    return catalog


def add_stream(catalog, name):
    catalog.add(stream := Stream(name, f"{name}\udcff.log", f"{name}\udcff.log", ledger=catalog))
    return stream


def grow(catalog, stream, size):
    mark = catalog.add_mark(stream, (stream.end, 1000 + stream.end)) if size % 3 else None
    stream.grow(stream.end + size, Fingerprint(stream.end, size, size), mark)


def entries(catalog):
    return catalog.connection.execute("SELECT count(*) FROM journal").fetchone()[0]


def change(catalog, chance):
    live, kind, size = catalog.live(), chance.random(), chance.randrange(1, 99)
    if not live or kind < 0.03:
        add_stream(catalog, f"s{chance.getrandbits(40)}")
        return
    stream, sink = chance.choice(live), chance.choice(SINKS)
    if kind < 0.5:
        grow(catalog, stream, size)
    elif kind < 0.6:
        stream.note_seam(Fingerprint(0, size, size), bytes([size]), is_text=size > 50)
    elif kind < 0.95:
        catalog.sinks[sink].delivered_bytes += size
        stream.move_cursor(sink, Cursor(stream.end, {"markers": {"job_id": str(size)}}))
    elif kind < 0.98 and stream.unarchived_bytes:
        segment = Segment(f"archive/{stream.id}.{stream.end}", 1, 0, stream.end)
        catalog.add_segment(
            segment, [Piece(stream.id, stream.archived, stream.end, segment.name, 0)]
        )
    else:
        catalog.drop_marks_after(stream, -1)
        stream.close("gone")


def answers(db):
    def normal(key, text):
        return stream_document(stream_from_document(key, json.loads(text)))

    documents = {key: normal(key, text) for key, text in tables.stream_documents(db).items()}
    loaded = Catalog(db, SINKS).streams
    return {
        "meta": tables.meta(db),
        "documents": documents,
        "one by one": {key: normal(key, tables.saved_document(db, key)) for key in documents},
        "loaded": {key: (stream_document(s), s.cursors) for key, s in loaded.items()},
        "cursors": {key: tables.stream(db, key, SINKS, None).cursors for key in documents},
        "marks": {
            key: [tables.marks(db, key, at, at + 150) for at in (0, 99)] for key in documents
        },
        "bytes": tables.bytes_on_the_volume(db),
    }


@pytest.mark.parametrize("seed", range(10))
def test_every_answer_is_the_same_with_and_without_it(seed):
    both = [(open_catalog(size), random.Random(seed)) for size in (2000, 0)]
    most = 0
    for _ in range(60):
        for catalog, chance in both:
            for _ in range(chance.randrange(5)):
                change(catalog, chance)
            catalog.save()
        (journalled, _), (plain, _) = both
        assert answers(journalled.connection) == answers(plain.connection)
        most = max(most, entries(journalled))
    assert 2 < most < 20 and not entries(plain)


@pytest.fixture
def grown():
    catalog = open_catalog(10_000)
    stream = add_stream(catalog, "s")
    catalog.save()
    grow(catalog, stream, 10)
    catalog.save()
    assert entries(catalog) == 1
    return catalog


def saved_end(catalog):
    return catalog.connection.execute("SELECT end FROM streams").fetchone()[0]


def test_it_is_emptied_after_a_minute_even_if_nothing_happens(grown):
    grown.save()
    assert (entries(grown), saved_end(grown)) == (1, 0)
    with mock.patch("time.time_ns", return_value=time.time_ns() + 61 * 10**9):
        grown.save()
    assert (entries(grown), saved_end(grown)) == (0, 10)


def test_it_shrinks_with_a_budget_that_is_lowered_while_it_runs(logs):
    with open_store(logs) as store:
        catalog, stream = store.catalog, add_stream(store.catalog, "s")

        def entries_after_a_save():
            grow(catalog, stream, 10)
            catalog.save()
            return entries(catalog)

        assert max(entries_after_a_save() for _ in range(200)) == 199
        store.change_settings(settings_for(logs, disk_bytes="1MiB"))
        assert 0 < max(entries_after_a_save() for _ in range(200)) < 100


def test_a_cut_is_in_the_tables_where_any_release_finds_it(grown):
    grown.streams["s"].freeze()
    grown.streams["s"].begin_cut("collapse")
    grown.save()
    assert (entries(grown), saved_end(grown)) == (0, 10)


@pytest.mark.parametrize(
    "statement",
    ["UPDATE streams SET end = 0", "DELETE FROM streams", "UPDATE meta SET document = document"],
)
def test_a_release_that_does_not_know_it_voids_it(grown, statement):
    grown.connection.execute(statement)
    assert tables.meta(grown.connection)["totals"]["written_bytes"] == 0


def test_a_failed_save_keeps_what_it_holds(grown):
    grown.streams["s"].move("b.log")
    with (
        mock.patch.object(tables, "_write_marks", side_effect=sqlite3.OperationalError),
        pytest.raises(sqlite3.OperationalError),
    ):
        grown.save()
    assert Catalog(grown.connection, SINKS).streams["s"].end == 10


def test_an_unreadable_entry_is_damage(grown):
    grown.connection.execute("UPDATE journal SET entry = x'00', time_ns = 1")
    with pytest.raises(sqlite3.DatabaseError) as raised:
        Catalog(grown.connection, SINKS)
    assert database.is_damage(raised.value)


def test_a_save_of_very_many_cursors_goes_to_the_tables(grown):
    streams = [add_stream(grown, f"s{index}") for index in range(501)]
    for sinks, expected in (("", 0), ("a", 1), ("ab", 0)):
        for stream in streams:
            for sink in sinks:
                stream.move_cursor(sink, Cursor())
        grown.save()
        assert entries(grown) == expected
