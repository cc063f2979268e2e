"""Another host is played by its lock file, as a shared filesystem without locks shows it."""

import os

from logsidecar.streams.state.lock import running_owner
from tests.support.sidecar import wait_for
from tests.support.writers import segments, text

LOG = "app.log"
ELSEWHERE = "pid 7 on another-host"


def test_a_second_sidecar_is_refused_and_the_first_goes_on(site):
    first = site.start().ready()
    assert "another logsidecar" in site.once(status=1).stderr
    assert "another logsidecar (pid" in site.once(status=1, rotate_bytes=0).stderr
    other_state = site.scratch / "other"
    assert "another logsidecar is rotating" in site.once(status=1, state_dir=other_state).stderr
    site.write(LOG, 3000)
    site.wait_until_cut(LOG)
    assert first.stop() == 0
    site.assert_each_line_once()


def test_of_sidecars_that_start_together_one_runs(site):
    site.write(LOG, 100)
    runs = [site.start() for _ in range(4)]
    wait_for(lambda: sum(run.is_running for run in runs) == 1, "all but one to give up")
    site.wait_for_delivery()
    assert sorted(run.stop() for run in runs) == [0, 1, 1, 1]
    site.assert_each_line_once()


def test_a_sidecar_that_beats_on_another_host_is_respected_whatever_its_clock(site):
    site.once()
    lock = site.state / "lock"
    lock.write_text(ELSEWHERE)
    site.write(LOG, 100)
    run, beats = site.start("--once"), iter(range(10**6))
    wait_for(lambda: os.utime(lock, (next(beats),) * 2) or not run.is_running)
    assert run.wait() == 1
    assert ELSEWHERE in run.stderr
    assert lock.read_text() == ELSEWHERE
    assert not site.records


def test_the_lock_of_a_dead_host_is_taken_over(site):
    site.once()
    (site.state / "lock").write_text(ELSEWHERE)
    site.write(LOG, 100)
    site.once()
    site.assert_each_line_once()


def test_a_lock_that_a_power_cut_left_as_nuls_is_nobodys(site):
    site.once()
    (site.state / "lock").write_bytes(bytes(20))
    assert running_owner(site.state) is None


def test_a_sidecar_that_another_host_took_over_from_cuts_nothing_more(site):
    site.once()
    site.write(LOG, 3000)
    run, lock = site.start(stepwise=True), site.state / "lock"
    assert f"fdatasync {LOG}" in run.steps()
    lock.write_text(ELSEWHERE)
    run.release()
    wait_for(lambda: os.utime(lock) or not run.is_running)
    assert run.wait() == 1
    assert ELSEWHERE in run.stderr
    assert not segments(site.logs)
    assert (site.logs / LOG).read_bytes() == text(LOG, 0, 3000)
