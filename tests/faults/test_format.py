"""Every release must open what format 1 left behind. Never rebuild or edit the fixture.

Its sink had the first 600 lines of collapsed.log, which are in a gzip segment, and all of
punched.log. Then the sink went down with a batch in flight, collapsed.log was cut again, and two
finished files went into a shared segment.
"""

import json
import shutil
import socket

import pytest

from tests.support.sidecar import REPOSITORY, cli, read_ndjson
from tests.support.writers import append, assert_same

FIXTURE = REPOSITORY / "tests" / "fixtures" / "format-1"
WRITTEN = {"collapsed": 1201, "punched": 900, "finished-a": 10, "finished-b": 10}
DELIVERED = {"collapsed": 600, "punched": 900}


def numbered(name, start, stop):
    return [f"{name} line {number}" for number in range(start, stop)]


@pytest.fixture
def old(site):
    shutil.copytree(FIXTURE / "logs", site.logs, dirs_exist_ok=True)
    shutil.copytree(FIXTURE / "state", site.state)
    return site


def test_it_goes_on_from_the_cursors(old):
    append(old.logs / "punched.log", b"punched line 900\n")
    old.once()
    for name, count in (WRITTEN | {"punched": 901}).items():
        assert_same(old.received(name), numbered(name, DELIVERED.get(name, 0), count))
    first = next(record for record in old.records if record["file"] == "collapsed.log")
    assert first["offset"] == sum(len(line) + 1 for line in numbered("collapsed", 0, 600))
    assert list(old.state.glob(f"archive/collapsed.log.{first['stream']}.*"))
    old.assert_no_bad_news()


def test_its_segments_alone_rebuild_the_state(old):
    (old.state / "state.db").unlink()
    old.once()
    for name, count in WRITTEN.items():
        assert_same(old.received(name), numbered(name, 0, count))


@pytest.mark.parametrize("name", WRITTEN)
def test_logs_reads_it(old, name):
    shown = cli("logs", f"{name}.log", "--raw", dir=old.logs).stdout
    assert_same(shown.splitlines(), numbered(name, 0, WRITTEN[name]))


def test_a_batch_that_the_first_release_had_in_flight_is_sent_again_whole(site, receiver):
    """Never rebuild or edit this fixture either. cd332aa made all of it.

    It was killed while the second request of a batch hung. The batch ends in half a line that only
    silence had released, and more was written after it. `rest.ndjson` is what that release then
    went on to send, from a copy. It noted only how many records got through, and lines may be
    grouped otherwise now, so the first request is repeated too.
    """
    fixture = FIXTURE.with_name("format-1-in-flight")
    shutil.copytree(fixture / "logs", site.logs, dirs_exist_ok=True)
    shutil.copytree(fixture / "state", site.state)
    site.once(sink=receiver.url)
    assert receiver.messages[:30] == [f"line {number}" for number in range(30)]
    rest = [dict(record) for record in receiver.records[30:]]
    assert {record.pop("host") for record in rest} == {socket.gethostname()}  # a later field
    assert_same(rest, read_ndjson(fixture / "rest.ndjson"))
    assert receiver.messages[-4:] == ["line 59", "half a", " line", "the end"]
    site.assert_no_bad_news()
    status = json.loads(cli("status", site.logs, "--json", "--verify").stdout)
    [sink] = status["sinks"]
    assert (sink["delivered_records"], sink["lag_bytes"], sink["unaccounted_bytes"]) == (63, 0, 0)
