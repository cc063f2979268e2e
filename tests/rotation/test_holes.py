"""A punched worker's file loses its hole once Ray has moved it to `old/`, and no sooner."""

import pytest

from tests.faults.scenarios import skip_unless_it_collapses
from tests.support.sidecar import cli, messages, wait_for
from tests.support.writers import append, assert_same, lines, text, unpunched

LOGS = "session_2026-01-01_00-00-00_000000_1/logs"
COUNT = 5000


@pytest.fixture
def settings(logs, sink):
    skip_unless_it_collapses(logs)
    (logs / LOGS / "old").mkdir(parents=True)
    return {"dir": logs, "sink": sink.as_uri(), "rotate_bytes": "64KiB", "finished_after": "0.1s"}


def punched(settings, *names):
    paths = [settings["dir"] / LOGS / f"worker-{name}.out" for name in names]
    for name, path in zip(names, paths, strict=True):
        append(path, text(name, 0, COUNT))
    assert cli("run", "--once", **settings).returncode == 0
    assert all(map(has_hole, paths))
    return paths


def has_hole(path):
    return path.read_bytes().startswith(b"\0")


def retire(path):
    return path.rename(path.parent / "old" / path.name)


@pytest.mark.parametrize("is_running", [True, False])
def test_the_hole_goes_and_the_rest_stays(settings, sidecars, sink, is_running):
    [path] = punched(settings, "a")
    kept = unpunched(path)
    sidecar = sidecars.start(**settings).ready() if is_running else None
    path = retire(path)
    sidecar = sidecar or sidecars.start(**settings).ready()
    wait_for(lambda: not has_hole(path), "the hole to go")
    assert_same(path.read_bytes(), kept)

    append(path, text("a", COUNT, COUNT + 1))
    assert sidecar.stop() == 0
    assert_same(messages(sink), lines("a", 0, COUNT + 1))
    assert_same(cli("logs", "--raw", text=False, **settings).stdout, text("a", 0, COUNT + 1))


def test_it_stays_while_ray_follows_the_file_or_an_orphan_holds_it(settings):
    followed, held, free = punched(settings, "followed", "held", "free")
    held, free = retire(held), retire(free)
    with held.open("ab"):
        wait_for(lambda: cli("run", "--once", **settings).returncode == 0 and not has_hole(free))
    assert has_hole(followed) and has_hole(held)


@pytest.mark.parametrize("setting", [{"rotate_method": "punch"}, {"rotate_bytes": 0}])
def test_it_stays_if_no_file_is_to_shrink(settings, setting):
    path = retire(*punched(settings, "a"))
    settings |= {"finished_after": 0}
    assert cli("run", "--once", **settings | setting).returncode == 0
    assert has_hole(path)
    assert cli("run", "--once", **settings).returncode == 0
    assert not has_hole(path)
