"""Run by gvisor.sh. /mnt is a directory of the host's, and /run is gVisor's own tmpfs."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.sidecar import REPOSITORY, cli, environment, read_ndjson, wait_for
from tests.support.writers import append, assert_same, lines, text


@pytest.fixture(params=["/mnt", "/run"])
def logs(request):
    return Path(tempfile.mkdtemp(dir=request.param))


def test_check_names_gvisor_and_advises_no_other_volume(logs):
    answer = cli("check", logs)
    assert answer.returncode == 1
    assert "gVisor" in answer.stdout
    assert "emptyDir" not in answer.stdout


def test_cuts_are_by_truncate_and_each_is_told(sidecars, logs, sink):
    sidecar = sidecars.start(logs, sink=sink.as_uri(), rotate_bytes="64KiB").ready()
    for start in range(0, 6000, 2000):
        append(logs / "app.log", text("app", start, start + 2000))
        wait_for(lambda: not (logs / "app.log").stat().st_size, "a cut")
    assert sidecar.stop() == 0
    assert "gVisor cannot punch holes" in sidecar.stderr
    records = read_ndjson(sink)
    assert_same([r["message"] for r in records if not r.get("notice")], lines("app", 0, 6000))
    assert sum(r["fields"]["racy_cuts"] for r in records if r.get("notice")) == 3


def test_the_demo_says_why_it_cannot_show_a_lossless_cut(logs):
    demo = [sys.executable, REPOSITORY / "examples/demo.py", "--keep", logs / "demo"]
    answer = subprocess.run(demo, env=environment(), capture_output=True, text=True)
    assert "gVisor cannot punch holes" in answer.stdout
    assert "\nlogsidecar: " not in answer.stdout, "a notice was counted as a writer's line"
    # A cut by truncate may really lose a line.
    assert answer.returncode == ("MISMATCH" in answer.stdout)
