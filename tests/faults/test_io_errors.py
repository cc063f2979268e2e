"""A call that reports an I/O error may have had its effect all the same."""

import pytest

from tests.faults.scenarios import LOG, collapse, kept_on_disk, skip_unless_it_collapses
from tests.support.writers import assert_same, text

STEPS = [
    f"fdatasync {LOG}",
    "fdatasync partial.tmp",
    "replace partial.tmp",
    "fsync archive",
    f"punch {LOG}",
    f"fsync {LOG}",
    f"collapse {LOG}",
]


@pytest.mark.parametrize("step", STEPS)
def test_an_error_in_a_cut_loses_and_repeats_nothing(site, step):
    skip_unless_it_collapses(site.scratch)
    scenario = collapse()
    scenario.prepare(site)
    run = site.start("--once", stepwise=True, failing=step)
    run.release()
    assert run.wait() == 0
    assert f"cannot cut {LOG}: Input/output error" in run.stderr
    scenario.write(site, 1500)
    scenario.close()
    site.once()
    site.assert_each_line_once()
    assert not site.notices
    assert_same(kept_on_disk(site), text(LOG, 0, 3000))
