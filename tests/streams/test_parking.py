"""Closed streams that leave memory, against a model that keeps them all."""

import errno
import itertools
import random
import sqlite3

import pytest

from logsidecar.streams import Catalog, Cursor, Fingerprint, Piece, Segment, Stream
from logsidecar.streams.model import new_id
from logsidecar.streams.state import database, parking, tables
from tests.support.stores import open_store

SINKS = ("a", "b")
AWAKE = 4
NAMES = (f"archive/{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def few_stay_awake(monkeypatch):
    monkeypatch.setattr(parking, "AWAKE", AWAKE)
    monkeypatch.setattr(parking, "_MAX_AWAKE_PER_SINK", 8 * AWAKE)


def new_catalog():
    catalog = Catalog(database.open_in_memory(), SINKS)
    catalog.new_sinks.clear()
    return catalog


def finish_files(catalog, count, lost=0):
    """Each of 10 bytes in one shared segment, and `lost` more that never reached it."""
    segment, streams = Segment(next(NAMES), 1, 0, 0), []
    for _ in range(count):
        catalog.add(stream := Stream(new_id(), "a.log", "a.log", ledger=catalog))
        stream.grow(10 + lost, Fingerprint(), None)
        streams.append(stream)
    catalog.add_segment(segment, [Piece(each.id, 0, 10, segment.name, 0) for each in streams])
    for stream in streams:
        stream.close("deleted")
    return segment.name, [stream.id for stream in streams]


def deliver(catalog, sink):
    """Returns the streams that were at hand, each with its lag."""
    catalog.parking.wake_next(sink)
    lags = {each: lag for each in catalog.streams.values() if (lag := each.lag_bytes(sink))}
    for stream in lags:
        stream.move_cursor(sink, Cursor(stream.end))
    return lags


def passes_over(catalog, unwanted, passed):
    """As a sink with INCLUDE does, the moment that it hears of a file that it does not want."""

    def listener(stream):
        if stream.id in unwanted and catalog.holds(stream) and (lag := stream.lag_bytes("b")):
            stream.move_cursor("b", Cursor(stream.end))
            passed("b", stream, lag)

    catalog.listeners.append(listener)


@pytest.mark.parametrize("seed", range(40))
def test_lag_and_pinned_segments_do_not_depend_on_what_is_in_memory(seed):
    chance, catalog = random.Random(seed), new_catalog()
    lag, lacked, unwanted = dict.fromkeys(SINKS, 0), {}, set()

    def passed(sink, stream, size):
        lag[sink] -= size
        for each in lacked.values():
            each[sink].discard(stream.id)

    passes_over(catalog, unwanted, passed)
    for step in chance.choices(["finish", "deliver", "drop", "save", "restart"], k=120):
        if step == "finish":
            lost = chance.choice([0, 0, 3])
            name, ids = finish_files(catalog, chance.randint(1, 9), lost)
            lacked[name] = {sink: set(ids) for sink in SINKS}
            lag = {sink: size + len(ids) * (10 + lost) for sink, size in lag.items()}
            unwanted.update(ids[:: chance.randint(1, 9)] if seed % 2 else ())
        elif step == "deliver":
            sink = chance.choices(SINKS, [5, 1])[0]
            for stream, size in deliver(catalog, sink).items():
                passed(sink, stream, size)
        elif step == "drop" and lacked:
            del lacked[name := chance.choice(sorted(lacked))]
            catalog.remove_segment(catalog.segments[name], "full", dropped=True)
        elif step != "drop":
            catalog.save()
            assert len(catalog.streams) <= 2 * AWAKE
            if step == "restart":
                passes_over(catalog := Catalog(catalog.connection, SINKS), unwanted, passed)
        assert {sink: catalog.lag_bytes(sink) for sink in SINKS} == lag
        for name, ids in lacked.items():
            assert catalog.sinks_lacking(catalog.segments[name]) == {s for s in SINKS if ids[s]}
    assert_all_can_be_delivered(catalog)


def assert_all_can_be_delivered(catalog):
    for sink in SINKS:
        while catalog.parking.wake_next(sink) + list(deliver(catalog, sink)):
            catalog.save()
        assert catalog.lag_bytes(sink) == 0
    catalog.save()
    assert catalog.streams == {}
    totals, archived = catalog.totals, tables.bytes_on_the_volume(catalog.connection)[1]
    gone = totals.expired_bytes + totals.dropped_bytes + totals.lost_bytes
    assert totals.written_bytes == archived + gone


def test_dropped_streams_take_no_more_room_however_many_there_are():
    catalog = new_catalog()
    for _ in range(50):
        name, _ = finish_files(catalog, 20)
        catalog.save()
        catalog.remove_segment(catalog.segments[name], "full", dropped=True)
        assert len(catalog.streams) <= AWAKE
    catalog.save()
    assert len(tables.stream_documents(catalog.connection)) <= AWAKE
    told = deliver(Catalog(catalog.connection, SINKS), "a")
    assert (sum(each.merged + 1 for each in told), sum(told.values())) == (1000, 10_000)


def test_a_stream_of_a_batch_in_flight_is_neither_parked_nor_merged():
    catalog = new_catalog()
    name, ids = finish_files(catalog, 20)
    catalog.sink_document("a")["in_flight"] = {"steps": [[ids[-1], "read", 0, 10, None]]}
    catalog.save()
    catalog = Catalog(catalog.connection, SINKS)
    catalog.save()
    catalog.remove_segment(catalog.segments[name], "full", dropped=True)
    assert catalog.streams[ids[-1]].end == 10


@pytest.mark.parametrize(("at_end", "lag"), [(False, 200), (True, 0)])
def test_a_new_sink_begins_in_parked_streams_too(at_end, lag):
    catalog = new_catalog()
    names = [finish_files(catalog, 10)[0] for _ in range(4)]
    for name in names[2:]:
        catalog.remove_segment(catalog.segments[name], "full", dropped=True)
    catalog.add_sink("new")
    catalog.start_parked_streams("new", at_end=at_end)
    catalog.new_sinks.clear()
    catalog.save()
    assert Catalog(catalog.connection, ["new"]).lag_bytes("new") == lag


def test_waking_stops_while_nothing_can_be_saved():
    catalog = new_catalog()
    for _ in range(100):
        finish_files(catalog, 4)
    catalog.save()
    catalog.connection.execute("PRAGMA query_only = 1")
    while deliver(catalog, "a"):
        with pytest.raises(sqlite3.OperationalError):
            catalog.save()
    assert len(catalog.streams) < 100


def test_a_parked_row_that_is_damaged_fails_the_next_save_as_damage():
    catalog = new_catalog()
    name, ids = finish_files(catalog, 20)
    catalog.save()
    catalog.connection.execute("UPDATE streams SET document = '[]' WHERE id = ?", ids[-1:])
    with pytest.raises(OSError, match="the state cannot be read"):
        catalog.remove_segment(catalog.segments[name], "full", dropped=True)
    with pytest.raises(sqlite3.DatabaseError) as raised:
        catalog.save()
    assert database.is_damage(raised.value)


@pytest.mark.parametrize("has_room", [False, True])
@pytest.mark.parametrize("parked", ["before", "after"])
def test_parked_streams_wake_after_a_start_on_a_full_disk(logs, monkeypatch, parked, has_room):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def finish(catalog):
        catalog.new_sinks.clear()
        for _ in range(6):
            finish_files(catalog, 3)

    if parked == "before":
        with open_store(logs) as store:
            finish(store.catalog)
    monkeypatch.setattr("logsidecar.streams.store.recover_archive", lambda *_, **__: 0)
    with_room = database.open_for_writing
    with monkeypatch.context() as full:
        full.setattr(database, "open_for_writing", no_room)
        with open_store(logs) as store:
            if has_room:
                full.setattr(database, "open_for_writing", with_room)
            store.keep_alive()
            assert store.state.on_disk == has_room
            if parked == "after":
                finish(store.catalog)
                store.keep_alive()
            assert store.catalog.parking.backlogs["default"].streams
            sent = []
            while lags := deliver(store.catalog, "default"):
                sent += lags.values()
                store.keep_alive()
            assert sent == [10] * 18
