"""Ray and its own ways to read logs keep working while the sidecar cuts and removes files."""

import re
from contextlib import closing

import pytest

from tests.ray.drivers.waiting import rejoined
from tests.ray.node import DASHBOARD, GCS, RayNode, short_temporary_directory
from tests.support.sidecar import cli, read_ndjson

MIB = 2**20


@pytest.fixture(scope="module")
def node():
    """One for all, as Ray is slow to start. Each test's sidecar resumes from the last one's."""
    with short_temporary_directory() as home, closing(RayNode(home)) as shared:
        shared.start(rotation_max_bytes=0, dashboard=True)
        yield shared


def numbers(text):
    assert "\0" not in text
    return [int(number) for number in re.findall(r"line (\d{7}) x{100}(?!x)", text)]


def forwarded(sink, name):
    return [r["message"] for r in read_ndjson(sink) if r["file"].endswith(name)]


def test_an_actors_lines_reach_the_sink_the_driver_and_ray_logs(node, sidecars, sink, tmp_path):
    lines, limit, followed = 60_000, 2 * MIB, tmp_path / "followed"
    every, last = list(range(lines)), list(range(lines - 1000, lines))
    sidecar = sidecars.start(node.directory, sink=sink.as_uri(), rotate_bytes=limit).ready()

    driver_output = node.job("count", "count_in_actor.py", lines, limit, followed)

    name, cuts = re.search(r"(\S+) was seen cut at (\d+) offsets", driver_output).groups()
    assert int(cuts) >= 4
    assert numbers(rejoined(driver_output)) == every
    assert numbers(followed.read_text()) == every
    tail = node.run("ray", "logs", "cluster", name, "--tail=1000", "--address", GCS)
    assert numbers(tail) == last
    # Few enough for one chunk: Ray 2.44 starts each with a status byte.
    assert numbers(node.drive("read_from_dashboard.py", DASHBOARD, name, 500)) == last[-500:]

    assert sidecar.stop() == 0
    assert numbers("\n".join(forwarded(sink, name))) == every
    assert numbers(cli("logs", name, "--raw", dir=node.directory).stdout) == every


def test_ray_job_logs_gives_the_end_of_a_job_log_that_was_cut(node, sidecars, sink):
    lines = 120_000  # over ten times the limit, where a job's log is first cut
    sidecar = sidecars.start(node.directory, sink=sink.as_uri(), rotate_bytes=MIB).ready()
    if "by collapse" not in sidecar.wait_until_said("rotating").stderr:
        pytest.skip("needs a /tmp that can collapse; elsewhere a job's log gets the racy cut")

    kept = numbers(node.job("flood", "count_in_driver.py", lines))

    assert 0 < len(kept) < lines
    assert kept == list(range(lines - len(kept), lines))
    assert sidecar.stop() == 0
    assert numbers("\n".join(forwarded(sink, "job-driver-flood.log"))) == list(range(lines))


def test_short_of_disk_it_removes_dead_workers_files_and_no_idle_ones(node, sidecars, sink):
    workers, lines = 3, 2000
    # Less than Ray's own components hold open, so every finished file has to go.
    settings = {"disk_bytes": "256KiB", "finished_after": "1s"}
    sidecar = sidecars.start(node.directory, sink=sink.as_uri(), **settings).ready()

    output = node.drive("outlive_workers.py", workers, lines)

    assert sidecar.stop() == 0
    assert forwarded(sink, re.search(r"file is (\S+)", output)[1]) == ["before", "afterwards"]
    dead = [r["message"] for r in read_ndjson(sink) if r.get("task_name") == "print_and_die"]
    assert sorted(numbers("\n".join(dead))) == list(range(workers * lines))
    assert not [path for path in node.logs.rglob("*") if "logsidecar" in path.name]
