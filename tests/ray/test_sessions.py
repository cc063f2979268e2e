from contextlib import closing

from tests.ray.node import RayNode
from tests.support.sidecar import read_ndjson


def test_two_sessions_in_a_row_are_each_forwarded_once(home, sidecars, tmp_path):
    """As when Ray's container is killed and restarted: same volume, same names, same pids."""
    sink = tmp_path / "sink.ndjson"
    sidecar = sidecars.start(home / "ray", sink=sink.as_uri()).ready()
    logs = {}
    for word in ("first", "second"):
        with closing(RayNode(home)) as node:
            node.start(rotation_max_bytes=0)
            node.drive("greet.py", word)
            logs[word] = node.logs
    assert sidecar.stop() == 0

    records = read_ndjson(sink)
    greetings = [(r["message"], r["session"]) for r in records if r.get("task_name") == "greet"]
    assert sorted(greetings) == [(word, path.parent.name) for word, path in logs.items()]
    assert len({(r["file"], r["offset"]) for r in records}) == len(records)
    for path in (each / name for each in logs.values() for name in ("raylet.out", "monitor.log")):
        file = str(path.relative_to(home.resolve() / "ray"))
        said = "\n".join(r["message"] for r in records if r["file"] == file)
        assert said.split() == path.read_text().split()
    assert "warning" not in sidecar.stderr
