"""`logs` shows what a sink gets, and `status` says what /metrics does."""

import os
import time

import pytest

from logsidecar.inspection.places.volume import Volume
from logsidecar.report import make_report
from tests.inspection.support import archive, ray_logs, records, stamped, status_of, worker
from tests.kubernetes.scraping import scrape
from tests.support.ports import free_ports
from tests.support.sidecar import read_ndjson, wait_for
from tests.support.stores import open_store, settings_for
from tests.support.writers import append, segments, text

FRAMES = '  File "train.py", line 7, in step\n    loss.backward()\n'
TRACE = "Traceback (most recent call last):\n{}ValueError: bad\n"
FILLER = "".join(stamped(n, f"step {n}") for n in range(6000))
PARTS, SHARES = ("live", "archive", "state"), ("written", "expired", "dropped", "lost")
MARKERS = ":job_id:01000000\n:actor_name:Trainer\n"
ENDINGS = {
    "traces": (stamped(9000, "failed", "ERROR") + TRACE.format(FRAMES * 3) + "plain\n") * 9,
    "a long trace": TRACE.format(FRAMES * 9000) + "after\n",
    "a long line": stamped(9000, "x" * 500_000, "WARNING") + "after\n",
    "bars and half a line": "".join(f"{n}%|\r" for n in range(100)) + "\n" + '{"msg":"a"}\nhalf',
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_tail_is_a_sinks_last_records(logs, sink, ending):
    archive(logs, sink=sink.as_uri())
    (ray_logs(logs) / worker(7)).write_text(MARKERS + FILLER + ENDINGS[ending])
    archive(logs, sink=sink.as_uri())
    for count in (1, 3, 30):
        assert records(logs, "--tail", count) == read_ndjson(sink)[-count:]


def test_markers_hold_in_a_workers_file_outside_rays_directory(logs, sink):
    archive(logs, sink=sink.as_uri())
    (logs / worker(7)).write_text(MARKERS + FILLER * 3)
    archive(logs, sink=sink.as_uri())
    assert segments(logs)
    [last] = records(logs, "--actor", "Trainer", "--tail", 1)
    assert (last, last["actor_name"]) == (read_ndjson(sink)[-1], "Trainer")


@pytest.mark.parametrize("rotate_bytes", ["64KiB", "0"])
def test_status_equals_the_metrics(logs, sidecars, receiver, sink, rotate_bytes):
    (logs / "left-alone.log").write_bytes(text("old", 0, 10_000))
    [port] = free_ports(1)
    settings = {"rotate_bytes": rotate_bytes, "listen": f"127.0.0.1:{port}"}
    receiver.respond = lambda request: (503, {"Retry-After": "600"}, b"")
    sidecars.start(logs, sink=sink.as_uri(), sink_down=receiver.url, **settings).ready()
    append(logs / "deep/app.log", text("a", 0, 5000))
    wait_for(lambda: len(read_ndjson(sink)) == 15_000)
    compared = []

    def agree():
        before, status, metrics = scrape(port), status_of(logs), scrape(port)
        said = {f"disk_used_bytes{{{x}}}": status["disk"][f"{x}_bytes"] for x in PARTS}
        said["disk_budget_bytes"] = status["disk"]["budget_bytes"]
        said["live_files"] = status["files"]["live"]
        said |= {f"{x}_bytes_total": status["account"][f"{x}_bytes"] for x in SHARES}
        for each in status["sinks"]:
            name = f"{{{each['name']}}}"
            said |= {f"sink_{x}{name}": each[x] for x in ("lag_bytes", "failing")}
            said |= {f"sink_{x}_total{name}": each[x] for x in ("delivered_bytes", "failures")}
        lag = "sink_lag_seconds{down}"
        is_between = before[lag] - 0.1 <= status["sinks"][1]["lag_seconds"] <= metrics[lag] + 0.1
        compared[:] = [said, {name: metrics[name] for name in said}]
        print(*compared)
        return is_between and compared[0] == compared[1]

    # The state is saved once a second.
    wait_for(agree, "agreement", timeout=20)
    assert compared[0]["sink_lag_bytes{down}"] == compared[0]["written_bytes_total"] > 0


def test_lag_is_the_age_of_the_oldest_line_even_in_a_small_file_that_is_still_written(logs):
    append(logs / "slow.log", b"old\n")
    os.utime(logs / "slow.log", (time.time() - 3600,) * 2)
    for n in range(20):
        append(logs / f"{n}.log", text("a", 0, 100))
    with open_store(logs) as store:
        store.catalog.meta["sinks"], times = {"default": "stdout"}, {}
        append(logs / "slow.log", b"new\n")
        for stream in store.catalog.live():
            store.live.refresh(stream)
        for _ in range(2):
            report = make_report(store.settings, store.catalog, {}, store.readers.of, times)
            assert report.sinks[0].lag_s >= 3600
    assert status_of(logs)["sinks"][0]["lag_seconds"] >= 3600


def test_reading_changes_nothing_even_where_it_meets_damage(logs):
    archive(logs)
    append(logs / "app.log", text("a", 0, 10_000))
    archive(logs)
    with open_store(logs) as store:
        [stream], before = store.catalog.live(), repr(store.catalog.totals)
        (damaged := segments(logs)[0]).write_bytes(b"garbage")
        (logs / "app.log").write_bytes(b"")
        for offset in (0, stream.end - 1):
            assert store.readers.of(stream).time_ns_at(offset)
        assert (stream.closed, damaged.exists(), repr(store.catalog.totals)) == (
            False,
            True,
            before,
        )


def test_a_follower_forgets_files_that_are_gone(logs):
    volume = Volume(settings_for(logs))
    for count in range(1, 20):
        (logs / "app.log").write_text(f"{count}\n" * count)
        assert len(volume.readers()) <= 2
    volume.close()
