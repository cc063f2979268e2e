"""Which files are cut, and how."""

import os
import sys

import pytest

from tests.support import writers
from tests.support.sidecar import cli, read_ndjson, wait_for
from tests.support.volumes import mounted
from tests.support.writers import append, assert_same, lines, on_disk, segments, text

KIB = 1024
SESSION = "session_2026-01-02_03-04-05_678901_1/logs"
WORKER = f"{SESSION}/worker-{'a' * 56}-01000000-77.out"
JOB = f"{SESSION}/job-driver-raysubmit_1.log"
# The real program, on a system whose fallocate does not work.
WITHOUT_FALLOCATE = """
import ctypes, errno
from logsidecar.cli import main
from logsidecar.streams.files import LIBC
def refuse(*_):
    ctypes.set_errno(errno.EOPNOTSUPP)
    return -1
LIBC.fallocate = LIBC.fallocate64 = refuse
main()
"""


def messages(sink):
    return [record["message"] for record in read_ndjson(sink) if not record.get("notice")]


@pytest.mark.parametrize("compression", ["zstd", "gzip"])
@pytest.mark.parametrize("method", ["auto", "collapse", "punch", "truncate"])
def test_archive_and_live_file_give_back_what_was_written(
    sidecars, logs, tmp_path, method, compression
):
    sink, file = tmp_path / "sink", logs / "app.log"
    sidecar = sidecars.start(
        logs,
        rotate_bytes="64KiB",
        rotate_method=method,
        compression=compression,
        sink=sink.as_uri(),
    ).ready()
    for start in range(0, 15_000, 5000):
        append(file, text("a", start, start + 5000))
        wait_for(lambda: len(writers.unpunched(file)) <= 64 * KIB)
    assert sidecar.stop() == 0
    assert_same(on_disk(logs, "app.log"), text("a", 0, 15_000))
    assert_same(messages(sink), lines("a", 0, 15_000))
    assert {path.suffix for path in segments(logs)} == {".zst" if compression == "zstd" else ".gz"}


def test_a_file_that_ray_follows_keeps_its_offsets_and_its_newest_part(logs):
    data = text("a", 0, 40_000)
    append(logs / WORKER, data)
    assert cli("run", logs, "--once", rotate_bytes="512KiB").returncode == 0
    kept = writers.unpunched(logs / WORKER)
    assert 300 * KIB < len(kept) <= 512 * KIB
    assert (logs / WORKER).read_bytes() == bytes(len(data) - len(kept)) + data[-len(kept) :]


def test_a_job_log_is_cut_only_at_ten_times_the_limit_and_never_has_a_hole(logs):
    append(logs / JOB, text("a", 0, 8000))
    assert cli("run", logs, "--once", rotate_bytes="64KiB").returncode == 0
    assert (logs / JOB).read_bytes() == text("a", 0, 8000)
    append(logs / JOB, text("a", 8000, 16_000))
    assert cli("run", logs, "--once", rotate_bytes="64KiB").returncode == 0
    assert (logs / JOB).stat().st_size <= 64 * KIB
    assert b"\0" not in (logs / JOB).read_bytes()
    assert_same(on_disk(logs, JOB), text("a", 0, 16_000))


def test_files_that_are_not_logs_are_left_as_they_are(sidecars, logs, tmp_path):
    others = {
        "a.out": b"\x7fELF\x02\x01\x01\0" + os.urandom(200 * KIB),
        "db/000123.log": b"\x9c\x1e\x04\x07\x2a\0\x01" + text("db", 0, 5000),
        "last-year.log": text("old", 0, 5000),
        "notes.txt": text("notes", 0, 5000),
    }
    for name, data in others.items():
        append(logs / name, data)
        os.utime(logs / name, (1e9, 1e9))
    small = {"rotate_bytes": "16KiB", "disk_bytes": "256KiB", "finished_after": 0}
    sidecar = sidecars.start(logs, sink=(tmp_path / "sink").as_uri(), **small).ready()
    for name in ("a.out", "db/000123.log", "notes.txt"):
        append(logs / name, others[name])
        others[name] *= 2
    append(logs / "app.log", text("a", 0, 5000))
    wait_for(lambda: writers.allocated(logs / "app.log") <= 16 * KIB)
    assert sidecar.stop() == 0
    assert cli("run", logs, "--once", text=False, **small).returncode == 0
    assert {name: (logs / name).read_bytes() for name in others} == others
    assert (logs / "app.log").exists()


def test_a_file_written_between_two_runs_is_cut(logs):
    append(logs / "app.log", text("a", 0, 5000))
    assert cli("run", logs, "--once", rotate_bytes="64KiB").returncode == 0
    assert not segments(logs)
    append(logs / "app.log", text("a", 5000, 5001))
    assert cli("run", logs, "--once", rotate_bytes="64KiB").returncode == 0
    assert len(writers.unpunched(logs / "app.log")) <= 64 * KIB


def test_a_limit_of_0_never_changes_a_file(logs):
    append(logs / WORKER, text("a", 0, 20_000))
    settings = {"rotate_bytes": 0, "disk_bytes": "256KiB", "finished_after": 0}
    assert cli("run", logs, "--once", **settings).returncode == 0
    assert (logs / WORKER).read_bytes() == text("a", 0, 20_000)


def test_a_file_with_a_second_name_is_not_cut(logs, tmp_path):
    append(logs / WORKER, text("a", 0, 5000))
    os.link(logs / WORKER, tmp_path / "backup")
    result = cli("run", logs, "--once", rotate_bytes="64KiB")
    assert "another name" in result.stderr
    assert (tmp_path / "backup").read_bytes() == text("a", 0, 5000)


def test_without_fallocate_it_truncates_with_one_warning(sidecars, logs, tmp_path):
    sink, file = tmp_path / "sink", logs / "app.log"
    program = (sys.executable, "-c", WITHOUT_FALLOCATE)
    sidecar = sidecars.start(logs, program=program, rotate_bytes="64KiB", sink=sink.as_uri())
    sidecar.ready()
    for start in (0, 5000):
        append(file, text("a", start, start + 5000))
        wait_for(lambda: file.stat().st_size == 0)
    assert sidecar.stop() == 0
    assert sidecar.stderr.count("warning") == 1
    assert "cannot punch" in sidecar.stderr
    assert_same(messages(sink), lines("a", 0, 10_000))
    assert sum(r["fields"]["racy_cuts"] for r in read_ndjson(sink) if r.get("notice")) == 2


def test_the_notice_of_a_racy_cut_never_has_the_id_of_a_line(sidecars, logs, receiver):
    settings = {"rotate_bytes": "64KiB", "rotate_method": "truncate", "sink": receiver.url}
    receiver.respond = lambda request: 503
    sidecar = sidecars.start(logs, **settings).ready()
    append(logs / "app.log", text("a", 0, 10_000))
    wait_for(lambda: (logs / "app.log").stat().st_size == 0)
    receiver.respond = lambda request: 200
    wait_for(lambda: any(record.get("notice") for record in receiver.records))
    append(logs / "app.log", text("a", 10_000, 10_010))
    assert sidecar.stop() == 0
    ids = [(record["stream"], record["offset"]) for record in receiver.records]
    assert len(set(ids)) == len(ids) > 10_010


def test_a_collapse_that_cannot_be_had_becomes_a_punch(sidecars, tmp_path):
    with mounted("tmpfs", tmp_path, 64) as volume:
        sidecar = sidecars.start(
            volume.path, program=volume.program, rotate_bytes="64KiB", rotate_method="collapse"
        ).ready()
        append(volume.seen / "app.log", text("a", 0, 5000))
        wait_for(lambda: writers.allocated(volume.seen / "app.log") <= 64 * KIB)
        assert sidecar.stop() == 0
        assert "cut by punch instead" in sidecar.stderr
        assert_same(on_disk(volume.seen, "app.log"), text("a", 0, 5000))


def test_a_file_it_may_not_cut_is_forwarded_with_a_warning_that_names_both_uids(sidecars, logs):
    if os.geteuid() != 0:
        pytest.skip("giving a file to another uid needs root")
    append(logs / WORKER, text("a", 0, 5000))
    os.chown(logs / WORKER, 1000, 1000)
    without_privileges = ("setpriv", "--bounding-set=-all", sys.executable, "-m", "logsidecar")
    sidecar = sidecars.start(
        logs, "--once", program=without_privileges, rotate_bytes="64KiB", sink__format="json"
    )
    assert sidecar.process.wait(60) == 0
    assert "belongs to uid 1000 and logsidecar runs as uid 0; run it as uid 1000" in sidecar.stderr
    assert_same(messages(sidecar.stdout_path), lines("a", 0, 5000))
    assert (logs / WORKER).read_bytes() == text("a", 0, 5000)
