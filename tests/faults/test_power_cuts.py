"""Power cuts: the filesystem is shut down with its journal unflushed, and mounted again."""

import itertools
import os

import pytest

from logsidecar.streams.files import sync_directory
from tests.faults.scenarios import (
    LOG,
    Removal,
    at_every_step,
    collapse,
    kept_on_disk,
    punch,
    truncate,
)
from tests.faults.site import SMALL, THOROUGH, Site
from tests.support.writers import assert_same, segments, text, unpack, unpunched

# A sync of one file commits much else on its filesystem, which would hide a sync that is missing.
# So the power also fails for some parts alone.
PARTS = ALL, LOGS, THE_REST = [("logs", "state", "sink"), ("logs",), ("state", "sink")]
SAMPLE = [
    ("ext4", "collapse", ALL),
    ("ext4", "collapse", LOGS),
    ("xfs", "collapse", THE_REST),
    ("xfs", "punch", ALL),
    ("xfs", "truncate", LOGS),
]
CUTS = {"collapse": collapse(), "punch": punch(), "truncate": truncate()}


def cut_power(volume, run, scenario=None):
    volume.cut_power()
    run.kill()
    if scenario:
        scenario.close()
    volume.remount()


@pytest.mark.parametrize(
    ("volume", "cut", "on_volume"),
    list(itertools.product(["ext4", "xfs"], CUTS, PARTS)) if THOROUGH else SAMPLE,
    indirect=["volume"],
    ids=lambda value: "+".join(value) if isinstance(value, tuple) else value,
)
def test_a_power_cut_at_any_step_loses_nothing_that_had_left_a_file(
    volume, cut, on_volume, tmp_path
):
    scenario = CUTS[cut]

    def check(site, run):
        written = text(LOG, 0, site.counts[LOG])
        had_left = len(written) - len(unpunched(site.logs / LOG))
        cut_power(volume, run, scenario)
        site.write(LOG, 0)  # even its name may be gone
        survived = unpunched(site.logs / LOG)
        site.may_be_torn = not survived
        kept = max(had_left, written.find(survived) + len(survived))
        site.once()
        site.assert_once_up_to(LOG, written[:kept].count(b"\n"))
        site.write(LOG, 1200, "after")
        site.once()
        assert_same(site.received("after"), site.written("after"))
        before, found, _ = kept_on_disk(site).rpartition(text("after", 0, 1200))
        assert found
        before = before.rstrip(b"\0")  # ext4 can keep a size and lose the text
        assert_same(before, written[: max(len(before), kept)])
        assert len(unpunched(site.logs / LOG)) <= 64 << 10

    at_every_step(scenario, tmp_path, check, volume=volume, on_volume=on_volume)


@pytest.mark.parametrize("volume", ["ext4", "xfs"] if THOROUGH else ["ext4"], indirect=True)
def test_a_power_cut_at_any_step_of_a_removal_loses_no_file_that_was_removed(volume, tmp_path):
    def check(site, run):
        removed = [name for name in site.counts if not list(site.logs.glob(f"{name}*"))]
        cut_power(volume, run)
        site.logs.mkdir(parents=True, exist_ok=True)
        site.once()
        for name in site.counts:
            site.assert_once_up_to(name, site.counts[name] if name in removed else 0)
        for name in removed:
            assert text(name, 0, 100) in unpack(segments(site.logs))

    class HalfSynced(Removal):
        def prepare(self, site):
            with (site.logs / LOG).open("ab", buffering=0) as file:
                file.write(site.next_lines(LOG, 70))
                os.fsync(file.fileno())
            super().prepare(site)

    at_every_step(HalfSynced(), tmp_path, check, volume=volume)


@pytest.mark.parametrize("volume", ["xfs"], indirect=True)
def test_a_power_cut_just_after_a_segment_expires_reports_no_loss(volume, tmp_path):
    with Site(tmp_path, volume, **SMALL) as site:
        outage = site.start_in_an_outage()
        site.write(LOG, 3000)
        site.wait_until_cut(LOG)
        outage.stop()
        run = site.start(stepwise=True, max_age="0.001s")
        assert "unlink *.zst" in run.steps()
        sync_directory(site.state / "archive")  # as the journal may be at any moment
        cut_power(volume, run)
        site.once()
        site.assert_each_line_once()
        assert not site.notices


@pytest.mark.parametrize("volume", ["ext4", "xfs"], indirect=True)
def test_lines_written_over_a_lost_end_are_all_delivered(volume, tmp_path):
    with Site(tmp_path, volume, **SMALL) as site:
        run = site.start().ready()
        site.write(LOG, 2000)
        site.wait_until_cut(LOG)
        site.write(LOG, 300)
        site.wait_for_delivery()
        cut_power(volume, run)
        site.write(LOG, 600, "after")  # the writer is back before the sidecar
        site.once()
        site.assert_no_gap()
        assert_same(site.received("after"), site.written("after"))
