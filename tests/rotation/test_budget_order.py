"""What the budget takes first and what it spares, one check at a time."""

import asyncio
import os

import pytest

from logsidecar.rotation import early_cuts, slow_sinks
from logsidecar.rotation.rotator import Rotator
from logsidecar.streams import Cursor, files
from logsidecar.streams.state import parking
from logsidecar.units import KIB, MIB
from tests.rotation.test_budget import SESSION, worker
from tests.rotation.test_budget_steps import budget_of, deliver, noise
from tests.support.stores import Clock, open_store
from tests.support.writers import allocated, append, segments, text

JOB = f"{SESSION}/job-driver-raysubmit_1.log"
SEGFAULT = b"*** SIGSEGV received at time=1767323045 on cpu 0 ***\n"
TRACEBACK = b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n'


def archive(store, *names):
    for stream in store.catalog.live():
        if stream.file in names:
            assert asyncio.run(Rotator(store).attempts.cut(stream, 0))


def with_leases(store):
    if not Rotator(store).filesystems.of(store.catalog.live()[0]).lease:
        pytest.skip("needs leases")


def test_the_loudest_files_delivered_segments_go_and_no_live_file_is_touched(logs):
    untouched = {worker(0): text("dead", 0, 100), JOB: noise(MIB), "app.log": noise(MIB)}
    for name, data in {"quiet.log": noise(MIB), "loud.log": noise(6 * MIB), **untouched}.items():
        append(logs / name, data)
    with open_store(logs, disk_bytes="6MiB", finished_after=0) as store:
        archive(store, "quiet.log")
        archive(store, "loud.log")
        deliver(store)
        quiet, loud = segments(logs, "quiet"), segments(logs, "loud")
        enforce = budget_of(store, Clock())
        assert enforce()
        assert not enforce()
    left = segments(logs, "loud")
    assert segments(logs, "quiet") == quiet
    assert 0 < len(left) < len(loud) and left == loud[-len(left) :]
    assert {name: (logs / name).read_bytes() for name in untouched} == untouched


def test_tiny_finished_files_are_as_loud_as_the_state_that_they_take(logs):
    append(logs / "quiet.log", noise(200 * KIB))
    with open_store(logs) as store:
        archive(store, "quiet.log")
    for first in range(0, 3000, 300):
        for number in range(first, first + 300):
            append(logs / worker(number), b"done\n")
        with open_store(logs, max_files=1, finished_after=0) as store:
            with_leases(store)
            deliver(store)
            budget_of(store, Clock())()
    quiet, finished = segments(logs, "quiet"), segments(logs, "finished")
    with open_store(logs, disk_bytes="2MiB", finished_after=0) as store:
        enforce = budget_of(store, Clock())
        assert enforce()
        assert not enforce()
    left = segments(logs, "finished")
    assert segments(logs, "quiet") == quiet != []
    assert 0 < len(left) < len(finished) and left == finished[-len(left) :]


def test_an_early_punch_leaves_the_last_lines_and_what_it_archived_goes_next(logs):
    noisy = b"".join(os.urandom(24).hex().encode() + b"\n" for _ in range(200_000))
    append(logs / worker(0), b"done\n")
    append(logs / JOB, noise(MIB))
    with (logs / worker(1)).open("ab", buffering=0) as file:
        file.write(noisy)
        with open_store(logs, disk_bytes="5MiB", finished_after=0) as store:
            deliver(store)
            assert budget_of(store, Clock())()
            assert allocated(logs) <= 5 * MIB
    in_place = (logs / worker(1)).read_bytes().lstrip(b"\0")
    assert noisy.endswith(in_place)
    assert early_cuts.KEPT_LINES < in_place.count(b"\n") < early_cuts.KEPT_LINES + 10_000
    assert (logs / worker(0)).exists()
    assert (logs / JOB).read_bytes() == noise(MIB)


@pytest.mark.parametrize("last_words", [SEGFAULT, TRACEBACK, b"a.cc:1: Check failed: x\n"])
def test_crashed_workers_go_after_other_finished_ones_and_job_logs_after_them(logs, last_words):
    crashed = [logs / worker(0), (logs / worker(0)).with_suffix(".err")]
    others = [logs / worker(number) for number in range(1, 9)]
    for path in (*crashed, *others):
        append(path, text("w", 0, 6000) + (last_words if path.suffix == ".err" else b""))
    append(logs / JOB, job := text("job", 0, 40_000))

    def is_left_with(budget):
        with open_store(logs, disk_bytes=budget, finished_after=0) as store:
            with_leases(store)
            deliver(store)
            budget_of(store, Clock())()
        return [path.exists() for path in (*crashed, others[0])], (logs / JOB).read_bytes() == job

    assert is_left_with(5 * MIB) == ([True, True, False], True)
    assert is_left_with(3600 * KIB) == ([False, False, False], True)
    assert is_left_with(2 * MIB) == ([False, False, False], False)


def test_parked_streams_keep_their_segments_until_they_are_delivered(logs, monkeypatch):
    monkeypatch.setattr(parking, "AWAKE", 2)
    for number in range(40):
        append(logs / worker(number), noise(100 * KIB + 2 * number))
    with open_store(logs, disk_bytes="1MiB", finished_after=0, when_full="drop-oldest") as store:
        with_leases(store)
        enforce, totals = budget_of(store, Clock()), store.catalog.totals
        enforce()
        assert store.catalog.parking.backlogs["default"].streams > 30
        assert (totals.removed_files, totals.dropped_bytes, totals.expired_bytes) == (40, 0, 0)
        store.catalog.sinks["default"].failing = True
        enforce()
        assert totals.dropped_bytes > 0 == totals.expired_bytes
        assert allocated(logs) <= MIB


@pytest.mark.parametrize("catches_up", [False, True])
def test_a_sink_that_works_is_dropped_from_only_if_it_gains_nothing_unhindered(logs, catches_up):
    append(logs / "app.log", noise(6 * MIB))
    sinks = {"sink": "stdout", "sink_down": "stdout"}
    with open_store(logs, disk_bytes="2MiB", when_full="drop-oldest", **sinks) as store:
        store.catalog.sinks["down"].failing = True
        rotator, totals = Rotator(store, clock := Clock()), store.catalog.totals
        for second in range(slow_sinks.TRIAL_S):
            asyncio.run(rotator.budget.enforce())
            assert rotator.budget.slow_sinks.are_on_trial and not totals.dropped_bytes
            store.catalog.live()[0].move_cursor("default", Cursor(second * catches_up))
            clock.now += 1
        asyncio.run(rotator.budget.enforce())
        assert (totals.dropped_bytes == 0) == catches_up
        deliver(store)
        asyncio.run(rotator.budget.enforce())
        assert totals.dropped_bytes > 0
        assert allocated(logs) <= 2 * MIB


def test_refused_records_go_oldest_first_after_delivered_data_and_before_the_rest(logs, caplog):
    refused = logs / ".logsidecar" / "refused"
    paths = [refused / f"default.{number}.ndjson.zst" for number in range(8)]
    for age, path in enumerate((refused / "default.ndjson.zst", *paths)):
        append(path, noise(256 * KIB))
        os.utime(path, (age, age))
    append(logs / "app.log", noise(2 * MIB))

    def left_with(budget, delivered):
        with open_store(logs, disk_bytes=budget, when_full="drop-oldest") as store:
            store.catalog.sinks["default"].failing = True
            append(logs / "app.log", noise(2 * MIB) * (not delivered))
            store.live.refresh(store.catalog.live()[0])
            archive(store, "app.log")
            if delivered:
                deliver(store)
            assert budget_of(store, Clock())()
            left, totals = [path for path in paths if path.exists()], store.catalog.totals
            assert (totals.deleted_refused_files, totals.dropped_bytes) == (8 - len(left), 0)
        return left

    assert left_with(4 * MIB, delivered=True) == paths
    left = left_with(3 * MIB, delivered=False)
    assert 0 < len(left) < 8 and left == paths[-len(left) :]
    assert (refused / "default.ndjson.zst").exists()
    assert "of refused records" in caplog.text


def test_a_file_that_cannot_be_removed_is_probed_ever_more_rarely(logs, monkeypatch):
    for number in range(2):
        append(logs / worker(number), b"done\n")
        os.link(logs / worker(number), logs / f"backup-{number}")
    with open_store(logs, max_files=1, finished_after=0) as store:
        with_leases(store)
        rotator, probes = Rotator(store, clock := Clock()), []
        rotator.filesystems.describe()
        monkeypatch.setattr(files, "has_writer", lambda fd: bool(probes.append(fd)))
        for _ in range(120):
            asyncio.run(rotator.budget.enforce())
            clock.now += 1
    assert len(probes) == 2 * len((0, 2, 6, 14, 30, 62))


@pytest.mark.parametrize(("budget", "all_stay"), [(3 * MIB, True), (MIB, False)])
def test_with_keep_refused_records_go_only_once_nothing_else_can(logs, budget, all_stay):
    paths = [logs / f".logsidecar/refused/default.ndjson.{number}.zst" for number in range(8)]
    for path in paths:
        append(path, noise(256 * KIB))
    append(logs / "app.log", b"the same line\n" * 100_000)
    with open_store(logs, disk_bytes=budget, when_full="keep") as store:
        store.catalog.sinks["default"].failing = True
        assert budget_of(store, Clock())()
        assert store.catalog.live()[0].freed
    assert all(path.exists() for path in paths) == all_stay
