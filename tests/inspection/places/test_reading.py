"""Archive and live files as one, whatever has happened to them."""

import os
import shutil
import sqlite3

import pytest

from tests.inspection.support import (
    SESSION,
    append,
    archive,
    fingerprint,
    messages,
    numbered,
    output,
    raw,
    ray_logs,
    records,
    segments,
    worker,
)
from tests.support.sidecar import cli, read_ndjson, wait_for

WRITTEN = b"\xef\xbb\xbfcaf\xe9\r\n\x1b[31mred\0\n" + numbered(0, 12_000) + b"no newline"


@pytest.fixture
def cut_file(logs):
    """Most of it is in the archive."""
    path = ray_logs(logs) / "raylet.out"
    path.write_bytes(WRITTEN)
    archive(logs, disk_bytes="2MiB")
    assert len(segments(logs)) > 3
    return path


@pytest.mark.parametrize("method", ["collapse", "punch", "truncate"])
@pytest.mark.parametrize("compression", ["zstd", "gzip"])
def test_raw_gives_back_exactly_what_was_written(logs, method, compression):
    path = ray_logs(logs) / "raylet.out"
    path.write_bytes(WRITTEN)
    archive(logs, rotate_method=method, compression=compression)
    append(path, b" until now")
    assert segments(logs)
    assert raw(logs) == WRITTEN + b" until now"


def test_the_gap_of_a_writer_that_does_not_append_is_left_out(logs):
    with (ray_logs(logs) / "raylet.out").open("wb", buffering=0) as file:
        file.write(WRITTEN)
        archive(logs)
        file.write(b"\nafter the cut\n")
    assert raw(logs) == WRITTEN + b"\nafter the cut\n"


def test_json_records_are_those_that_a_sink_got(logs, tmp_path):
    trace = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n'
    path = ray_logs(logs) / worker(7)
    path.write_bytes(b":actor_name:Trainer\n" + numbered(0, 9000) + trace.encode())
    archive(logs, sink=f"file://{tmp_path}/sent.ndjson")
    assert records(logs) == read_ndjson(tmp_path / "sent.ndjson")


def test_looking_changes_nothing(logs, cut_file):
    before = fingerprint(logs)
    for command in (["logs", "--errors"], ["logs", "-n1"], ["status", "--verify"], ["check"]):
        output(*command, dir=logs)
    assert fingerprint(logs) == before


def test_a_directory_that_no_sidecar_has_seen(logs):
    for name in ("app.log.10", "app.log.2", "app.log.1", "app.log", "notes.txt"):
        (logs / name).write_text(f"{name}\n")
    os.mkfifo(logs / "pipe.log")
    (logs / "link.log").symlink_to(logs / "notes.txt")
    assert raw(logs) == b"app.log.10\napp.log.2\napp.log.1\napp.log\n"
    assert not (logs / ".logsidecar").exists()


def test_a_file_that_moved_while_no_sidecar_ran_is_read_once(logs, cut_file):
    (cut_file.parent / "old").mkdir()
    cut_file.rename(cut_file.parent / "old/raylet.out")
    cut_file.write_text("\nits successor\n")
    assert raw(logs) == WRITTEN + b"\nits successor\n"


def test_a_file_that_someone_rewrote_is_read_anew_and_the_loss_is_told(logs, cut_file):
    cut_file.write_bytes(numbered(0, 20_000, "other"))
    result = cli("logs", logs, "--raw", text=False)
    archived, _, rest = result.stdout.partition(b"other 000000000")
    assert len(archived) > 400_000 and WRITTEN.startswith(archived)
    assert b"other 000000000" + rest == numbered(0, 20_000, "other")
    assert result.returncode == 1 and b"their file was truncated" in result.stderr


def test_a_copy_of_the_whole_volume(logs, cut_file, tmp_path):
    shutil.copytree(logs, tmp_path / "copy")
    shutil.rmtree(logs)
    assert raw(tmp_path / "copy") == WRITTEN


def test_a_copied_state_directory_gives_the_archive_and_tells_of_the_rest(logs, cut_file, tmp_path):
    copy = shutil.copytree(logs / ".logsidecar", tmp_path / "saved state")
    result = cli("logs", "--from", copy, "--raw", text=False)
    assert len(result.stdout) > 400_000 and WRITTEN.startswith(result.stdout)
    assert b"their live file is not here" in result.stderr
    assert b'"component":"raylet"' in cli("logs", "--from", copy, "--json", text=False).stdout


def test_the_state_of_a_killed_sidecar_is_read_from_its_log(logs, sidecars, tmp_path):
    (ray_logs(logs) / "raylet.out").write_bytes(WRITTEN)
    sidecar = sidecars.start(logs, rotate_bytes="128KiB").ready()
    wait_for(lambda: os.stat(ray_logs(logs) / "raylet.out").st_blocks * 512 < 200_000)
    sidecar.kill()
    assert raw(logs) == WRITTEN
    copy = shutil.copytree(logs, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    before = fingerprint(copy)
    assert raw(copy) == WRITTEN
    assert fingerprint(copy) == before


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 500])
def test_without_a_database_the_headers_serve(logs, cut_file, content):
    database = logs / ".logsidecar/state.db"
    database.unlink()
    if content is not None:
        database.write_bytes(content)
    before = fingerprint(logs)
    assert raw(logs) == WRITTEN
    assert fingerprint(logs) == before


def test_state_of_a_later_release_is_refused(logs, cut_file):
    connection = sqlite3.connect(logs / ".logsidecar/state.db")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    result = cli("logs", logs)
    assert (result.returncode, result.stdout) == (1, "")
    assert "state format 99" in result.stderr


@pytest.mark.parametrize("damage", ["delete", "flip"])
def test_a_damaged_segment_costs_only_itself(logs, cut_file, damage):
    victim = segments(logs)[1]
    start, stop = (int(path.name.split(".")[-2]) for path in segments(logs)[1:3])
    data = victim.read_bytes()
    victim.unlink()
    if damage == "flip":
        victim.write_bytes(data[:-50] + bytes([data[-50] ^ 1]) + data[-49:])
    result = cli("logs", logs, "--raw", text=False)
    assert result.stdout == WRITTEN[:start] + WRITTEN[stop:]
    assert result.returncode == 1 and victim.name.encode() in result.stderr
    assert cli("logs", logs, "--grep", "no newline").returncode == 1


def test_what_has_expired_is_no_failure(logs):
    (ray_logs(logs) / worker(1)).write_bytes(WRITTEN)
    archive(logs)
    archive(logs, max_age="1ms")
    result = cli("logs", logs, "--raw", text=False)
    assert 0 < len(result.stdout) < 200_000 and WRITTEN.endswith(result.stdout)
    assert result.returncode == 0 and b"have left the archive" in result.stderr
    assert messages(logs, "-n1") == ["no newline"]


def test_utf_16_is_searched_as_text(logs):
    text = numbered(0, 9000).decode().replace("\n", "\r\n")
    (logs / "windows.log").write_bytes(text.encode("utf-16"))
    assert messages(logs, "-n2") == text.splitlines()[-2:]
    assert messages(logs, "--grep", "000007000") == [text.splitlines()[7000]]


def test_export_restores_files_under_their_old_names(logs, cut_file, tmp_path):
    odd = logs / SESSION / "logs" / os.fsdecode(b"caf\xe9 \n.log")
    odd.write_text("odd\n")
    cut_file.rename(cut_file.with_name("raylet.out.1"))
    cut_file.write_text("newer\n")
    output("logs", logs, "--export", tmp_path / "out")
    restored = tmp_path / "out" / SESSION / "logs"
    assert {path.name: path.read_bytes() for path in restored.iterdir()} == {
        "raylet.out.1": WRITTEN,
        "raylet.out": b"newer\n",
        odd.name: b"odd\n",
    }
    assert (restored / odd.name).stat().st_mtime_ns == odd.stat().st_mtime_ns


def test_export_takes_the_whole_of_each_file_with_a_match(logs, tmp_path):
    for pid, job in ((1, "01000000"), (2, "02000000")):
        (ray_logs(logs) / worker(pid, "ffffffff")).write_text(f":job_id:{job}\nhello\n")
    output("logs", logs, "--job", "02000000", "--export", tmp_path / "out")
    (restored,) = (tmp_path / "out").rglob("*.out")
    assert restored.read_text() == ":job_id:02000000\nhello\n"


def test_export_overwrites_nothing_and_feeds_no_sidecar(logs, cut_file, tmp_path):
    precious = ray_logs(tmp_path / "out") / "raylet.out"
    precious.write_text("mine")
    assert "exists already" in cli("logs", logs, "--export", tmp_path / "out").stderr
    assert precious.read_text() == "mine"
    assert "would forward" in cli("logs", logs, "--export", logs / "out").stderr
    assert not (logs / "out").exists()


def test_more_files_than_descriptors_or_memory_would_hold_open(logs):
    for number in range(700):
        stamps = (f"2025-03-01T12:{minute:02}:00.{number:03}Z" for minute in range(2))
        (logs / f"{699 - number}.log").write_text("".join(f"{each} INFO .\n" for each in stamps))
    found = messages(logs)
    assert len(found) == 1400 and found == sorted(found)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_any_path_into_a_watched_directory_finds_the_archive(logs, tmp_path, elsewhere):
    given = {"state_dir": tmp_path / "state"} if elsewhere else {}
    (ray_logs(logs) / "raylet.out").write_bytes(WRITTEN)
    (logs / "other.log").write_text("other\n")
    (logs / "session_latest").symlink_to(logs / SESSION)
    archive(logs, **given)
    for path in ("session_latest/logs", f"{SESSION}/logs/raylet.out"):
        assert raw(logs / path, **given) == WRITTEN
    assert raw(logs, "--exclude", "*.out", **given) == b"other\n"
