"""Writers that never wait for a cut, through hundreds of cuts on each filesystem."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support import writers
from tests.support.scale import scaled
from tests.support.sidecar import read_ndjson, wait_for
from tests.support.volumes import mounted
from tests.support.writers import Writer, assert_same

LIMIT = 32 * 1024
AHEAD = 4 * LIMIT  # a writer this far ahead slows down, or a slow machine would get gigabytes
CUTS = scaled(30, 100)  # of each file
# The race is a few microseconds wide, so the test makes the scheduler unkind at that point.
PREEMPTED_BEFORE_EACH_CUT = """
import os, time
from logsidecar.cli import main
from logsidecar.rotation import syscalls
def late(call):
    return lambda *arguments: time.sleep(0.002) or call(*arguments)
os.ftruncate = late(os.ftruncate)
syscalls.punch, syscalls.collapse = late(syscalls.punch), late(syscalls.collapse)
main()
"""
NAMES = {"appending": True, "plain": False}


def write_through_cuts(sidecars, volume, sink, **settings):
    """Returns the sidecar, and how many lines each writer wrote."""
    logs = volume.seen / "logs"
    logs.mkdir()
    sidecar = sidecars.start(
        volume.path / "logs",
        program=(*volume.enter, sys.executable, "-c", PREEMPTED_BEFORE_EACH_CUT),
        rotate_bytes=LIMIT,
        sink=sink.as_uri(),
        drain_timeout="100s",
        **settings,
    ).ready()
    with ExitStack() as stack:
        running = [
            stack.enter_context(
                Writer(logs / f"{name}.log", name, appends=appends, burst=200, pause_above=AHEAD)
            )
            for name, appends in NAMES.items()
        ]
        wait_for(
            lambda: all(len(writers.segments(logs, name)) >= CUTS for name in NAMES), timeout=120
        )
        counts = {writer.name: writer.stop() for writer in running}
    return sidecar, counts


def zstdcat(paths):
    if not shutil.which("zstdcat"):
        pytest.skip("zstdcat is not installed")
    return subprocess.run(["zstdcat", *paths], capture_output=True, check=True).stdout


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs", "tmpfs"])
def test_cuts_lose_nothing(sidecars, tmp_path, kind):
    sink = tmp_path / "sink.ndjson"
    with mounted(kind, tmp_path, 2048) as volume:
        sidecar, counts = write_through_cuts(sidecars, volume, sink)
        logs = volume.seen / "logs"
        wait_for(lambda: all(len(writers.unpunched(p)) <= LIMIT for p in logs.glob("*.log")))
        assert sidecar.stop() == 0
        records = read_ndjson(sink)
        for name, count in counts.items():
            live = logs / f"{name}.log"
            kept = zstdcat(writers.segments(logs, name)) + writers.unpunched(live)
            assert_same(kept, writers.text(name, 0, count))
            sent = [record["message"] for record in records if record["file"] == live.name]
            assert_same(sent, writers.lines(name, 0, count))
        shrinks = (logs / "appending.log").stat().st_size <= LIMIT
        assert shrinks == (kind in ("ext4", "xfs"))


def test_the_same_check_fails_with_a_racy_truncate(sidecars, tmp_path):
    sink = tmp_path / "sink.ndjson"
    with mounted("ext4", tmp_path, 2048) as volume:
        sidecar, counts = write_through_cuts(sidecars, volume, sink, rotate_method="truncate")
        assert sidecar.stop() == 0
    records = [record for record in read_ndjson(sink) if record["file"] == "appending.log"]
    sent = [record["message"] for record in records if not record.get("notice")]
    written = writers.lines("appending", 0, counts["appending"])
    with pytest.raises(AssertionError):
        assert_same(sent, written)
    assert_same(sent, sorted(set(sent)))
    assert (
        sum(record["fields"]["racy_cuts"] for record in records if record.get("notice"))
        >= CUTS // 2
    )
    assert len(re.findall("which is racy", sidecar.stderr)) == 1
