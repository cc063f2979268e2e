"""Another sidecar, or `fallocate`, punches a file. What the hole took is never lost in silence."""

import json

import pytest

from logsidecar.rotation.syscalls import punch
from tests.support.sidecar import cli
from tests.support.writers import assert_same, text

LOG = "app.log"
BLOCK = 4096


def make_hole(site, start, end):
    with (site.logs / LOG).open("r+b") as file:
        punch(file.fileno(), start, end)


@pytest.fixture(autouse=True)
def _no_cuts_of_its_own(site):
    site.settings["rotate_bytes"] = 0


@pytest.mark.parametrize("state", ["running", "stopped"])
@pytest.mark.parametrize("seen", [1000, 100], ids=["within", "beyond"])
def test_a_hole_at_the_head_is_counted_and_told_to_the_sink(site, state, seen):
    site.write(LOG, seen)
    run = site.start_in_an_outage()
    if state == "stopped":
        run.stop()
    site.write(LOG, 1200 - seen)
    make_hole(site, 0, 8 * BLOCK)
    run.stop()
    site.once()
    assert "of app.log are lost" in site.said
    assert sum(notice["fields"]["dropped_bytes"] for notice in site.notices) == 8 * BLOCK
    sent = [each["message"] for each in site.records if each not in site.notices]
    assert_same(sent, text(LOG, 0, 1200)[8 * BLOCK :].decode().splitlines())
    account = json.loads(cli("status", "--json", **site.settings).stdout)["account"]
    assert (account["lost_bytes"], account["unaccounted_bytes"]) == (8 * BLOCK, 0)


def test_a_hole_in_what_is_delivered_costs_nothing(site):
    site.write(LOG, 1000)
    site.once()
    make_hole(site, 0, 8 * BLOCK)
    site.write(LOG, 100)
    site.once()
    site.assert_each_line_once()
    site.assert_no_bad_news()


@pytest.mark.parametrize("start", [0, 2 * BLOCK], ids=["head", "middle"])
def test_a_hole_in_a_file_not_yet_read_is_named(site, start):
    site.write(LOG, 1000)
    make_hole(site, start, start + 8 * BLOCK)
    assert "app.log has a hole that this sidecar did not make" in site.once().stderr
    assert site.received(LOG)[-1] == site.written(LOG)[-1]


@pytest.mark.parametrize("method", ["collapse", "punch", "truncate"])
def test_its_own_holes_are_not(site, method):
    site.settings |= {"rotate_bytes": "64KiB", "rotate_method": method}
    site.once()
    with (site.logs / LOG).open("wb", buffering=0) as file:
        for _ in range(3):
            file.write(site.next_lines(LOG, 2000))
            site.once()
    assert "did not make" not in site.said
