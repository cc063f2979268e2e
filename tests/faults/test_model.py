"""Random mixes of writes, cuts, renames, truncates, outages, full disks, crashes and restarts.

The model is a list of the lines that each file was given. A file sink must end up with each of
them once and in order, less the undelivered end of any file that was destroyed. An HTTP sink must
have each that it wants at least once.
"""

import contextlib
import itertools
import os
import shutil

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule, run_state_machine_as_test

from tests.faults.model_files import COUNTS, DEAD, JOB, LIMIT, NAMES, PLAIN, PRESIZED, WORKER, Files
from tests.faults.site import THOROUGH, Site
from tests.support.receiver import HANG, Receiver
from tests.support.scale import scaled
from tests.support.sidecar import wait_for
from tests.support.volumes import free_spilled, mounted, take_all_blocks, take_all_inodes
from tests.support.writers import assert_same, lines

ROOMY, TIGHT = "16MiB", "256KiB"  # a tight budget turns the archive over at every cut
BACKTRACKS = "a" * 200  # the tag of the lines on which the HTTP sink's pattern does


class Sidecar(Files):
    def __init__(self, scratch, volume=None):
        self.volume, self.web = volume, Receiver().start()
        site = Site(scratch, volume, ("logs", "state"), rotate_bytes=LIMIT, drain_timeout="20s")
        site.settings |= {"max_files": 20, "finished_after": "0.1s"}
        site.settings |= {"sink_web": self.web.url, "sink_web__drop": "^(a|aa)+$"}
        super().__init__(site)
        self.run, self.wanted = None, ""
        site.sink.touch()

    @initialize(
        method=st.sampled_from(["auto", "collapse", "punch"]),
        compression=st.sampled_from(["zstd", "gzip"]),
        appends=st.booleans(),
        budget=st.sampled_from([ROOMY, TIGHT]),
        wanted=st.sampled_from(["", "deep/"]),
    )
    def first_run(self, method, compression, appends, budget, wanted):
        self.appends, self.wanted = appends, wanted
        self.site.settings |= {"rotate_method": method, "compression": compression}
        self.site.settings |= {"disk_bytes": budget, "sink_web__include": wanted and f"{wanted}*"}
        self.site.once()

    # What happens to the sinks

    @rule(down=st.booleans())
    def set_outage(self, down):
        self.site.sink.chmod(0 if down else 0o644)

    @rule(answer=st.sampled_from([400, 503, HANG]), count=COUNTS)
    def web_fails(self, answer, count):
        self.kill()  # a record that is refused before and after another's acceptance is set aside
        self.web.respond, asked = (lambda request: answer), len(self.web.requests)
        self.write("deep/b.log", count)
        self._run_freely(sink_web__timeout="0.2s")
        wait_for(lambda: len(self.web.requests) >= asked + 2, "a second try")

    @rule()
    def web_recovers(self):
        self.web.respond = lambda request: 200

    @rule(size=st.sampled_from(["8KiB", "64KiB", ""]))
    def set_batch_bytes_of_later_runs(self, size):
        self.site.settings |= {"sink__batch_bytes": size, "sink_web__batch_bytes": size}

    @rule()
    def write_a_line_that_backtracks(self):
        self.names[BACKTRACKS] = "deep/slow.log"
        self.site.write("deep/slow.log", 1, BACKTRACKS)

    @rule(count=st.sampled_from([30, 150]))
    def churn_in_an_outage(self, count):
        self.set_outage(down=True)
        self.leave_dead_files(count)

    # What happens to the sidecar

    @rule(name=NAMES, count=COUNTS, steps=st.integers(4, 40))
    def restart_and_hold(self, name, count, steps):
        self.kill()
        self.write(name, count)
        self.run = self.site.start("--once", stepwise=True, drain_timeout="0.3s")
        for _ in itertools.islice(self.run.steps(), steps):
            pass

    @rule()
    def run_freely(self):
        self._run_freely()

    def _run_freely(self, **settings):
        self.kill()
        self.run = self.site.start(drain_timeout="0.3s", **settings).ready()
        self.is_running_free = True

    @precondition(lambda self: self.volume)
    @rule(name=NAMES, count=COUNTS, fill=st.sampled_from([take_all_blocks, take_all_inodes]))
    def run_on_a_full_disk(self, name, count, fill):
        self.kill()
        self.write(name, count)
        fill(self.volume)
        self.site.may_repeat.update(*map(self.site.written, self.site.counts))  # nothing is saved
        try:
            self._run_freely()
            self.stop()
        finally:
            free_spilled(self.volume)

    @rule()
    def kill(self):
        if self.run:
            assert self.run.kill() in (0, 3, -9), self.run.stderr
        self.run, self.is_running_free = None, False

    @precondition(lambda self: self.run)
    @rule()
    def stop(self):
        self.run.release()
        status = self.run.stop() if self.is_running_free else self.run.wait()
        assert status in (0, 3), self.run.stderr
        self.run, self.is_running_free = None, False

    @rule()
    def deliver_and_compare(self):
        site = self.site
        self.kill()
        self.set_outage(down=False)
        self.web_recovers()
        site.once()
        at_web = set(self.web.messages)
        for tag, count in site.counts.items():
            if tag in self.owed:
                site.assert_once_up_to(tag, self.owed[tag])
            else:
                received = site.received(tag)
                assert_same(sorted(received) if tag == DEAD else received, site.written(tag))
            if self.names.get(tag, "").startswith(self.wanted):
                assert not set(lines(tag, 0, self.owed.get(tag, count))) - at_web, tag
        assert all(record["file"].startswith(self.wanted) for record in self.web.records)
        assert self.owed or not site.notices
        assert "Traceback" not in site.said
        self.assert_files_are_cut(archive_is_whole=site.settings["disk_bytes"] == ROOMY)

    def teardown(self):
        with contextlib.ExitStack() as cleanup:
            if self.volume:
                cleanup.callback(shutil.rmtree, self.site.logs)
            for part in (self.site, self.web, *(file.writer for file in self.files.values())):
                cleanup.push(part)
            if "disk_bytes" in self.site.settings:
                self.deliver_and_compare()


@pytest.fixture
def small_volume(tmp_path):
    with mounted("ext4", tmp_path, 32) as made:
        yield made


@pytest.mark.parametrize("fills", [False, True], ids=["with room", "on a disk that fills"])
def test_any_mix_of_faults_agrees_with_the_model(request, tmp_path, fills):
    volume = request.getfixturevalue("small_volume") if fills else None
    chosen = settings(
        max_examples=int(os.environ.get("MODEL_EXAMPLES", 150 if THOROUGH else scaled(2, 5))),
        stateful_step_count=25,
        phases=[Phase.generate],  # real processes do not repeat exactly enough to shrink
    )
    run_state_machine_as_test(lambda: Sidecar(tmp_path, volume), settings=chosen)


def test_one_story_with_each_of_the_rarer_events(tmp_path, small_volume):
    """A few random runs need not meet them."""
    machine = Sidecar(tmp_path, small_volume)
    try:
        machine.first_run("auto", "zstd", appends=False, budget=TIGHT, wanted="deep/")
        for name in (*PLAIN, *PRESIZED, JOB, WORKER):
            machine.write(name, 2500)
        machine.deliver_and_compare()
        machine.echo_into_cut_files(2500)
        assert len(machine.owed) == 4
        machine.write_a_line_that_backtracks()
        machine.web_fails(400, 1200)
        machine.churn_in_an_outage(150)
        machine.move_to_old(1200)
        machine.set_time("a.log", -11_644_473_600)
        machine.set_batch_bytes_of_later_runs("8KiB")
        machine.web_fails(HANG, 30)
        machine.run_on_a_full_disk("mmap.log", 2500, take_all_blocks)
        machine.run_on_a_full_disk("fallocate.log", 2500, take_all_inodes)
    finally:
        machine.teardown()
