"""A symlink never makes the sidecar read, cut or delete outside DIR."""

import pytest

from tests.faults.scenarios import Removal, at_every_step, collapse
from tests.support.sidecar import wait_for
from tests.support.writers import append, text

LOG = "app.log"
SECRET = text("secret", 0, 3000)


def make_outside(site):
    for name in (LOG, f"{LOG}.logsidecar-aside", "old.gz"):
        append(site.scratch / "outside" / name, SECRET)
    return site.scratch / "outside"


def assert_untouched(site, outside):
    assert [path.read_bytes() == SECRET for path in outside.iterdir()] == [True] * 3
    assert not site.received("secret")


def test_links_to_files_and_directories_are_not_followed(site):
    site.settings |= Removal().settings
    run, outside = site.start().ready(), make_outside(site)
    (site.logs / "file.log").symlink_to(outside / LOG)
    (site.logs / "directory").symlink_to(outside)
    (site.logs / "parent").symlink_to("..")
    site.write(LOG, 100)
    site.wait_for_delivery()
    assert run.stop() == 0
    site.once()
    assert_untouched(site, outside)
    site.assert_each_line_once()


def test_a_directory_that_is_moved_out_and_linked_back_is_no_longer_cut(site):
    run = site.start().ready()
    site.write("sub/app.log", 100, LOG)
    site.wait_for_delivery()
    (site.logs / "sub").rename(site.scratch / "moved")
    (site.logs / "sub").symlink_to(site.scratch / "moved")
    site.write("sub/app.log", 3000, LOG)
    site.write("other.log", 3000)
    site.wait_until_cut("other.log")
    run.stop()
    site.once()
    assert (site.scratch / "moved" / LOG).read_bytes() == text(LOG, 0, 3100)


def test_a_hard_link_to_a_file_outside_is_not_cut(site):
    site.once()
    outside = make_outside(site)
    (site.logs / LOG).hardlink_to(outside / LOG)
    assert "another name" in site.once().stderr
    assert (outside / LOG).read_bytes() == SECRET


@pytest.mark.parametrize("scenario", [collapse(busy=False), Removal()], ids=["cut", "removal"])
def test_a_file_that_becomes_a_link_at_any_step_leads_nowhere(scenario, tmp_path):
    def check(site, run):
        outside = make_outside(site)
        for name in (LOG, f"{LOG}.logsidecar-aside"):
            (site.scratch / "link").symlink_to(outside / name)
            (site.scratch / "link").replace(site.logs / name)
        run.release()
        assert run.wait() in (0, 3), run.stderr
        assert_untouched(site, outside)

    at_every_step(scenario, tmp_path, check)


@pytest.mark.parametrize("name", ["partial.tmp", "reserve"])
def test_a_link_among_the_scratch_files_is_not_written_through(site, name):
    run, outside = site.start().ready(), make_outside(site)
    (site.scratch / "link").symlink_to(outside / LOG)
    (site.scratch / "link").replace(site.state / name)
    site.write(LOG, 3000)
    site.wait_until_cut(LOG)
    wait_for(lambda: not (site.state / name).is_symlink(), "the link to be replaced")
    assert run.stop() == 0
    assert_untouched(site, outside)


@pytest.mark.parametrize("name", ["archive", "damaged", "state.db", "lock"])
def test_a_link_in_place_of_the_state_is_refused(site, name):
    outside = make_outside(site)
    site.state.mkdir()
    (site.state / name).symlink_to(outside if name in ("archive", "damaged") else outside / LOG)
    assert str(site.state / name) in site.once(status=1).stderr
    assert_untouched(site, outside)
