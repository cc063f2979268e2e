"""Starting on a volume that something else has filled."""

import signal

import pytest

from tests.support.sidecar import wait_for
from tests.support.volumes import free_spilled, mounted, take_all_blocks, take_all_inodes
from tests.support.writers import append, assert_same, lines, segments, text, unpunched


@pytest.mark.parametrize("fill", [take_all_blocks, take_all_inodes])
@pytest.mark.parametrize("before", ["no run", signal.SIGTERM, signal.SIGKILL])
def test_it_forwards_from_where_it_was_and_recovers_when_there_is_room(
    sidecars, tmp_path, receiver, fill, before
):
    with mounted("ext4", tmp_path, 8) as volume:
        logs, path = volume.seen / "logs", volume.seen / "logs/app.log"
        settings = {"sink": receiver.url, "rotate_bytes": "64KiB", "program": volume.program}
        append(path, text("a", 0, 100))
        if before != "no run":
            sidecar = sidecars.start(volume.path / "logs", drain_timeout="0.2s", **settings)
            wait_for(lambda: len(receiver.records) == 100)
            receiver.respond = lambda request: 503
            append(path, text("a", 100, 3000))
            wait_for(lambda: segments(logs) and "failing" in sidecar.stderr)
            sidecar.stop(before)
            for name in ("reserve", "state.db-shm"):
                (logs / ".logsidecar" / name).unlink(missing_ok=True)
        else:
            append(path, text("a", 100, 3000))
        fill(volume)
        receiver.respond = lambda request: 200
        sidecar = sidecars.start(volume.path / "logs", **settings)
        sidecar.wait_until_said("forwarding without saving state")
        wait_for(lambda: len(receiver.records) >= 3000)
        free_spilled(volume)
        sidecar.wait_until_said("has room again")
        append(path, text("a", 3000, 6000))
        wait_for(lambda: len(unpunched(path)) < 64 << 10)
        assert sidecar.stop() == 0
        assert sidecars.start(volume.path / "logs", "--once", **settings).process.wait(60) == 0
    assert_same(receiver.messages, lines("a", 0, 6000))
