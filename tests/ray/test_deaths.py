from tests.deaths.support import brief, told, why
from tests.inspection.support import messages
from tests.ray.node import DASHBOARD, DRIVERS, PYTHON
from tests.support.sidecar import wait_for

KEYS = "actor_name", "task_name", "submission_id", "follower"


def test_each_way_of_dying_is_told_once(node, sidecars, sink):
    sidecar = sidecars.start(node.directory, sink=sink.as_uri()).ready()
    node.start(rotation_max_bytes=0, dashboard=True)
    submit = f"ray job submit --address {DASHBOARD} --submission-id zoo"
    node.run("sh", "-c", f"! {submit} -- {PYTHON} {DRIVERS / 'die_in_many_ways.py'}")
    expected = [
        ("exception", "BadInit", None, None, False),
        ("abort", "Aborts", None, None, False),
        ("killed", None, "hog", None, False),
        ("segfault", "Segfaults", None, None, False),
        ("exception", None, None, "zoo", True),
    ]
    wait_for(lambda: len(told(sink)) >= len(expected))
    deaths = why(node.directory)
    assert brief(deaths, *KEYS) == expected
    assert deaths[0]["summary"] == "FileNotFoundError: config.json"
    assert [each["last_lines"] for each in deaths[2:4]] == [["allocating"], ["calling the kernel"]]
    assert all(deaths[at]["place"].startswith("die_in_many_ways.py:") for at in (0, 1, 3, 4))
    assert deaths[4]["follows"] == f"Segfaults (pid {deaths[3]['pid']})"
    for job in ("zoo", deaths[0]["job_id"]):
        assert why(node.directory, "--job", job) == deaths
        said = messages(node.directory, "--job", job, "--grep", "^allocating|^Running entrypoint")
        assert len(said) == 2
    assert sidecar.stop() == 0
    assert sorted(brief(told(sink), *KEYS), key=str) == sorted(expected, key=str)


def test_the_memory_monitor(node, sidecars, sink):
    sidecar = sidecars.start(node.directory, sink=sink.as_uri()).ready()
    node.start(rotation_max_bytes=0, memory_threshold=0.001)
    node.drive("meet_memory_monitor.py")
    assert sidecar.stop() == 0
    for deaths in (why(node.directory), told(sink)):
        assert ("out_of_memory", "load") in brief(deaths, "task_name")
        assert {each["cause"] for each in deaths} == {"out_of_memory"}
