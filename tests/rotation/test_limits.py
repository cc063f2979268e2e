"""What runs out besides the budget: another filesystem's blocks, inodes, and memory."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import pytest

from logsidecar.rotation.memory import memory_limit
from logsidecar.units import KIB, MIB
from tests.kubernetes.scraping import scrape
from tests.rotation.test_budget import worker
from tests.support.ports import free_ports
from tests.support.sidecar import cli, messages, wait_for
from tests.support.volumes import mounted
from tests.support.writers import allocated, append, assert_same, lines, segments, text


def test_a_log_volume_without_the_state_is_kept_from_filling(sidecars, tmp_path, sink):
    with mounted("tmpfs", tmp_path, 4) as volume:
        state = tmp_path / "state"
        settings = {"program": volume.program, "state_dir": state, "sink": sink.as_uri()}
        sidecar = sidecars.start(volume.path, **settings).ready()
        for start in range(0, 150_000, 5000):
            append(volume.seen / "app.log", text("a", start, start + 5000))
            wait_for(lambda: os.statvfs(volume.seen).f_bavail * 4 * KIB >= MIB // 2, timeout=20)
        assert sidecar.stop() == 0
    assert_same(messages(sink), lines("a", 0, 150_000))
    assert segments(None, state=state)[0].name.endswith(f".{0:016}.zst"), "its disk had room"


@pytest.mark.parametrize("state_is_there", [True, False])
def test_finished_files_go_before_the_inodes_run_out(sidecars, tmp_path, sink, state_is_there):
    with mounted("tmpfs", tmp_path, 64) as volume:
        volume.run("mount", "-o", "remount,nr_inodes=320", volume.path)
        state = (volume.path if state_is_there else tmp_path) / "state"
        settings = {"state_dir": state, "finished_after": 0, "sink": sink.as_uri()}
        sidecar = sidecars.start(volume.path, program=volume.program, **settings).ready()
        for number in range(400):
            append(volume.seen / worker(number), text("a", number, number + 1))
            wait_for(lambda: os.statvfs(volume.seen).f_favail >= 20, timeout=20)
        assert sidecar.stop() == 0
    assert_same(sorted(messages(sink)), lines("a", 0, 400))


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/", {"memory.max": 5}, 5),
        ("0::/pod/own", {"pod/memory.max": 7, "pod/own/memory.max": "max"}, 7),
        ("4:memory:/named/by/the/host\n0::/", {"memory/memory.limit_in_bytes": 9}, 9),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
    ],
)
def test_the_memory_limit_is_the_lowest_of_either_kind_of_cgroup(
    tmp_path, groups, limits, expected
):
    append(tmp_path / "proc/self/cgroup", f"{groups}\n".encode())
    for name, value in limits.items():
        append(tmp_path / "sys/fs/cgroup" / name, f"{value}\n".encode())
    assert memory_limit(tmp_path) == expected


@contextlib.contextmanager
def limited_memory(size):
    """Gives the start of a command that runs in a new cgroup, under this process's own."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controllers: name for _, controllers, name in rows}
    kind, limit = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
    with contextlib.ExitStack() as made:
        try:
            group = Path(tempfile.mkdtemp(dir=f"/sys/fs/cgroup/{kind}{own[kind]}"))
            made.callback(group.rmdir)
            (group / limit).write_text(str(size))
        except OSError as error:
            pytest.skip(f"cannot make a memory cgroup: {error}")
        yield "sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"


def test_an_archive_in_memory_is_fitted_to_the_memory_limit(sidecars, tmp_path, receiver):
    [port] = free_ports(1)
    receiver.stop()
    with mounted("tmpfs", tmp_path) as volume, limited_memory(112 * MIB) as enter:
        settings = {"sink": receiver.url, "when_full": "drop-oldest", "drain_timeout": "1s"}
        program, state = (*enter, *volume.program), volume.seen / ".logsidecar"
        sidecar = sidecars.start(
            volume.path, program=program, listen=f"127.0.0.1:{port}", **settings
        )
        try:
            sidecar.wait_until_said("the budget is lowered to 16 MiB").ready()
            for _ in range(12):
                append(volume.seen / "app.log", os.urandom(12 * MIB).hex("\n", 4096).encode())
                wait_for(lambda: allocated(volume.seen) <= 16 * MIB)
            assert scrape(port)["disk_budget_bytes"] == 16 * MIB
            assert sidecar.stop() == 3
        finally:
            sidecar.kill()
        assert segments(None, state=state)
        status = volume.run(*volume.program, "status", volume.path, "--json").stdout
        assert json.loads(status)["disk"]["budget_bytes"] == 16 * MIB
        assert b"lowered to 16 MiB" in volume.run(*program, "check", volume.path).stdout
    assert "lowered" not in cli("check", tmp_path).stdout
