"""The budget's decisions one check at a time, on real files and a clock that the test moves."""

import asyncio
import os
import random

import pytest

from logsidecar.rotation.rotator import Rotator
from logsidecar.streams import Cursor
from logsidecar.units import MIB
from tests.support.stores import Clock, open_store
from tests.support.writers import segments, text


def budget_of(store, clock):
    budget = Rotator(store, clock).budget
    return lambda: asyncio.run(budget.enforce())


def noise(size):
    return random.Random(size).randbytes(size // 2).hex().encode()


def deliver(store):
    for stream in store.catalog.streams.values():
        stream.move_cursor("default", Cursor(stream.end))


def test_within_the_budget_nothing_is_touched(logs):
    (logs / "app.log").write_bytes(noise(MIB))
    with open_store(logs, disk_bytes="4MiB") as store:
        assert not budget_of(store, Clock())()
        assert not segments(logs)


@pytest.mark.parametrize("when_full", ["keep", "drop-oldest"])
def test_undelivered_segments_go_only_by_the_users_choice(logs, when_full):
    (logs / "app.log").write_bytes(noise(6 * MIB))
    with open_store(logs, disk_bytes="2MiB", when_full=when_full) as store:
        enforce, totals = budget_of(store, Clock()), store.catalog.totals
        store.catalog.sinks["default"].failing = True
        assert enforce()
        assert (totals.dropped_bytes > 0) == (when_full == "drop-oldest")
        dropped = totals.dropped_bytes
        deliver(store)
        enforce()
        assert not enforce()
        assert totals.dropped_bytes == dropped


def test_age_is_looked_at_only_every_so_often(logs):
    (logs / "app.log").write_bytes(text("a", 0, 5000))
    with open_store(logs, max_age="1ms") as store:
        enforce = budget_of(store, clock := Clock())
        enforce()
        asyncio.run(Rotator(store).attempts.cut(*store.catalog.live(), 0))
        deliver(store)
        for segment in store.catalog.segments.values():
            segment.created_ns = 0
        clock.now += 0.9
        enforce()
        assert segments(logs)
        clock.now += 0.1
        enforce()
        assert not segments(logs)


def test_a_fruitless_search_for_finished_files_is_not_repeated_at_once(logs):
    settings = {"max_files": 1, "remove_finished": "true", "finished_after": 0}
    with (logs / "a.log").open("w") as first, (logs / "b.log").open("w"):
        os.utime(logs / "a.log", (0, 0))
        with open_store(logs, **settings) as store:
            if not Rotator(store).filesystems.of(store.catalog.live()[0]).lease:
                pytest.skip("needs leases")
            enforce = budget_of(store, clock := Clock())
            enforce()
            first.close()
            clock.now += 1.9
            enforce()
            assert (logs / "a.log").exists()
            clock.now += 0.1
            enforce()
            assert not (logs / "a.log").exists()
