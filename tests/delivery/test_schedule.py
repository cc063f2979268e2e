"""Whose turn it is, on a clock that the test moves."""

import itertools

import pytest

from logsidecar.delivery.batching import Batcher, Draft
from logsidecar.delivery.schedule import Schedule
from logsidecar.delivery.sinks import create_sink
from logsidecar.records import Pipeline
from logsidecar.streams import Stream
from tests.support.sidecar import wait_for
from tests.support.stores import Clock, open_store
from tests.support.writers import append, lines, text

IDS = itertools.count()  # A stream that is found later has a higher id.


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def schedule(clock):
    return Schedule(lambda stream: True, clock)


def add(schedule, *files, **fields):
    streams = [Stream(f"{next(IDS):016x}", file, file, **fields) for file in files]
    for stream in streams:
        schedule.add(stream)
    return streams


def turns(schedule, count):
    """Each stream always has more."""
    taken = []
    for _ in range(count):
        taken.append(stream := schedule.take())
        schedule.add(stream)
    return taken


def test_a_flood_cannot_hold_up_another_file(schedule):
    streams = add(schedule, "flood.log", "quiet.log")
    assert turns(schedule, 4) == streams * 2


def test_a_timer_fires_on_time_and_growth_comes_sooner(schedule, clock):
    timed, growing = add(schedule, "a.log", "b.log")
    for _ in range(2):
        schedule.add_after(schedule.take(), 3)
    clock.now += 2.9
    assert (bool(schedule), schedule.take()) == (True, None)
    schedule.add(growing)
    assert [schedule.take(), schedule.take()] == [growing, None]
    clock.now += 0.1
    assert [schedule.take(), schedule.take()] == [timed, None]


def test_a_new_file_waits_five_seconds_for_the_last_line_of_the_one_it_replaced(schedule, clock):
    add(schedule, "app.log.1")
    schedule.add_after(schedule.take(), 30)
    [new] = add(schedule, "app.log", found_at=clock.now)
    clock.now += 4.9
    assert schedule.take() is None
    clock.now += 0.2
    assert schedule.take() is new


def test_numbered_files_with_writers_of_their_own_take_turns(schedule, clock):
    streams = add(schedule, "train.log.0", "train.log.1", grew_at=clock.now + 2)
    assert turns(schedule, 4) == streams * 2


def test_in_a_hurry_urgent_streams_go_first_and_no_timer_is_waited_for(schedule):
    waiting, plain, urgent = add(schedule, "a.out", "b.out", "c.err")
    schedule.add_after(schedule.take(), 30)
    schedule.hurry(lambda stream: stream is urgent)
    assert turns(schedule, 2) == [urgent, urgent]
    schedule.remove(schedule.take())
    assert [schedule.take(), schedule.take()] == [plain, waiting]


def test_a_file_that_is_renamed_during_a_cut_is_not_overtaken(logs):
    append(logs / "app.log", b"")
    with open_store(logs) as store:
        sink = create_sink(store.settings.sinks[0], store.settings)
        batcher, draft = Batcher(store, "default", sink, Pipeline(store.settings)), Draft(0)
        [old] = store.catalog.live()
        with batcher.listening():
            old.freeze()
            append(logs / "app.log", text("a", 0, 5))
            (logs / "app.log").rename(logs / "app.log.1")
            append(logs / "app.log", text("a", 5, 10))
            store.discovery.scan()
            batcher.fill(draft)
            old.thaw()
            store.live.refresh(old)
            wait_for(lambda: batcher.fill(draft) or draft.record_count == 10)
    assert [each for run in draft.records for each in run.messages] == lines("a", 0, 10)
