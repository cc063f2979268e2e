"""One file's oddities stop nothing, flood no log, and are blamed on nobody without cause."""

import json
import logging
import os
import time
from datetime import datetime

import pytest

from logsidecar import messages
from logsidecar.rotation.policy import idle_s
from logsidecar.streams.files import sync_directory
from tests.faults.site import SMALL, Site
from tests.faults.test_power_cuts import cut_power
from tests.support.sidecar import LOGSIDECAR
from tests.support.stores import Clock, open_store
from tests.support.volumes import mounted

DATES_S = {"1601": -11_644_473_600, "1969": -1, "2300": 10_413_792_000, "far": 1 << 60}
DATES_S["next-year"] = int(time.time()) + 365 * 86_400


def test_files_with_impossible_dates_are_delivered_and_shown_with_a_possible_one(tmp_path):
    def assert_of_today(found):
        assert len(found) == 2000 * len(DATES_S)
        for stamp in {record["time"] for record in found}:
            assert abs(datetime.fromisoformat(stamp).timestamp() - time.time()) < 3600

    with mounted("tmpfs", tmp_path, 64) as volume, Site(tmp_path, volume, **SMALL) as site:
        for name, seconds in DATES_S.items():
            site.write(f"{name}.log", 2000)
            os.utime(site.logs / f"{name}.log", (seconds, seconds))
        shown = volume.run(*LOGSIDECAR, "logs", site.settings["dir"], "--json").stdout
        assert_of_today(list(map(json.loads, shown.splitlines())))
        for _ in range(2):
            site.once()
        site.assert_each_line_once()
        assert_of_today(site.records)


def test_a_file_that_is_dated_ahead_still_becomes_idle(logs):
    (logs / "app.log").write_text("line\n")
    os.utime(logs / "app.log", (DATES_S["next-year"],) * 2)
    for _ in range(2):
        with open_store(logs) as store:
            assert idle_s(*store.catalog.live()) >= 0


@pytest.mark.parametrize("volume", ["ext4"], indirect=True)
def test_what_a_power_cut_took_is_not_blamed_on_someone_else(volume, tmp_path):
    with Site(tmp_path, volume, ("logs",), **SMALL) as site:
        sync_directory(site.logs.parent)
        site.write("gone.log", 100)
        site.write("refilled.log", 100)
        site.start_in_an_outage().stop()
        cut_power(volume, site.runs[-1])
        site.logs.mkdir(parents=True, exist_ok=True)
        (site.logs / "gone.log").unlink(missing_ok=True)  # unless the journal had not got to it
        (site.logs / "refilled.log").write_text("after\n")
        said = site.once().stderr
        assert (said.count("are lost"), "someone else" in said) == (2, False)
        assert ["power cut" in each["message"] for each in site.notices] == [True, True]


def test_a_file_that_is_rewritten_all_the_time_is_told_of_once(logs, caplog):
    caplog.set_level(logging.INFO, "logsidecar")
    (logs / "status.log").write_text("")
    with open_store(logs) as store:
        for size in range(100, 0, -1):
            (logs / "status.log").write_text("x" * size)
            store.live.refresh(*store.catalog.live())
        assert store.catalog.totals.lost_bytes == sum(range(2, 101))
    assert [each.levelname for each in caplog.records] == ["INFO", "WARNING"]
    assert all("truncated by someone else" in each for each in caplog.messages)


def test_warnings_about_countless_files_are_bounded(caplog, monkeypatch):
    monkeypatch.setattr(messages, "_MAX_KINDS", 10)
    warnings = messages.Warnings("files")
    with monkeypatch.context() as patch:
        patch.setattr(messages.time, "monotonic", clock := Clock())
        for number in range(100):
            warnings.warn(number, f"file {number}")
        clock.now += 60
        warnings.warn(100, "file 100")
    assert caplog.messages == [f"file {number}" for number in (*range(11), 100)]
