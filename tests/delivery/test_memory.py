"""No content and no refusal makes a batch outgrow the manifests' 128 MiB."""

import itertools
import json
import sys

import pytest

from logsidecar.units import MIB
from tests.delivery.test_outages import refused
from tests.faults.test_backlogs import SESSION, peak_mib, status
from tests.support.sidecar import NOT_FORKED, cli, wait_for
from tests.support.writers import append, assert_same, text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def long_markers_on_blank_lines(logs, character, count):
    (logs / SESSION).mkdir(parents=True)
    value = character.encode() * 1024
    content = b":actor_name:%b\n:task_name:%b\n" % (value, value) + b"\n" * count
    (logs / SESSION / f"worker-{'a' * 56}-01000000-1.out").write_bytes(content)


def wait_until_counted(logs, counter, count):
    wait_for(lambda: [each[counter] for each in status(logs)["sinks"]] == [count])


@pytest.mark.parametrize("character", ["\x01", "\x81"], ids=ascii)
@pytest.mark.parametrize("scheme", ["file", "http", "loki+http", "otlp+http"])
def test_long_markers_on_blank_lines(sidecars, logs, receiver, scheme, character):
    long_markers_on_blank_lines(logs, character, 8000)
    sink = "file:///dev/null" if scheme == "file" else receiver.url.replace("http", scheme)
    sidecar = sidecars.start(logs, env=NOT_FORKED, sink=sink, sink__format="json").ready()
    wait_until_counted(logs, "delivered_records", 8000)
    assert peak_mib(sidecar) < 90


def test_a_whole_batch_with_long_markers_is_set_aside(sidecars, logs, receiver):
    long_markers_on_blank_lines(logs, "\x01", 4000)
    answers = iter([(200, {}, '{"partialSuccess": {"rejectedLogRecords": 1}}')])
    receiver.respond = lambda request: next(answers, 200)
    sink = {"sink": f"otlp+{receiver.url}", "sink__format": "json"}
    sidecar = sidecars.start(logs, env=NOT_FORKED, **sink).ready()
    wait_until_counted(logs, "refused_records", 1)
    assert peak_mib(sidecar) < 90
    assert len(refused(logs)) == 4000


@pytest.mark.parametrize("failure", [503, 400], ids=["an outage", "a refusal"])
def test_a_batch_that_failed_once_is_let_go(sidecars, logs, receiver, failure):
    append(logs / "app.log", text("a", 0, 20_000) * 40)
    answers = itertools.cycle([failure, 200, 200])
    receiver.respond = lambda request: next(answers)
    sidecar = sidecars.start(logs, env=NOT_FORKED, sink=receiver.url).ready()
    wait_until_counted(logs, "delivered_records", 800_000)
    assert peak_mib(sidecar) < 75


def test_a_sink_that_refuses_everything_is_offered_a_bounded_batch(sidecars, logs, receiver):
    written = [f"{number:03} {'x' * 50_000}" for number in range(400)]
    append(logs / "app.log", "".join(f"{line}\n" for line in written).encode())
    receiver.respond = lambda request: 400 if request.body else 200
    for pauses in (22, 12):  # a restart does not renew the allowance
        # A drain has short pauses.
        sidecar = sidecars.start(logs, "--once", sink=receiver.url, drain_timeout="5m")
        wait_for(lambda n=pauses: sum(not each.body for each in list(receiver.requests)) >= n)
        sidecar.kill()
        bodies = (each.body for each in receiver.requests)
        furthest = max(json.loads(body.splitlines()[-1])["offset"] for body in bodies if body)
        assert 4 * MIB < furthest < 6 * MIB
        receiver.requests.clear()

    receiver.respond = lambda request: 400 if b'"000 ' in request.body else 200
    assert cli("run", logs, "--once", sink=receiver.url, sink__batch_bytes="256KiB").returncode == 0
    assert_same(receiver.messages, written[1:])
    assert [row["message"] for row in refused(logs)] == written[:1]
    assert max(len(each.records) for each in receiver.requests) == 5
