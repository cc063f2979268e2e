"""Very many files that wait for a sink, and sinks that are down and want only some of them."""

import contextlib
import json
import os
import re
import time
from pathlib import Path

import pytest

from logsidecar.inspection.places.opening import open_volume
from logsidecar.inspection.status.document import status as status_of
from logsidecar.inspection.status.verify import verify
from logsidecar.rotation.admission import Admission
from logsidecar.settings import load_settings
from tests.support.scale import scaled
from tests.support.sidecar import NOT_FORKED, cli, messages, wait_for
from tests.support.stores import Clock, open_store
from tests.support.writers import append, assert_same, lines, text

SESSION = "session_2026-01-01_00-00-00_000000_1/logs"
CHURN = {"max_files": 200, "finished_after": 0}


def dead_workers(logs, numbers):
    (logs / SESSION).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (logs / SESSION / f"worker-{number:056x}-01-{number}.out").write_bytes(b"%d\n" % number)


def wait_until_removed(logs):
    wait_for(lambda: len(os.listdir(logs / SESSION)) <= CHURN["max_files"], timeout=240, pause=0.2)


def peak_mib(sidecar):
    status = Path(f"/proc/{sidecar.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def status(logs):
    answer = cli("status", "--json", dir=logs)
    document = json.loads(answer.stdout)
    assert not any(each["unaccounted_bytes"] for each in (document["account"], *document["sinks"]))
    return document


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_dead_files_wait_outside_memory_and_all_arrive_after_a_restart(
    sidecars, logs, receiver, state
):
    count = scaled(2500, 20_000)
    dead_workers(logs, range(count))
    receiver.stop()
    settings = {"sink": receiver.url, "env": NOT_FORKED, **CHURN}
    first = sidecars.start(logs, drain_timeout="0.5s", **settings)
    wait_until_removed(logs)
    assert peak_mib(first) < 75
    assert first.stop() == 3
    assert f"and {count - 1} more" in first.stderr
    size = sum(len(b"%d\n" % number) for number in range(count))
    assert status(logs)["sinks"][0]["lag_bytes"] == size
    for path in logs.glob(".logsidecar/state.db*") if state == "lost" else ():
        path.unlink()
    receiver.start()
    second = sidecars.start(logs, **settings)
    wait_for(lambda: len(receiver.records) >= count, timeout=240)
    assert peak_mib(second) < 75
    assert second.stop() == 0
    assert_same(sorted(map(int, receiver.messages)), list(range(count)))
    assert status(logs)["sinks"][0]["lag_bytes"] == 0


def test_once_takes_in_all_the_files_that_had_to_wait(logs, sink):
    dead_workers(logs, range(1500))
    assert cli("run", logs, "--once", sink=sink.as_uri(), **CHURN).returncode == 0
    assert_same(sorted(map(int, messages(sink))), list(range(1500)))


def test_files_that_may_not_be_removed_do_not_wait(sidecars, logs):
    for number in range(1100):
        append(logs / f"{number}.log", b"")
    assert "1100 files" in sidecars.start(logs, max_files=5).ready().stderr.replace(",", "")


def test_files_wait_only_so_long_for_room_that_does_not_come(logs, monkeypatch):
    monkeypatch.setattr("logsidecar.streams.tailing.discovery._ROOM_FOR_NEWEST", 0)
    dead_workers(logs, range(1100))
    with open_store(logs, max_files=5, finished_after="10s") as store:
        admission = Admission(store, clock := Clock())
        # The first stall only gives back the third of MAX_FILES that was kept free.
        steps = (14, False, 1005), (2, False, 1005), (16, True, 1005), (0, False, 1100)
        for waited_s, busy, live in steps:
            clock.now += waited_s
            admission.review(is_removing=busy)
            store.discovery.scan()
            assert store.catalog.live_count == live


def test_state_that_is_lost_again_and_again_is_not_kept_in_memory(sidecars, logs):
    for number in range(3000):
        append(logs / f"{number}.log", b"")
    sidecar = sidecars.start(logs, env=NOT_FORKED, sink="file:///dev/null").ready()
    at_first = peak_mib(sidecar)
    for starts in range(2, 6):
        (logs / ".logsidecar/lock").unlink()
        sidecar.wait_until_said("watching", times=starts)
        assert sidecar.stderr.count("watching") == starts
    assert peak_mib(sidecar) < at_first + 8


def test_with_drop_oldest_and_churn_the_state_levels_off_and_every_drop_is_told_of(
    sidecars, logs, receiver
):
    count = scaled(4000, 8000)
    receiver.stop()
    settings = {"when_full": "drop-oldest", "disk_bytes": "2MiB", "sink": receiver.url, **CHURN}
    sidecar = sidecars.start(logs, **settings).ready()
    (logs / SESSION).mkdir(parents=True)
    for number in range(count):
        noise = os.urandom(900).hex().encode()
        (logs / SESSION / f"worker-{number:056x}-01-{number}.out").write_bytes(noise + b"\n")
        if number % 1000 == 999:
            wait_until_removed(logs)
    # With a row for each file it would be 3 MB or more. Dropping may lag a few bursts behind.
    wait_for(lambda: (logs / ".logsidecar/state.db").stat().st_size < 2 * 2**20)
    receiver.start()
    assert sidecar.stop() == 0
    notices = [each for each in receiver.records if each.get("notice")]
    others = [re.search(r"and (\d+) other files", each["message"]) for each in notices]
    assert len(receiver.records) + sum(int(each[1]) for each in others if each) == count
    dropped = sum(each["fields"]["dropped_bytes"] for each in notices)
    assert dropped == status(logs)["sinks"][0]["dropped_bytes"]
    assert dropped == 1801 * (count - len(receiver.records) + len(notices))
    assert any(others)


@pytest.mark.parametrize("choice", [{"sink_hook__include": "*.err"}, {"sink_hook__level": "error"}])
def test_a_sink_that_is_down_holds_back_only_what_it_wants(sidecars, logs, receiver, sink, choice):
    receiver.respond = lambda request: 503
    sinks = {"sink": sink.as_uri(), "sink_hook": receiver.url, **choice}
    append(logs / "app.out", text("a", 0, 10))
    append(logs / "app.err", b"2026-01-01 00:00:00,000 ERROR it broke\n")
    sidecar = sidecars.start(logs, rotate_bytes="64KiB", disk_bytes="1MiB", **sinks).ready()
    wait_for(lambda: receiver.requests)
    append(logs / "app.out", text("a", 10, 60_000))
    wait_for(lambda: status(logs)["account"]["expired_bytes"] > 2**20)
    wait_for(lambda: status(logs)["sinks"][1]["lag_bytes"] == 39)
    receiver.respond = lambda request: 200
    assert sidecar.stop() == 0
    assert [each["file"] for each in receiver.records] == ["app.err"]
    assert_same([each for each in messages(sink) if each[0] == "a"], lines("a", 0, 60_000))


def test_status_times_the_lag_of_removed_files_without_a_reader_for_each(sidecars, logs, receiver):
    receiver.respond = lambda request: 503
    dead_workers(logs, range(1500))
    for path in (logs / SESSION).iterdir():
        os.utime(path, (time.time() - 3600,) * 2)
    sidecar = sidecars.start(logs, sink=receiver.url, drain_timeout="0.2s", **CHURN)
    wait_until_removed(logs)
    assert sidecar.stop() == 3
    for path in (logs / SESSION).iterdir():
        path.unlink()
    assert cli("run", logs, "--once", sink=receiver.url, drain_timeout="0.2s").returncode == 3
    with contextlib.closing(open_volume(load_settings({}, {"DIR": str(logs)}))) as volume:
        volume.forget_closed_before(time.time_ns() - 60 * 10**9)
        assert volume.readers() == []
        assert 3600 <= status_of(volume)["sinks"][0]["lag_seconds"] < 4000
        assert verify(volume)["streams"] == 1500
