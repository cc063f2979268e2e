"""Kills and power cuts at random moments, while writers keep every loop busy."""

import contextlib
import random
import re
import time
from collections import Counter

import pytest

from tests.faults.site import THOROUGH, Site
from tests.support.receiver import Receiver
from tests.support.sidecar import wait_for
from tests.support.writers import Writer, assert_same, on_disk, text

SETTINGS = {"rotate_bytes": "256KiB", "disk_bytes": "0"}
PACE = {"burst": 100, "pause_above": 400 << 10}
KILLS = 100 if THOROUGH else 10


def wait_for_progress(site, chance):
    size = site.sink.stat().st_size if site.sink.exists() else 0
    wait_for(lambda: site.sink.exists() and site.sink.stat().st_size > size, "a batch")
    time.sleep(chance.uniform(0, 0.04))  # picks the moment, and waits for nothing


def lines_gone_from(path):
    first_whole = wait_for(lambda: re.search(rb"\n\S+ (\d{9}) ", path.read_bytes()), "a line")
    return int(first_whole[1]) - 1


def test_random_kills_lose_nothing_and_repeat_only_batches_in_flight(tmp_path):
    chance = random.Random(4)
    with Receiver() as web, Site(tmp_path, **SETTINGS, sink_web=web.url) as site:
        site.once()
        with contextlib.ExitStack() as running:
            writers = [
                running.enter_context(Writer(site.logs / name, name, appends=appends, **PACE))
                for name, appends in (("appends.log", True), ("plain.log", False))
            ]
            for _ in range(KILLS):
                run = site.start()
                wait_for_progress(site, chance)
                run.kill()
            site.counts = {writer.name: writer.stop() for writer in writers}
        site.once()
        site.assert_each_line_once()
        site.assert_no_bad_news()
        for name, count in site.counts.items():
            assert_same(on_disk(site.logs, name)[-100_000:], text(name, 0, count)[-100_000:])
        batches = Counter(
            tuple((each["stream"], each["offset"], each["message"]) for each in request.records)
            for request in web.requests
        )
        assert batches.total() - len(batches) <= KILLS
        messages = [message for batch in batches for _, _, message in batch]
        for name in site.counts:
            assert_same([each for each in messages if each.startswith(name)], site.written(name))


@pytest.mark.parametrize("volume", ["ext4", "xfs"], indirect=True)
def test_random_power_cuts_lose_nothing_that_had_left_a_file(volume, tmp_path):
    chance = random.Random(5)
    with Site(tmp_path, volume, **SETTINGS) as site:
        site.once()
        had_left = {}
        for name in (f"round-{number}.log" for number in range(15 if THOROUGH else 3)):
            run = site.start().ready()
            with Writer(site.logs / name, name, **PACE):
                wait_for(lambda name=name: list(site.state.glob(f"archive/{name}*")), "a cut")
                wait_for_progress(site, chance)
                had_left[name] = lines_gone_from(site.logs / name)
                volume.cut_power()
                run.kill()
            volume.remount()
        site.once()
        received = Counter(record["file"] for record in site.records)
        for name, least in had_left.items():
            site.counts[name] = max(received[name], least) + 1
            site.assert_once_up_to(name, least)
