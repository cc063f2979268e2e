"""`send --refused`."""

import time

import pytest

from logsidecar.streams.refused import RefusedFiles, read_refused
from tests.deaths.support import SEGFAULT, Node
from tests.inspection.support import append, archive
from tests.sending.test_logs import send
from tests.support.sidecar import cli, messages, wait_for


def refusing(*words):
    return lambda request: 400 if any(word in request.body for word in words) else 200


def set_aside(logs):
    paths = RefusedFiles(logs / ".logsidecar", "default").paths()
    return [row["message"] for path in paths for row in read_refused(path)]


@pytest.fixture(params=["zstd", "gzip"])
def settings(request, logs, receiver):
    (logs / "a.log").write_text('one\n{"msg":"wrong","level":"warn","n":1}\ntwo\nworse\nthree\n')
    receiver.respond = refusing(b"wrong", b"worse")
    archive(logs, sink=receiver.url, labels="team=ml", compression=request.param)
    assert set_aside(logs) == ["wrong", "worse"]
    return {"dir": logs, "sink": receiver.url}


def test_what_is_accepted_is_forgotten(logs, receiver, settings):
    first = next(row for row in receiver.requests[0].records if row["message"] == "wrong")
    assert "refused 2 records" in send("--refused", status=3, **settings).stderr
    assert set_aside(logs) == ["wrong", "worse"]

    receiver.respond = refusing(b"worse")
    assert "accepted 1 record" in send("--refused", status=3, **settings).stderr
    assert receiver.records[3:] == [first]
    assert set_aside(logs) == ["worse"]

    receiver.respond = refusing()
    send("--refused", **settings)
    assert "nothing aside" in send("--refused", **settings).stderr
    assert receiver.messages[3:] == ["wrong", "worse"]
    assert not any((logs / ".logsidecar/refused").iterdir())


def test_an_outage_forgets_only_what_got_through(logs, receiver, settings):
    def respond(request):
        return 400 if len(request.records) > 1 else 503 if b"worse" in request.body else 200

    receiver.respond = respond
    send("--refused", drain_timeout="300ms", status=3, **settings)
    assert set_aside(logs) == ["worse"]


def test_newer_redaction_applies(receiver, settings):
    send("--refused", sink__redact_pattern="wrong|worse", **settings)
    assert receiver.messages[3:] == ["[REDACTED]"] * 2


def test_a_damaged_file_stays(logs, receiver, settings):
    [path] = RefusedFiles(logs / ".logsidecar", "default").paths()
    path.write_bytes(damaged := path.read_bytes()[:-20])
    assert "stays as it is" in send("--refused", status=1, **settings).stderr
    assert [each.read_bytes() for each in path.parent.iterdir()] == [damaged]


def test_what_a_sidecar_sets_aside_meanwhile_stays(logs, receiver, settings, sidecars):
    def respond(request):
        if b"wrong" in request.body:
            append(logs / "a.log", "four\nworst\nfive\n")
            wait_for(lambda: "worst" in set_aside(logs))
        return refusing(b"worst")(request)

    sidecars.start(**settings).ready()
    receiver.respond = respond
    send("--refused", **settings)
    assert set_aside(logs) == ["worst"]


def test_it_takes_no_selectors(logs):
    assert "--since" in send("--refused", "--since", "1h", dir=logs, status=2).stderr


def test_a_copy_that_goes_elsewhere_forgets_nothing(logs, settings, sink):
    assert "nothing is forgotten" in send("--refused", "--sink", sink.as_uri(), **settings).stderr
    assert messages(sink) == set_aside(logs) == ["wrong", "worse"]


def test_newer_redaction_applies_to_what_a_death_quotes(logs, receiver):
    node = Node(logs, start=int(time.time()))
    node.segfault(7, "Trainer", 0)
    node.worker(8, "Other", err=SEGFAULT.format(at=node.start))
    receiver.respond = refusing(b'["calling the kernel"]')
    archive(logs, sink=receiver.url, labels="team=ml")
    first = next(row for each in receiver.requests for row in each.records if row.get("last_lines"))
    receiver.respond = refusing()
    send("--refused", dir=logs, sink=receiver.url, sink__redact_pattern="kernel")
    assert receiver.records[-1] == first | {"last_lines": ["calling the [REDACTED]"]}


def test_a_look_at_the_records_of_a_former_sink_takes_none_out(logs, settings, sink):
    before = set_aside(logs)
    assert cli("run", logs, "--once", sink_b=sink.as_uri()).returncode == 0
    done = send(logs, "--refused", "--sink", "stdout")
    assert "wrong" in done.stdout and "nothing is forgotten" in done.stderr
    assert set_aside(logs) == before != []
