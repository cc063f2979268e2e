"""DISK_BYTES, WHEN_FULL, MAX_AGE, MAX_FILES, and a disk that is really full."""

import os
import signal
import subprocess

import pytest

from tests.support import writers
from tests.support.sidecar import cli, read_ndjson, wait_for
from tests.support.volumes import mounted
from tests.support.writers import allocated, append, assert_same, lines, segments, text

MIB = 1 << 20
SESSION = "session_2026-01-02_03-04-05_678901_1/logs"


def worker(number):
    return f"{SESSION}/worker-{number:056x}-01000000-{number + 1}.out"


def by_file(records):
    found = {}
    for record in records:
        found.setdefault(record["file"], []).append(record["message"])
    return found


def test_hundreds_of_open_files_below_their_limit_keep_to_the_budget(sidecars, logs, sink):
    sidecar = sidecars.start(logs, disk_bytes="8MiB", sink=sink.as_uri()).ready()
    names = [f"app-{number}.log" for number in range(200)]
    for start in (0, 1000):
        for name in names:
            append(logs / name, text(name, start, start + 1000))
    wait_for(lambda: allocated(logs) <= 8 * MIB, timeout=200)
    assert sidecar.stop() == 0
    assert allocated(logs) <= 8 * MIB
    found = by_file(read_ndjson(sink))
    for name in names:
        assert_same(found[name], lines(name, 0, 2000))
        assert (logs / name).exists()


@pytest.mark.timeout(900)
def test_small_dead_files_are_archived_together_and_removed(sidecars, logs, receiver):
    count = int(os.environ.get("DEAD_FILES", 3000))
    budget = max(4 * MIB, count * 1000)
    for number in range(count):
        append(logs / worker(number), text(f"w{number}", 0, 3))
    append(logs / SESSION / "job-driver-raysubmit_1.log", b"kept\n")
    receiver.stop()
    with (logs / worker(0)).open("ab"):
        sidecar = sidecars.start(
            logs, disk_bytes=budget, finished_after=0, sink=receiver.url, drain_timeout="5m"
        )
        wait_for(lambda: allocated(logs) <= budget, timeout=max(200, count / 200))
        assert (logs / worker(0)).exists(), "an idle worker is a live one"
    assert (logs / SESSION / "job-driver-raysubmit_1.log").exists()
    assert len(segments(logs)) <= count // 100
    receiver.start()
    assert sidecar.stop() == 0
    found = by_file(receiver.records)
    assert [found[worker(n)] for n in range(count)] == [lines(f"w{n}", 0, 3) for n in range(count)]


def test_a_directory_that_many_files_have_grown_counts_too(sidecars, tmp_path, sink):
    with mounted("ext4", tmp_path, 128) as volume:
        logs = volume.seen / "logs"
        append(logs / worker(0), text("a", 0, 30_000))
        for number in range(8000):
            (logs / SESSION / f"{number:0240}.tmp").touch()
        budget = allocated(logs) + MIB // 8
        settings = {"disk_bytes": budget, "sink": sink.as_uri(), "program": volume.program}
        assert sidecars.start(volume.path / "logs", "--once", **settings).process.wait(60) == 0
        assert allocated(logs) <= budget


def test_other_finished_files_are_removed_only_when_asked(logs):
    for number in range(20):
        append(logs / f"{number}.log", b"done\n")
    settings = {"max_files": 5, "finished_after": 0}
    assert cli("run", logs, "--once", **settings).returncode == 0
    assert len(list(logs.glob("*.log"))) == 20
    assert cli("run", logs, "--once", remove_finished="true", **settings).returncode == 0
    assert len(list(logs.glob("*.log*"))) <= 6  # with the state directory
    assert cli("logs", "--raw", dir=logs).stdout == "done\n" * 20


def test_a_writer_that_opens_its_file_for_each_line_loses_none_to_removal(sidecars, logs, sink):
    (logs / SESSION).mkdir(parents=True)
    sidecar = sidecars.start(logs, max_files=1, finished_after=0, sink=sink.as_uri()).ready()
    count, inodes = 0, set()

    def write_and_count_removals():
        nonlocal count
        for _ in range(20):
            with (logs / worker(1)).open("ab") as file:
                file.write(text("a", count, count + 1))
            count += 1
        inodes.update(segments(logs))
        return len(inodes) >= 4

    with (logs / worker(0)).open("ab"):
        wait_for(write_and_count_removals)
    assert sidecar.stop() == 0
    assert_same([record["message"] for record in read_ndjson(sink)], lines("a", 0, count))


def test_state_levels_off_while_files_come_and_go(logs):
    sizes = []
    for turn in range(6):
        for number in range(turn * 500, turn * 500 + 500):
            append(logs / worker(number), text("w", 0, 3))
        for _ in range(2):
            settings = {"max_files": 10, "max_age": "1ms", "finished_after": 0}
            assert cli("run", logs, "--once", **settings).returncode == 0
        sizes.append(allocated(logs / ".logsidecar" / "state.db"))
    assert sizes[-1] <= sizes[1] + 16 * 1024


def test_only_delivered_data_expires(logs, receiver):
    append(logs / worker(0), text("a", 0, 20_000))
    settings = {"rotate_bytes": "64KiB", "max_age": "1ms", "sink": receiver.url}
    receiver.stop()
    for _ in range(2):
        assert cli("run", logs, "--once", drain_timeout="1s", **settings).returncode == 3
    assert segments(logs)
    receiver.start()
    for _ in range(2):
        assert cli("run", logs, "--once", **settings).returncode == 0
    assert not segments(logs)
    assert_same(receiver.messages, lines("a", 0, 20_000))


def test_keep_warns_and_loses_nothing(sidecars, logs, receiver):
    receiver.stop()
    sidecar = sidecars.start(logs, disk_bytes="1MiB", sink=receiver.url).ready()
    append(logs / "app.log", text("a", 0, 100_000))
    sidecar.wait_until_said("WHEN_FULL is keep")
    receiver.start()
    wait_for(lambda: allocated(logs) <= MIB)
    assert sidecar.stop() == 0
    assert_same(receiver.messages, lines("a", 0, 100_000))


def test_drop_oldest_takes_from_the_storm_and_tells_each_sink(sidecars, logs, receiver, sink):
    receiver.stop()
    sidecar = sidecars.start(
        logs,
        disk_bytes="2MiB",
        rotate_bytes="32KiB",
        when_full="drop-oldest",
        sink=receiver.url,
        sink_second=receiver.url + "/second",
    ).ready()
    append(logs / "quiet.log", text("quiet", 0, 1000))
    wait_for(lambda: segments(logs, "quiet"))
    storm = text("storm", 0, 200_000)
    append(logs / "storm.log", storm)
    sidecar.wait_until_said("dropped")
    wait_for(lambda: allocated(logs) <= 2 * MIB)
    receiver.start()
    assert sidecar.stop() == 0
    for path in ("/", "/second"):
        records = [x for r in receiver.requests if r.path == path for x in r.records]
        assert_same(by_file(records)["quiet.log"], lines("quiet", 0, 1000))
        offset = dropped = 0
        for record in (each for each in records if each["file"] == "storm.log"):
            assert record["offset"] == offset
            if record.get("notice"):
                size = record["fields"]["dropped_bytes"]
                assert f"{size} bytes of storm.log were dropped" in record["message"]
                offset, dropped = offset + size, dropped + size
            else:
                assert storm.startswith(record["message"].encode(), offset)
                offset += len(record["message"])
                offset += storm.startswith(b"\n", offset)
        assert offset == len(storm)
        assert dropped > 0


def test_a_sink_that_is_down_holds_back_only_the_files_it_wants(sidecars, logs, receiver, sink):
    receiver.stop()
    settings = {"sink": sink.as_uri(), "sink_hook": receiver.url, "sink_hook__include": "*.err"}
    sidecar = sidecars.start(logs, disk_bytes="2MiB", finished_after=0, **settings).ready()
    for number in range(200):
        append(logs / worker(number), text(f"w{number}", 0, 1000))
        append((logs / worker(number)).with_suffix(".err"), text("error", number, number + 1))
    append(logs / "app.log", text("a", 0, 100_000))
    wait_for(lambda: allocated(logs) <= 2 * MIB)
    assert segments(logs, "finished.")
    receiver.start()
    assert sidecar.stop() == 0
    assert_same(sorted(receiver.messages), lines("error", 0, 200))
    assert sink.read_bytes().count(b"\n") == 300_200


def fill(directory):
    subprocess.run(
        ["dd", "if=/dev/urandom", f"of={directory}/filler", "bs=4k"], capture_output=True
    )
    assert os.statvfs(directory).f_bavail < 64


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_a_full_disk_is_survived_and_relieved(sidecars, tmp_path, sink, kind):
    with mounted(kind, tmp_path, 32) as volume:
        logs = volume.seen / "logs"
        logs.mkdir()
        sidecar = sidecars.start(volume.path / "logs", program=volume.program, sink=sink.as_uri())
        sidecar.ready()
        sidecar.process.send_signal(signal.SIGSTOP)  # it wakes up to a disk that is already full
        append(logs / "app.log", text("a", 0, 200_000))
        fill(volume.seen)
        sidecar.process.send_signal(signal.SIGCONT)
        wait_for(lambda: os.statvfs(logs).f_bavail * 4096 > 2 * MIB)
        append(logs / "app.log", text("a", 200_000, 210_000))
        (volume.seen / "filler").unlink()
        wait_for((logs / ".logsidecar" / "reserve").exists)
        assert sidecar.stop() == 0
        assert_same([record["message"] for record in read_ndjson(sink)], lines("a", 0, 210_000))


def test_with_no_room_for_a_copy_it_forwards_and_cuts_nothing(sidecars, tmp_path, sink):
    with mounted("tmpfs", tmp_path, 16) as volume:
        logs = volume.seen / "logs"
        append(logs / worker(0), text("a", 0, 20_000))
        fill(volume.seen)
        sidecar = sidecars.start(
            volume.path / "logs", program=volume.program, rotate_bytes="64KiB", sink=sink.as_uri()
        )
        wait_for(lambda: len(read_ndjson(sink)) == 20_000)
        sidecar.wait_until_said("cannot cut")
        assert (logs / worker(0)).read_bytes() == text("a", 0, 20_000)
        (volume.seen / "filler").unlink()
        wait_for(lambda: allocated(logs / worker(0)) <= 64 * 1024)
        assert sidecar.stop() == 0
        assert_same(writers.on_disk(logs, worker(0)), text("a", 0, 20_000))
        again = sidecars.start(volume.path / "logs", program=volume.program, sink=sink.as_uri())
        assert again.ready().stop() == 0
    assert_same([record["message"] for record in read_ndjson(sink)], lines("a", 0, 20_000))
