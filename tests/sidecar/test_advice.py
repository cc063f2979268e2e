"""Warnings of `run` about what surrounds it."""

import os
import subprocess
import sys

import pytest

from tests.inspection.support import SESSION, ray_logs, worker
from tests.support.sidecar import cli, wait_for
from tests.support.writers import append, segments, text

PIPES = "Ray's pipe rotation is on"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_ray_that_starts_later_with_its_rotation_on(sidecars, logs):
    sidecar, session = sidecars.start(logs).ready(), f"{SESSION}{os.getpid()}"
    (logs / session / "logs").mkdir(parents=True)
    command = ["/opt/ray/raylet", "-c", "read line", f"--log_dir=/tmp/ray/{session}/logs"]
    env = {"RAY_ROTATION_MAX_BYTES": "100"}
    with subprocess.Popen(command, executable="/bin/sh", env=env, stdin=subprocess.PIPE):
        sidecar.wait_until_said(f"warning: {PIPES}: RAY_ROTATION_MAX_BYTES is 100 in the raylet")


def test_a_ray_in_another_container_shows_by_its_first_backup(sidecars, logs):
    directory = ray_logs(logs)
    assert PIPES not in cli("run", logs, "--once").stderr
    sidecar = sidecars.start(logs).ready()
    (directory / f"{worker(1)}.1").touch()
    sidecar.wait_until_said(PIPES).stop()
    assert cli("run", logs, "--once").stderr.count(PIPES) == 1


@pytest.mark.parametrize(("value", "count"), [("0", 0), ("100", 1)])
def test_a_command_that_would_inherit_rays_rotation(logs, value, count):
    result = cli("run", logs, "--", "true", env={"RAY_ROTATION_MAX_BYTES": value})
    assert result.stderr.count(PIPES) == count


@pytest.mark.parametrize("first_state", [".logsidecar", "../first"])
def test_a_second_run_with_its_own_state_names_send(sidecars, logs, tmp_path, first_state):
    first = sidecars.start(logs, rotate_bytes="32KiB", state_dir=logs / first_state).ready()
    append(logs / "app.log", text("a", 0, 3000))
    wait_for(lambda: list((logs / first_state).glob("archive/*")), "a cut")
    own = {"state_dir": tmp_path / "second"}
    reading = cli("run", logs, "--once", rotate_bytes="0", **own)
    assert "cannot see what that one has cut; `logsidecar send" in reading.stderr
    refused = cli("run", logs, "--once", **own)
    assert (refused.returncode, "`logsidecar send" in refused.stderr) == (1, True)
    first.stop()
    assert ("cannot see" in cli("run", logs, "--once", **own).stderr) == bool(segments(logs))
    assert "cannot see" not in cli("run", logs, "--once", state_dir=logs / ".logsidecar").stderr
