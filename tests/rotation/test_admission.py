"""How many of the files that wait are let in, when no live one can make room."""

import os

import pytest

from logsidecar.rotation.admission import Admission
from tests.rotation.test_budget import worker
from tests.streams.test_parking import finish_files
from tests.support.stores import Clock, open_store
from tests.support.writers import append


@pytest.fixture(autouse=True)
def room_for_ten(monkeypatch):
    monkeypatch.setattr("logsidecar.streams.store._SPARE_FILES", 5)
    monkeypatch.setattr("logsidecar.streams.tailing.discovery._ROOM_FOR_NEWEST", 0)


def live_after(store, admission, reviews=1):
    for _ in range(reviews):
        admission.review()
    store.discovery.scan()
    return store.catalog.live_count


@pytest.mark.parametrize("reviews", [1, 3])
def test_the_removal_of_every_live_file_lets_in_no_more_than_usual(logs, reviews):
    for number in range(50):
        append(logs / worker(number), b"")
    with open_store(logs, max_files=5) as store:
        admission = Admission(store, Clock())
        for stream in store.catalog.live():
            (logs / stream.path).unlink()
            store.live.close(stream, "")
            store.catalog.totals.removed_files += 1
        assert live_after(store, admission, reviews) == 9  # of MAX_FILES, a third is held back


def test_files_that_must_stay_come_in_a_step_at_a_time(logs):
    for number in range(35):
        append(logs / f"{number}.log", b"")
    with open_store(logs, max_files=5) as store:
        admission = Admission(store, Clock())
        assert [live_after(store, admission, 2) for _ in range(3)] == [19, 28, 35]


def test_running_workers_do_not_wait_for_dead_ones(logs, monkeypatch):
    monkeypatch.setattr("logsidecar.streams.tailing.discovery._ROOM_FOR_NEWEST", 3)
    running = {worker(number) for number in (0, 150, 299)}
    for name in map(worker, range(300)):
        append(logs / name, b"")
        if name not in running:
            os.utime(logs / name, (1e9, 1e9))
    with open_store(logs, max_files=5) as store:
        live = {stream.path for stream in store.catalog.live()}
    assert running <= live
    assert len(live) <= 13


def leave_backlog(logs, monkeypatch, parked):
    monkeypatch.setattr("logsidecar.streams.state.parking.AWAKE", 1)
    with open_store(logs, max_files=9, sink="stdout") as store:
        store.catalog.new_sinks.clear()
        for _ in range(1 + parked):
            segment, _ = finish_files(store.catalog, 1)
            append(store.settings.state_dir / segment, b"x")


@pytest.mark.parametrize(("parked", "let_in"), [(0, 14), (2, 11)])
def test_a_start_with_a_backlog_of_removed_files_lets_in_fewer(logs, monkeypatch, parked, let_in):
    leave_backlog(logs, monkeypatch, parked)
    for number in range(40):
        append(logs / worker(number), b"")
    with open_store(logs, max_files=9, sink="stdout") as store:
        assert store.catalog.live_count == let_in


def test_with_a_backlog_running_workers_under_max_files_wait_only_once(logs, monkeypatch, caplog):
    monkeypatch.setattr("logsidecar.streams.store._SPARE_FILES", 1)
    leave_backlog(logs, monkeypatch, 2)
    for number in range(22):
        append(logs / worker(number), b"")
    with open_store(logs, max_files=30, sink="stdout") as store:
        admission = Admission(store, clock := Clock())
        assert live_after(store, admission) == 21
        clock.now += 60
        assert live_after(store, admission) == 22
        for number in range(22, 40):
            admission.review()
            append(logs / worker(number), b"")
            assert live_after(store, admission) == min(number + 1, 31)
    assert "memory grows" not in caplog.text
