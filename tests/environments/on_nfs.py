"""Run by nfs.sh. Each of two mounts has caches of its own, as two hosts would."""

import tempfile
import time
from pathlib import Path

import pytest

from tests.support.sidecar import messages, wait_for
from tests.support.writers import Writer, allocated, append, assert_same, lines, text

LOG = "app.log"
VERSIONS = ["4.2", "3"]


def two_views(version):
    directory = Path(tempfile.mkdtemp(dir=f"/mnt/{version}/a"))
    return directory, Path(f"/mnt/{version}/b", directory.name)


@pytest.fixture
def start(sidecars, sink, tmp_path):
    def start(directory, *args, **settings):
        state = tmp_path / directory.parent.name
        settings |= {"sink": sink.as_uri(), "drain_timeout": "90s"}
        sidecar = sidecars.start(directory, *args, state_dir=state, **settings)
        wait_for(lambda: sidecar.stderr, "the emulated machine to load it", timeout=600)
        return sidecar

    return start


@pytest.mark.parametrize("version", VERSIONS)
def test_a_second_host_may_not_rotate_the_same_directory(start, version):
    a, b = two_views(version)
    first = start(a).ready()
    second = start(b, "--once")
    assert second.process.wait(120) == 1
    assert ") is rotating" in second.stderr
    assert first.stop() == 0
    assert start(b, "--once").process.wait(120) == 0


@pytest.mark.parametrize("version", VERSIONS)
def test_the_drain_asks_the_server_for_sizes_and_names(start, sink, version):
    a, b = two_views(version)
    append(b / LOG, text(LOG, 0, 100))
    sidecar = start(a).ready()
    # The longer a file has been the same, the longer NFS trusts what it has cached.
    cached_at = time.monotonic() + 15
    wait_for(lambda: len(messages(sink)) == 100 and time.monotonic() > cached_at)
    append(b / LOG, text(LOG, 100, 200))
    append(b / "new.log", text("new", 0, 10))
    assert sidecar.stop() == 0
    assert_same(sorted(messages(sink)), sorted(lines(LOG, 0, 200) + lines("new", 0, 10)))


def test_punches_lose_nothing_of_a_writer_on_another_host(start, sink):
    a, b = two_views("4.2")
    sidecar = start(a, rotate_bytes="128KiB").ready()
    on_server = Path("/srv", a.name, LOG)

    def freed():
        return on_server.exists() and on_server.stat().st_size - allocated(on_server)

    with Writer(b / LOG, LOG, burst=50) as writer:
        wait_for(lambda: freed() > 512 << 10, "cuts", timeout=300, pause=0.5)
        count = writer.stop()
    assert sidecar.stop() == 0
    assert_same(messages(sink), lines(LOG, 0, count))
