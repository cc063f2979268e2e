"""The hang that direct files avoid: a worker waits for a pipe that its orphan holds open."""

import time

from tests.support.sidecar import read_ndjson, wait_for


def test_with_rays_rotation_a_worker_stays_until_its_orphan_leaves(node, tmp_path):
    node.start(rotation_max_bytes=100 * 2**20)
    worker = int(node.drive("leave_orphan.py", tmp_path))

    time.sleep(15)  # that nothing happens cannot be waited for; an exit takes about a second
    assert node.is_alive(worker)

    (tmp_path / "speak").touch()
    (tmp_path / "leave").touch()
    wait_for(lambda: not node.is_alive(worker), "the worker to follow its orphan")


def test_with_the_sidecar_the_worker_exits_and_its_orphan_is_still_heard(node, sidecars, tmp_path):
    sink = tmp_path / "sink.ndjson"
    sidecar = sidecars.start(node.directory, sink=sink.as_uri()).ready()
    node.start(rotation_max_bytes=0)
    worker = int(node.drive("leave_orphan.py", tmp_path))

    wait_for(lambda: not node.is_alive(worker), "the worker to exit")

    (tmp_path / "speak").touch()
    wait_for(lambda: "the orphan speaks" in sink.read_text(), "the orphan's line")
    assert sidecar.stop() == 0
    said = [r for r in read_ndjson(sink) if r["file"].endswith(f"-{worker}.out")]
    assert [r["message"] for r in said] == ["the worker is done", "the orphan speaks"]
    assert {r["task_name"] for r in said} == {"leave_orphan"}
