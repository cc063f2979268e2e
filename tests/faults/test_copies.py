"""Files that rsync replaces or logrotate copies aside go on, and equal files are no copies."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.faults.test_other_hands import LOG, STATES, logrotate, meanwhile
from tests.support.sidecar import LOGSIDECAR, cli, environment, wait_for
from tests.support.writers import allocated, append, assert_same, text


def rsync(site, count):
    if not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    append(site.scratch / LOG, site.next_lines(LOG, count))
    subprocess.run(["rsync", "-a", site.scratch / LOG, site.logs], check=True, timeout=60)


def status_of(site):
    return json.loads(cli("status", "--json", "--verify", **site.settings).stdout)


def assert_adds_up(site):
    status = status_of(site)
    assert not any(each["unaccounted_bytes"] for each in (status["account"], *status["sinks"]))


@STATES
@pytest.mark.parametrize("method", ["uncut", "collapse", "punch"])
def test_a_longer_copy_in_the_files_place_is_continued(site, state, method):
    site.settings |= {"rotate_bytes": 0} if method == "uncut" else {"rotate_method": method}
    site.once()
    rsync(site, 3000)
    site.once()
    for _ in range(2):
        with meanwhile(site, state):
            rsync(site, 100)
            rsync(site, 100)
    site.assert_each_line_once()
    site.assert_no_bad_news()
    assert len({record["stream"] for record in site.records}) == 1
    assert method == "uncut" or allocated(site.logs / LOG) <= 72 << 10
    assert_same(cli("logs", "--raw", **site.settings).stdout.splitlines(), site.written(LOG))
    assert_adds_up(site)


def test_rsync_of_a_source_that_has_not_grown_repeats_nothing_of_a_cut_file(site):
    site.once()
    for count in (3000, 0, 0):
        rsync(site, count)
        site.once()
    site.assert_each_line_once()


def test_rsyncs_temporary_file_is_no_log(site):
    site.settings["include"] = "*.log*"
    append(site.logs / f".{LOG}.HE14U9", text(LOG, 0, 10))
    site.write(LOG, 10)
    site.write(f".{LOG}.stdout", 10, "hidden")
    site.once()
    site.assert_each_line_once()


@pytest.mark.parametrize("still_running", [True, False])
def test_a_rerun_in_a_deleted_files_place_is_no_copy(site, still_running):
    site.write(LOG, 100)
    run = site.start().ready()
    site.wait_for_delivery()
    run.send_signal(signal.SIGSTOP)
    with (site.logs / LOG).open() as old:
        (site.logs / LOG).unlink()
        deleted_ns = os.fstat(old.fileno()).st_ctime_ns
    with (site.logs / LOG).open("ab", buffering=0) as file:
        file.write(text(LOG, 0, 100) + site.next_lines(LOG, 1))
        while not still_running and os.fstat(file.fileno()).st_mtime_ns <= deleted_ns:
            file.write(site.next_lines(LOG, 1))
        if not still_running:
            file.close()
        run.send_signal(signal.SIGCONT)
        assert run.stop() == 0
    assert_same(site.received(LOG), site.written(LOG)[:100] + site.written(LOG))


@pytest.mark.parametrize(("directive", "ending"), [("compress", ".1.gz"), ("dateext", "-20")])
def test_a_backup_that_is_not_read_is_named(site, directive, ending):
    site.write(LOG, 100)
    site.once()
    site.write(LOG, 100)
    logrotate(site, f"copytruncate\n{directive}")
    assert f"may be only in {LOG}{ending}" in cli("run", "--once", **site.settings).stderr


@STATES
def test_the_gap_that_a_writer_leaves_after_copytruncate_is_no_loss(site, state):
    with (site.logs / LOG).open("wb", buffering=0) as file:
        file.write(site.next_lines(LOG, 500))
        with meanwhile(site, state):
            logrotate(site, "copytruncate")
            file.write(site.next_lines(LOG, 5))
    site.assert_each_line_once()
    assert "has a hole" not in site.said


def test_logs_follows_a_file_through_its_replacement(site):
    rsync(site, 100)
    site.start().ready()
    site.wait_for_delivery()
    output, command = site.scratch / "output", [*LOGSIDECAR, "logs", "--raw", "--follow"]
    with output.open("wb") as file:
        follower = subprocess.Popen(command, env=environment(**site.settings), stdout=file)
    try:
        for _ in range(3):
            wait_for(lambda: site.written(LOG)[-1] in output.read_text())
            rsync(site, 100)
        wait_for(lambda: site.written(LOG)[-1] in output.read_text())
    finally:
        follower.kill()
        follower.wait()
    shown = output.read_text().splitlines()
    assert_same(shown, site.written(LOG)[-len(shown) :])


@STATES
@pytest.mark.parametrize("name", [LOG, f"{LOG}.1", "other.log"])
def test_a_file_that_is_merely_equal_is_sent_too(site, state, name):
    site.write(LOG, 100)
    with meanwhile(site, state):
        (site.scratch / "equal").write_bytes(text(LOG, 0, 100))
        (site.scratch / "equal").rename(site.logs / name)
    assert_same(site.received(LOG), 2 * site.written(LOG))


def test_an_equal_backup_does_not_wait_for_the_drain(site):
    site.write(LOG, 100)
    site.start().ready()
    shutil.copy(site.logs / LOG, site.logs / f"{LOG}.1")
    wait_for(lambda: len(site.records) == 200)


@STATES
@pytest.mark.parametrize("aside", [f"{LOG}.1", f"{LOG}-old"])
def test_a_rerun_that_says_the_same_and_more_is_sent_whole(site, state, aside):
    site.write(LOG, 100)
    with meanwhile(site, state):
        (site.logs / LOG).rename(site.logs / aside)
        append(site.logs / LOG, text(LOG, 0, 100) + site.next_lines(LOG, 50))
    assert_same(site.received(LOG), site.written(LOG)[:100] + site.written(LOG))


def test_a_writer_that_keeps_the_replaced_file_is_still_followed(site):
    with (site.logs / LOG).open("ab", buffering=0) as file:
        file.write(site.next_lines(LOG, 100))
        with meanwhile(site, "running"):
            (site.scratch / "edited").write_bytes(text(LOG, 0, 100) + site.next_lines("edit", 1))
            (site.scratch / "edited").rename(site.logs / LOG)
            site.wait_for_delivery("edit")
            file.write(site.next_lines(LOG, 100))
    site.assert_no_gap()


@STATES
@pytest.mark.parametrize(
    ("directives", "include"),
    [
        ("", "*.log"),
        ("dateext", "*.log*"),
        ("extension .log", "*.log"),
        ("compress\ndelaycompress", "*.log"),
    ],
    ids=["numbered", "dated", "extension", "compressed later"],
)
def test_logrotates_copytruncate_repeats_nothing(site, state, directives, include):
    site.settings["include"] = include
    site.write(LOG, 100)
    with meanwhile(site, state):
        for _ in range(1 if directives else 3):
            site.write(LOG, 100)
            if state == "running":  # a backup that it never saw as the log can come out of order
                site.wait_for_delivery()
            logrotate(site, f"copytruncate\n{directives}")
        site.write(LOG, 300)
    site.assert_each_line_once()
    site.assert_no_bad_news()
    assert_adds_up(site)


def test_a_copy_that_is_seen_before_the_truncate_waits_for_it(site):
    site.write(LOG, 100)
    with meanwhile(site, "running"):
        shutil.copy(site.logs / LOG, site.logs / f"{LOG}.1")
        site.write("other.log", 1)
        site.wait_for_delivery("other.log")
        os.truncate(site.logs / LOG, 0)
        site.write(LOG, 100)
    site.assert_each_line_once()


@pytest.mark.parametrize("deleted", [False, True], ids=["kept", "deleted"])
@pytest.mark.parametrize("outage", [False, True], ids=["delivered", "outage"])
def test_lines_between_the_copy_and_the_truncate_are_sent_or_told_of(site, outage, deleted):
    site.write(LOG, 200)
    run = site.start_in_an_outage() if outage else site.start().ready()
    shutil.copy(site.logs / LOG, site.logs / f"{LOG}.1")
    site.write(LOG, 10)
    wait_for(lambda: status_of(site)["account"]["written_bytes"] == len(text(LOG, 0, 210)))
    if not outage:
        site.wait_for_delivery()
    os.truncate(site.logs / LOG, 0)
    site.write(LOG, 100)
    wait_for(lambda: status_of(site)["account"]["written_bytes"] == len(text(LOG, 0, 310)))
    if deleted:
        (site.logs / f"{LOG}.1").unlink()
    run.stop()
    site.once()
    lost = range(200, 210) if outage else range(0)
    kept = [line for number, line in enumerate(site.written(LOG)) if number not in lost]
    assert_same(site.received(LOG), kept)
    told = [notice["fields"]["dropped_bytes"] for notice in site.notices]
    assert told == [len(text(LOG, 200, 210))] * outage
    assert status_of(site)["account"]["lost_bytes"] == sum(told)
    assert_adds_up(site)
