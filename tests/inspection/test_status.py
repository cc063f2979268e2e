import json
import os
import shutil
import sqlite3

import pytest

from tests.inspection.support import (
    SMALL_LIMIT,
    append,
    archive,
    numbered,
    output,
    ray_logs,
    segments,
    stamped,
    status_of,
)
from tests.support.receiver import Receiver
from tests.support.sidecar import cli, wait_for

WRITTEN = numbered(0, 12_000)


@pytest.fixture
def archived(logs):
    (ray_logs(logs) / "raylet.out").write_bytes(WRITTEN)
    archive(logs, disk_bytes="2MiB")
    return logs


def change_state(directory, statement):
    connection = sqlite3.connect(directory / ".logsidecar/state.db", isolation_level=None)
    connection.execute(statement)
    connection.close()


def test_a_stopped_sidecar(archived):
    append(ray_logs(archived) / "raylet.out", "later\n")
    status = status_of(archived, "--verify")
    account, disk, (sink,) = status["account"], status["disk"], status["sinks"]
    assert (status["running"], status["stopped_cleanly"]) == (False, True)
    assert account["live_bytes"] + account["archived_bytes"] == len(WRITTEN)
    assert account["written_bytes"] == sink["delivered_bytes"] == len(WRITTEN)
    # In raylet.out, lines without a stamp are one group, which is split at 64 KiB.
    assert (account["unseen_bytes"], sink["delivered_records"]) == (6, 12)
    assert status["verify"]["bytes"] == account["archived_bytes"] > 0
    assert disk["archive_bytes"] == sum(path.stat().st_blocks * 512 for path in segments(archived))
    assert disk["compression_ratio"] == round(account["archived_bytes"] / disk["archive_bytes"], 2)
    text = output("status", archived, "--verify")
    for phrase in ("stopped cleanly", "of 2 MiB", f"{len(WRITTEN):,} delivered", "there is no gap"):
        assert phrase in text


def test_a_running_sidecar_whose_sink_is_down_and_then_a_killed_one(logs, sidecars):
    with Receiver(lambda request: 503) as receiver:
        url = receiver.url.replace("//", "//user:secret@")
        sidecar = sidecars.start(logs, sink_down=url, **SMALL_LIMIT).ready()
        (logs / "busy.log").write_bytes(WRITTEN[:100_000])
        (logs / "calm.log").write_text("one\n")

        def failing():
            status = status_of(logs)
            sink = status["sinks"][1]
            return status if sink["failing"] and sink["lag_bytes"] == 100_004 else None

        status, text = wait_for(failing), output("status", logs)
    assert status["running"] and f"pid {sidecar.process.pid} " in status["owner"]
    assert "503" in status["sinks"][1]["last_error"] and status["sinks"][1]["lag_seconds"] > 0
    for ranking in ("largest", "busiest"):
        assert [each["file"] for each in status["files"][ranking]] == ["busy.log", "calm.log"]
    assert "100,004 waiting" in text and "secret" not in text + json.dumps(status)
    sidecar.kill()
    assert "it did not stop cleanly" in output("status", logs)


def test_filtered_and_refused_bytes_are_in_the_account(logs):
    kept, quiet, bad = stamped(0, "kept"), stamped(1, "quiet", "DEBUG"), stamped(2, "poison")
    (logs / "app.log").write_text(kept + quiet + bad + kept)
    with Receiver(lambda request: 400 if b"poison" in request.body else 200) as receiver:
        cli("run", logs, "--once", sink=receiver.url, sink__level="info")
    (sink,) = status_of(logs)["sinks"]
    shares = [sink[f"{share}_bytes"] for share in ("delivered", "filtered", "refused", "lag")]
    assert shares == [2 * len(kept), len(quiet), len(bad), 0]
    assert "refused/default.ndjson" in output("status", logs)


def test_the_account_adds_up_at_every_moment_of_a_flood_that_drops(logs, sidecars):
    with Receiver(lambda request: 503) as receiver:
        limits = {"disk_bytes": "1MiB", "when_full": "drop-oldest", "sink_down": receiver.url}
        sidecars.start(logs, **SMALL_LIMIT | limits).ready()
        for _ in range(8):
            append(ray_logs(logs) / "raylet.out", os.urandom(250_000).hex("\n", 50) + "\n")
            status_of(logs, "--verify")
        wait_for(lambda: status_of(logs)["account"]["dropped_bytes"])


def test_an_account_that_does_not_add_up_is_a_failure(archived):
    change_state(archived, "UPDATE streams SET end = end + 5")
    assert status_of(archived, status=1)["account"]["unaccounted_bytes"] == -5
    assert "does not add up" in output("status", archived, status=1)


@pytest.mark.parametrize("damage", ["flip", "shorten", "extend", "delete", "swap"])
def test_verify_names_a_damaged_segment(archived, damage):
    first, victim = segments(archived)[:2]
    data = victim.read_bytes()
    victim.unlink()
    contents = {
        "flip": data[:-50] + bytes([data[-50] ^ 1]) + data[-49:],
        "shorten": data[:-1],
        "extend": data + b"\n",
        "swap": first.read_bytes(),
    }
    if damage in contents:
        victim.write_bytes(contents[damage])
    (problem,) = status_of(archived, "--verify", status=1)["verify"]["problems"]
    assert victim.name in problem
    status_of(archived)


def test_verify_finds_a_gap_in_a_copy_of_the_archive_alone(archived, tmp_path):
    copy = shutil.copytree(archived / ".logsidecar/archive", tmp_path / "copy/archive")
    assert "its state is lost" in output("status", copy.parent, "--verify")
    victim, after = sorted(copy.iterdir())[1:3]
    victim.unlink()
    start, stop = (int(path.name.split(".")[-2]) for path in (victim, after))
    (problem,) = status_of(copy.parent, "--verify", status=1)["verify"]["problems"]
    assert problem.endswith(f"raylet.out lacks offsets {start} to {stop}")


def test_watch_shows_a_sidecar_start(archived, sidecars, follow):
    watcher = follow("status", archived, "--watch", "--json")
    watcher.wait_for(b'{"running":false')
    sidecars.start(archived, **SMALL_LIMIT)
    assert watcher.wait_for(b'{"running":true')


def test_without_state_it_says_what_to_do(logs):
    result = cli("status", logs)
    assert result.returncode == 1 and "no sidecar has kept state" in result.stderr
