"""The time marks of a file that is never cut."""

import bisect
import os
import time

import pytest

from logsidecar.streams.state import tables, thinning
from logsidecar.units import NS_PER_S
from tests.support.stores import open_store
from tests.support.writers import append


def test_a_busy_week_leaves_few_marks_and_each_time_is_right_to_a_64th_of_its_age():
    marks, now_s = [], 7 * 86400
    for hour in range(0, now_s, 3600):
        marks += [(second, second * NS_PER_S) for second in range(hour, hour + 3600, 4)]
        gone = set(thinning.surplus(marks, []))
        marks = [mark for mark in marks if mark[0] not in gone]
    assert len(marks) < 1000
    for second in range(0, now_s, 1000):
        marked_s = marks[bisect.bisect_left(marks, (second + 1,)) - 1][0]
        assert 0 <= second - marked_s <= (now_s - second) / 64


def test_the_marks_of_a_batch_in_flight_stay():
    marks = [(second, second * NS_PER_S) for second in range(0, 10_000, 2)]
    gone = set(thinning.surplus(marks, [(101, 200)]))
    assert gone.isdisjoint(range(100, 200))
    assert 98 in gone


@pytest.mark.parametrize(("limit", "thinned"), [(0, True), ("64KiB", True), ("1MiB", False)])
def test_the_saved_marks_are_thinned_beyond_the_limit(logs, monkeypatch, limit, thinned):
    append(logs / "a.log", b"")
    started_ns = time.time_ns()
    with open_store(logs, rotate_bytes=limit) as store:
        monkeypatch.setattr(time, "time_ns", lambda: started_ns + 10**6 * NS_PER_S)
        [stream] = store.catalog.live()
        for second in range(1, 1500):
            append(logs / "a.log", b"line\n" * 20)
            os.utime(logs / "a.log", ns=(started_ns + second * NS_PER_S,) * 2)
            store.live.refresh(stream)
            if second % 100 == 0:
                store.keep_alive()
        store.state.save()
        count = len(tables.marks(store.catalog.connection, stream.id, 0, stream.end))
        assert 100 < count < 500 if thinned else count == 1499
