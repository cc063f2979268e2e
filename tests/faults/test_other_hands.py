"""Whatever others do to files, while the sidecar runs and while it does not."""

import contextlib
import logging.handlers
import os
import shutil
import socket
import subprocess
import time

import pytest

from logsidecar.streams.files import identify_mount
from tests.faults.scenarios import at_every_step, collapse, punch
from tests.support.sidecar import cli, wait_for
from tests.support.writers import allocated, append, assert_same, text

LOG = "app.log"
STATES = pytest.mark.parametrize("state", ["running", "stopped", "killed"])


@contextlib.contextmanager
def meanwhile(site, state, **settings):
    """Delivers what is there, runs the block with the sidecar in that state, and delivers again."""
    run = site.start(**settings).ready()
    site.wait_for_delivery()
    if state != "running":
        run.stop() if state == "stopped" else run.kill()
    yield
    if state == "running":
        site.wait_for_delivery()
        assert run.stop() == 0
    site.once(**settings)


def tells_mounts_apart(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        return identify_mount(fd) is not None
    finally:
        os.close(fd)


def shift_backups(site):
    for number in (2, 1, 0):
        with contextlib.suppress(FileNotFoundError):
            name = f"{LOG}.{number}" if number else LOG
            (site.logs / name).rename(site.logs / f"{LOG}.{number + 1}")


@STATES
def test_rotation_by_rename_sends_each_line_once_and_in_order(site, state):
    site.once()
    site.write(LOG, 2000)
    with meanwhile(site, state):
        for _ in range(3):
            site.write(LOG, 100)
            shift_backups(site)
        site.write(LOG, 100)
    site.assert_each_line_once()
    site.assert_no_bad_news()


def test_a_rotating_handler_like_rays_is_followed(site):
    handler = logging.handlers.RotatingFileHandler(site.logs / LOG, maxBytes=9000, backupCount=50)
    with meanwhile(site, "running"), contextlib.closing(handler):
        for batch in range(30):
            for line in site.next_lines(LOG, 150).decode().splitlines():
                handler.emit(logging.makeLogRecord({"msg": line}))
            if batch % 3 == 0:
                site.wait_for_delivery()
    site.assert_each_line_once()


def logrotate(site, directives):
    if not shutil.which("logrotate"):
        pytest.skip("logrotate is not installed")
    config = site.scratch / "logrotate.conf"
    config.write_text(f"{site.logs / LOG} {{\nrotate 5\n{directives}\n}}\n")
    config.chmod(0o644)
    site.logs.chmod(0o755)
    command = ["logrotate", "--force", "--state", site.scratch / "logrotate.state", config]
    subprocess.run(command, check=True, timeout=60)


@STATES
@pytest.mark.parametrize("directives", ["create", "create\ndateext"])
def test_logrotate_is_followed_while_the_writer_keeps_the_old_file(site, state, directives):
    site.write(LOG, 100)
    with meanwhile(site, state), (site.logs / LOG).open("ab", buffering=0) as old:
        logrotate(site, directives)
        old.write(site.next_lines(LOG, 100))
        site.write(LOG, 100, "new")
    site.assert_each_line_once()


@STATES
@pytest.mark.parametrize("refill", [10, 200, 900])
@pytest.mark.parametrize("history", ["uncut", "collapse", "punch", "truncate"])
def test_a_file_that_is_truncated_and_refilled_is_read_anew(site, state, history, refill):
    settings = {} if history == "uncut" else {"rotate_method": history}
    site.once()
    site.write(LOG, 0 if history == "uncut" else 2000, "old")
    site.once(**settings)
    site.write(LOG, 200, "old")  # a tag of the same length makes 200 lines the same size
    with meanwhile(site, state, **settings):
        (site.logs / LOG).write_bytes(site.next_lines("new", refill))
    site.assert_each_line_once()


@STATES
def test_a_writer_without_o_append_goes_on_after_an_outside_truncate(site, state):
    with (site.logs / LOG).open("wb", buffering=0) as file:
        file.write(site.next_lines(LOG, 500))
        with meanwhile(site, state):
            os.truncate(site.logs / LOG, 0)
            file.write(site.next_lines(LOG, 100))
    site.assert_each_line_once()


@STATES
@pytest.mark.parametrize("refill", [50, 150])
@pytest.mark.parametrize("how", ["truncated", "recreated"])
def test_a_new_file_that_begins_like_the_old_is_read_from_its_start(site, state, how, refill):
    """ext4 also gives the recreated file the inode of the old one, unless that is held open."""
    beginning = text("same", 0, 200)
    append(site.logs / LOG, beginning + site.next_lines("old", 100))
    with meanwhile(site, state):
        if not tells_mounts_apart(site.logs):  # so a quick truncate can pass for a power cut
            wait_for(lambda: time.time() - (site.logs / LOG).stat().st_ctime > 0.3)
        if how == "recreated":
            (site.logs / LOG).unlink()
        (site.logs / LOG).write_bytes(beginning + site.next_lines("new", refill))
    expected = beginning + text("old", 0, 100) + beginning + text("new", 0, refill)
    assert_same(site.received("same", "old", "new"), expected.decode().splitlines())


def test_a_file_that_is_left_out_for_one_run_is_sent_again_whole(site):
    site.write(LOG, 100)
    for exclude in ("other.log", LOG, "other.log"):
        site.once(exclude=exclude)
    assert site.received(LOG) == 2 * site.written(LOG)


def test_an_empty_file_that_exec_made_is_removed_when_finished(site):
    assert cli("exec", site.logs, "job", "--", "true").returncode == 0
    site.write(LOG, 1)
    site.once(max_files=1, finished_after=0)
    assert sorted(os.listdir(site.logs)) == [site.state.name, LOG]


def test_identical_files_are_each_delivered(site):
    for name in ("a.log", "b.log", "deep/a.log"):
        append(site.logs / name, text("same", 0, 100))
    site.once()
    assert len({(record["file"], record["offset"]) for record in site.records}) == 300


@pytest.mark.parametrize(
    "scenario", [collapse(busy=False), punch(busy=False)], ids=["collapse", "punch"]
)
def test_an_outside_truncate_at_any_step_of_a_cut_costs_no_new_line(scenario, tmp_path):
    def check(site, run):
        seen = "watching" in run.stderr
        os.truncate(site.logs / LOG, 0)
        site.write(LOG, 2400, "new")
        run.release()
        assert run.wait() in (0, 3), run.stderr
        site.once()
        assert_same(site.received("new"), site.written("new"))
        # Each old line arrives or is told of, unless the sidecar had not yet seen the file.
        received = sum(len(each) + 1 for each in site.received(LOG))
        told = sum(notice["fields"]["dropped_bytes"] for notice in site.notices)
        assert received + told >= sum(len(each) + 1 for each in site.written(LOG)) or not seen

    at_every_step(scenario, tmp_path, check)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_file_that_is_deleted_during_an_outage_is_archived(site, ending):
    site.write(LOG, 500)
    run = site.start_in_an_outage()
    site.write(LOG, 100)
    (site.logs / LOG).unlink()
    if ending == "kill":
        wait_for(lambda: list(site.state.glob("archive/*")), "the archive")
    getattr(run, ending)()
    site.once()
    site.assert_each_line_once()
    assert not site.notices


def test_a_deleted_file_is_followed_and_cut_while_its_writer_holds_it(site):
    with (site.logs / LOG).open("ab", buffering=0) as file, meanwhile(site, "running"):
        (site.logs / LOG).unlink()
        file.write(site.next_lines(LOG, 3000))
        wait_for(lambda: os.fstat(file.fileno()).st_blocks <= 144, "a cut")
    site.assert_each_line_once()


@pytest.mark.parametrize("deed", [os.unlink, lambda path: os.truncate(path, 0)], ids=["rm", ">"])
def test_what_others_destroy_while_it_is_stopped_is_reported(site, deed):
    site.write(LOG, 500)
    site.start_in_an_outage().stop()
    deed(site.logs / LOG)
    assert "of app.log are lost" in site.once().stderr
    assert [record["fields"]["dropped_bytes"] for record in site.records] == [
        len(text(LOG, 0, 500))
    ]


@STATES
def test_a_directory_that_is_renamed_is_followed(site, state):
    site.write("first/app.log", 100, LOG)
    with meanwhile(site, state):
        (site.logs / "first").rename(site.logs / "second")
        site.write("second/app.log", 100, LOG)
    site.assert_each_line_once()


@STATES
def test_a_file_with_two_names_is_sent_once_and_outlives_either(site, state):
    site.write("a/app.log", 100, LOG)
    (site.logs / "b").mkdir()
    os.link(site.logs / "a" / LOG, site.logs / "b" / LOG)
    with meanwhile(site, state):
        (site.logs / "a" / LOG).unlink()
        site.write("b/app.log", 100, LOG)
    site.assert_each_line_once()


@pytest.mark.parametrize("method", ["collapse", "punch", "truncate"])
def test_a_restored_volume_goes_on_where_it_was(site, method):
    """The copy has new inodes, and blocks in place of holes."""
    site.settings["rotate_method"] = method
    site.once()
    site.write(LOG, 3000)
    site.once()
    run = site.start_in_an_outage()
    site.write(LOG, 3000)
    site.wait_until_cut(LOG)
    site.write(LOG, 100)
    run.kill()
    site.logs.rename(site.scratch / "original")
    site.logs.mkdir()
    for path in sorted((site.scratch / "original").rglob("*")):
        copy = site.logs / path.relative_to(site.scratch / "original")
        copy.mkdir() if path.is_dir() else copy.write_bytes(path.read_bytes())
    with meanwhile(site, "running"):
        wait_for(lambda: allocated(site.logs / LOG) <= 72 << 10, "the hole to be made again")
        shift_backups(site)
        site.write(LOG, 100)
    site.assert_each_line_once()
    site.assert_no_bad_news()


@pytest.mark.parametrize("known", [True, False], ids=["known", "new"])
@pytest.mark.parametrize("locked", ["sub", "sub/app.log"])
def test_lost_permissions_are_reported_and_cost_nothing(site, locked, known):
    site.write("sub/app.log", 100)
    if known:
        site.once()
    site.write("sub/app.log", 100)
    site.write("other.log", 100)
    (site.logs / locked).chmod(0)
    status = 0 if locked == "sub" and not known else 3  # as it is for lost+found
    assert "Permission denied" in site.once(status).stderr
    run = site.start()
    site.wait_for_delivery("other.log")
    (site.logs / locked).chmod(0o755)
    site.wait_for_delivery()
    assert run.stop() == 0
    site.assert_each_line_once()


def test_a_file_that_cannot_be_cut_is_still_forwarded_and_stops_no_other(site):
    site.once()
    for name in ("read-only.log", LOG):
        site.write(name, 3000)
    (site.logs / "read-only.log").chmod(0o444)
    assert "cannot cut read-only.log" in site.once().stderr
    assert allocated(site.logs / LOG) <= 72 << 10
    site.assert_each_line_once()


def test_things_that_are_not_regular_files_stop_nothing(site, monkeypatch):
    site.write("replaced.log", 10)
    monkeypatch.chdir(site.logs)  # a socket's path must be short
    with meanwhile(site, "running"), socket.socket(socket.AF_UNIX) as server:
        server.bind("socket.log")
        for name in ("pipe.log", "pipe"):
            os.mkfifo(name)
        os.replace("pipe", "replaced.log")
        os.mkdir("directory.log")
        os.symlink("loop.log", "loop.log")
        os.symlink("nowhere", "dangling.log")
        site.write(LOG, 100)
    site.assert_each_line_once()


def test_a_file_that_is_one_huge_hole_stops_nothing(site):
    site.write("sparse.log", 0)
    os.truncate(site.logs / "sparse.log", 1 << 40)
    site.write(LOG, 100)
    site.once()
    site.write("sparse.log", 100)
    site.once()
    site.assert_each_line_once()


def test_files_with_awkward_names_are_cut_and_delivered(site):
    names = ["new\nline.log", os.fsdecode(b"\xff\xfe.log"), "x" * 251 + ".log", ".hidden.log"]
    names += ["a.log.²", "a.log.٣", "a.log." + "9" * 200, "é" * 120 + ".log", "%2F+.log"]
    site.settings |= {"include": "*.log*", "disk_bytes": "8MiB"}
    site.once()
    for number, name in enumerate(names):
        site.write(name, 1200, f"file{number}")
    site.once()
    site.assert_each_line_once()
    assert all(allocated(site.logs / name) <= 72 << 10 for name in names)
