"""Ray and its own ways to read logs keep working while the sidecar cuts and removes files."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from logsidecar.rotation import syscalls
from tests.faults.scenarios import skip_unless_it_collapses
from tests.ray.drivers.waiting import rejoined
from tests.ray.node import DASHBOARD, DRIVERS, GCS, PYTHON, RayNode, short_temporary_directory
from tests.support.sidecar import cli, read_ndjson, wait_for
from tests.support.writers import allocated, assert_same, unpunched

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


def test_a_noisy_worker_that_turns_the_archive_over_costs_no_reader_anything(
    node, sidecars, sink, tmp_path
):
    lines, limit, noise = 40_000, 4 * MIB, 48 * MIB
    budget = allocated(node.logs) + 28 * MIB
    settings = {"rotate_bytes": limit, "disk_bytes": budget, "finished_after": "1s"}
    sidecar = sidecars.start(node.directory, sink=sink.as_uri(), **settings).ready()
    job = ("--address", DASHBOARD, "turnover")

    def told(name):
        wait_for(lambda: (tmp_path / name).exists() or follower.done(), name, timeout=200)
        assert (tmp_path / name).exists(), follower.result()[-3000:]
        return json.loads((tmp_path / name).read_text())

    def page(name):
        return node.drive("read_from_dashboard.py", DASHBOARD, name, 50_000)

    def about_the_crash():
        errors = cli("logs", "--errors", "--json", "--actor", "Worker", dir=node.directory)
        return {
            "ray logs": node.run("ray", "logs", "actor", "--id", actor, "--err", "--address", GCS),
            "dashboard": page(crashed_file),
            "errors": errors.stdout,
        }

    node.run(
        *("ray", "job", "submit", "--no-wait", *job[:2], "--submission-id", job[2], "--", PYTHON),
        *(DRIVERS / "crash_then_flood.py", tmp_path, sink, limit, lines, noise),
    )
    with ThreadPoolExecutor() as pool:
        follower = pool.submit(node.run, "ray", "job", "logs", "--follow", *job)
        try:
            actor, crashed_file = told("crashed")
            before = about_the_crash()
            (tmp_path / "flood").touch()
            noisy_page = page(*told("flooded"))
        finally:
            (tmp_path / "flood").touch()
            (tmp_path / "end").touch()

    assert "SIGSEGV" in before["ray logs"]
    assert "SIGSEGV" in before["errors"] and "an early warning sign" in before["errors"]
    for reader, answer in about_the_crash().items():
        assert_same(answer.splitlines(), before[reader].splitlines())
    for text in (before["dashboard"], noisy_page):
        assert (text.count("\n"), text.count("\0")) == (50_000, 0)
    assert_same(numbers(follower.result()), list(range(lines)))
    assert_same(numbers(node.run("ray", "job", "logs", *job)), list(range(lines)))
    assert sidecar.stop() == 0
    archive = allocated(node.directory / ".logsidecar/archive")
    assert archive < noise * 3 / 4 / 3, "the noise was to fill the archive three times"
    assert allocated(node.logs, node.directory / ".logsidecar") <= budget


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


def task_log(node, task):
    return numbers(node.run("ray", "logs", "task", "--id", task, "--address", GCS))


def test_a_collapse_of_a_dead_workers_file_would_empty_its_tasks_log(node):
    """Which is why its hole stays."""
    skip_unless_it_collapses(node.directory)
    task, name = node.drive("print_in_two_tasks.py", 2000).split()[-2:]
    assert task_log(node, task) == list(range(2000, 2100))
    with (node.logs / name).open("r+b") as file:
        syscalls.collapse(file.fileno(), MIB // 8)
    assert task_log(node, task) == []


def test_a_dead_workers_hole_goes_once_ray_has_moved_its_file(node, sidecars, sink):
    skip_unless_it_collapses(node.directory)
    lines, settings = 20_000, {"rotate_bytes": MIB, "finished_after": "0.1s"}
    sidecar = sidecars.start(node.directory, sink=sink.as_uri(), **settings).ready()
    task, name = node.drive("print_in_two_tasks.py", lines).split()[-2:]
    wait_for(lambda: allocated(node.logs / name) <= MIB, "a cut")
    assert task_log(node, task) == list(range(lines, lines + 100))
    kept, moved = unpunched(node.logs / name), node.logs / "old" / name
    assert len(kept) < (node.logs / name).stat().st_size

    for pid in range(900_000, 900_200):  # with 200 open, Ray's log monitor moves the dead ones
        (node.logs / f"worker-{pid:056x}-01000000-{pid}.out").write_text(":job_id:01000000\n")
    wait_for(moved.exists, "Ray to move the file")
    wait_for(lambda: moved.read_bytes() == kept, "the hole to go")

    download = node.drive("read_from_dashboard.py", DASHBOARD, f"old/{name}", -1)
    assert (download.count("\n"), download.count("\0")) == (kept.count(b"\n"), 0)
    assert sidecar.stop() == 0
    assert_same(numbers("\n".join(forwarded(sink, name))), list(range(lines + 100)))
