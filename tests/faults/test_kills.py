"""SIGKILL after every system call of a copy, a cut, a removal and a checkpoint."""

import os

import pytest

from tests.faults.scenarios import (
    LOG,
    Removal,
    Scenario,
    at_every_step,
    collapse,
    kept_on_disk,
    punch,
    truncate,
)
from tests.faults.site import Site
from tests.support.writers import append, assert_same, segments, text, unpack, unpunched

CUTS = {
    "collapse": collapse(),
    "collapse without O_APPEND": collapse(appends=False),
    "punch": punch(),
    "truncate": truncate(),
    "truncate without O_APPEND": truncate(appends=False),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_kill_at_any_step_of_a_cut_loses_and_repeats_nothing(cut, tmp_path):
    scenario = CUTS[cut]

    def check(site, run):
        run.kill()
        scenario.write(site, 1200)
        site.once()
        site.assert_each_line_once()
        assert_same(kept_on_disk(site), text(LOG, 0, site.counts[LOG]))
        assert len(unpunched(site.logs / LOG)) <= 64 << 10
        assert all("racy_cuts" in notice["fields"] for notice in site.notices)
        assert bool(site.notices) == cut.startswith("truncate")
        site.assert_no_bad_news()

    at_every_step(scenario, tmp_path, check)


def test_a_kill_at_any_step_repeats_nothing_when_all_lines_are_alike(tmp_path):
    scenario, line = collapse(), b"one line, and it takes 64 bytes".ljust(63, b".") + b"\n"

    def write(site, count):
        append(site.logs / LOG, line * count)
        site.counts[LOG] = site.counts.get(LOG, 0) + count

    def check(site, run):
        run.kill()
        write(site, 1200)
        site.once()
        assert_same(kept_on_disk(site), line * site.counts[LOG])
        offsets = [record["offset"] for record in site.records]
        assert_same(offsets, list(range(0, 64 * site.counts[LOG], 64)))

    scenario.write = write
    at_every_step(scenario, tmp_path, check)


@pytest.mark.parametrize("cut", ["collapse", "punch", "truncate"])
def test_the_archive_is_indexed_again_after_a_kill_at_any_step(cut, tmp_path):
    scenario = CUTS[cut]

    def check(site, run):
        run.kill()
        for path in (*site.state.glob("state.db*"), site.sink):
            path.unlink(missing_ok=True)
        scenario.write(site, 20)
        site.once()
        site.assert_each_line_once()

    at_every_step(scenario, tmp_path, check)


def test_a_kill_at_any_step_of_the_cut_of_a_ray_job_log_loses_and_repeats_nothing(tmp_path):
    """It alone is collapsed without being punched first."""
    path = "session_2026-01-01_00-00-00_1_1/logs/job-driver-1.log"
    scenario = Scenario("collapse job-driver-1.log", path=path, rotate_bytes="8KiB")

    def check(site, run):
        run.kill()
        scenario.write(site, 1500)
        site.once()
        site.assert_each_line_once()
        kept = unpack(segments(site.logs)) + (site.logs / path).read_bytes()
        assert_same(kept, text(LOG, 0, site.counts[LOG]))

    at_every_step(scenario, tmp_path, check)


def test_a_kill_just_after_a_truncate_loses_its_last_lines_and_says_so(site):
    site.once()
    site.write(LOG, 1500)
    run = site.start("--once", stepwise=True, rotate_method="truncate")
    for step in run.steps():
        if step == f"ftruncate {LOG}":
            break
        # Another thread's step can be named between the truncate and its own.
        if (site.logs / LOG).stat().st_size:
            site.write(LOG, 1)
    run.kill()
    site.write(LOG, 100, "after")
    site.once()
    site.assert_once_up_to(LOG, 1500)
    assert site.received(LOG) != site.written(LOG)
    assert site.received("after") == site.written("after")
    assert {key for notice in site.notices for key in notice["fields"]} == {
        "dropped_bytes",
        "racy_cuts",
    }


def test_a_kill_at_any_step_of_a_removal_loses_and_repeats_nothing(tmp_path):
    def check(site, run):
        run.kill()
        site.once(max_files=0)
        names = sorted(name for name in os.listdir(site.logs) if name != site.state.name)
        assert set(names) <= set(site.counts), "a file has not got its name back"
        site.assert_each_line_once()
        archived = unpack(segments(site.logs))
        for name in site.counts:
            assert name in names or text(name, 0, 100) in archived
        site.assert_no_bad_news()

    at_every_step(Removal(), tmp_path, check)


def test_a_kill_while_a_file_gets_its_name_back_leaves_it_one_name(tmp_path):
    scenario = Removal()
    with Site(tmp_path, **scenario.settings) as site:
        scenario.prepare(site)
        run = site.start("--once", stepwise=True)
        for step in run.steps():
            if step == f"rename {LOG}":  # as if it had looked the name up just before
                late_writer = (site.logs / f"{LOG}.logsidecar-aside").open("ab", buffering=0)
            if step.startswith("link"):
                break
        run.kill()
        with late_writer:
            late_writer.write(site.next_lines(LOG, 5))
            site.once()
        assert (site.logs / LOG).stat().st_nlink == 1
        site.assert_each_line_once()
