"""`send` from a bucket, after the pod is gone, and to one."""

import http.client
import shutil
import time
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.deaths.support import Node, told
from tests.delivery.sinks.support.loki import loki
from tests.inspection.support import append, numbered, output, raw, ray_logs, worker
from tests.sending.test_logs import by_id, send
from tests.support.hosts import run_as_host
from tests.support.receiver import Receiver
from tests.support.sidecar import messages, read_ndjson

ZONE = "America/Los_Angeles"


def write_two_hours(directory):
    now = datetime.now(ZoneInfo(ZONE))
    times = (now - timedelta(minutes=minutes, seconds=30) for minutes in range(119, -1, -1))
    lines = (f"{time:%Y-%m-%d %H:%M:%S},000\tINFO a.py:1 -- step\n" for time in times)
    (ray_logs(directory) / worker(7)).write_text(":actor_name:A\n" + "".join(lines))


def stored(server):
    return sorted(
        (e.stamp, e.line, sorted(e.metadata.items()), *e.labels.items()) for e in server.entries()
    )


@pytest.mark.parametrize("labels", ["", "cluster=c,pod={},team=ml"])
def test_the_last_hour_reaches_loki_as_the_sidecars_would_have_sent_it(bucket, tmp_path, labels):
    for name in ("live", "late"):
        (tmp_path / name).mkdir()
    with loki(tmp_path / "live") as live, loki(tmp_path / "late") as late:
        for pod in ("head", "gpu-1"):
            write_two_hours(tmp_path / pod)
            sinks = {"sink": bucket.url, "sink_loki": f"loki+{live.url}", "sink_loki__start": "1h"}
            env, own = bucket.env | {"TZ": ZONE}, labels.format(pod)
            run_as_host(pod, "run", tmp_path / pod, "--once", env=env, labels=own, **sinks)
            shutil.rmtree(tmp_path / pod)
        arguments = "--from", bucket.url, "--since", "1h", "--sink", f"loki+{late.url}"
        output("send", *arguments, env=bucket.env | {"TZ": "UTC"}, labels="pod=laptop")
        assert len(stored(late)) == 120
        assert stored(late) == stored(live)


def test_records_are_grouped_as_the_sidecar_did_and_name_its_host(bucket, logs, sink, tmp_path):
    (logs / "a.log").write_text("> one\nmore\n> two\n")
    sinks = {"sink": bucket.url, "sink_file": sink.as_uri(), "sink__endpoint": bucket.endpoint}
    run_as_host("node-a", "run", logs, "--once", env=bucket.env, multiline="^>", **sinks)
    again = tmp_path / "again"
    arguments = "--from", bucket.url, "--sink-again", again.as_uri(), "--labels", "run=2"
    output("send", *arguments, env={k: v for k, v in bucket.env.items() if "URL" not in k}, **sinks)
    assert read_ndjson(again) == [row | {"run": "2"} for row in read_ndjson(sink)]
    assert [row["host"] for row in read_ndjson(again)] == ["node-a"] * 2


def test_it_replaces_no_object_of_the_sidecars(bucket, logs):
    (logs / "a.log").write_bytes(numbered(0, 1000))
    output("run", logs, "--once", sink=bucket.url, env=bucket.env)
    before = bucket.objects()
    append(logs / "a.log", numbered(1000, 2000))
    output("send", logs, "--grep", "line 0000000", "--sink", bucket.url, env=bucket.env)
    assert before.items() < bucket.objects().items()
    output("send", logs, "--sink", bucket.url, env=bucket.env)
    assert raw(bucket.url, env=bucket.env) == numbered(0, 2000)


def test_a_directory_that_no_sidecar_has_seen_goes_to_a_bucket(bucket, logs):
    (logs / "a.log").write_text("password=abc123\nmore\n")
    output("send", logs, "--sink", bucket.url, "--sink--redact", "true", env=bucket.env)
    assert raw(bucket.url, env=bucket.env) == b"password=[REDACTED]\nmore\n"


def test_one_pods_deaths(bucket, tmp_path, sink):
    for pod in ("head", "gpu-1"):
        Node(tmp_path / pod, start=int(time.time())).segfault(7, "Trainer", 0)
        sinks = {"sink": bucket.url, "sink_file": (tmp_path / f"{pod}.ndjson").as_uri()}
        run_as_host(pod, "run", tmp_path / pod, "--once", env=bucket.env, **sinks)
    send("--from", bucket.url, "--pod", "gpu", "--sink", sink.as_uri(), env=bucket.env)
    assert by_id(read_ndjson(sink)) == by_id(read_ndjson(tmp_path / "gpu-1.ndjson"))
    assert [each["host"] for each in told(sink)] == ["gpu-1"]


def passed_on(request, server):
    with closing(http.client.HTTPConnection(server.removeprefix("http://"))) as connection:
        connection.request(request.method, request.path, headers=dict(request.headers))
        answer = connection.getresponse()
        kept = ("Content-Range", "ETag", "Last-Modified")
        return answer.status, {k: v for k in kept if (v := answer.getheader(k))}, answer.read()


@pytest.mark.parametrize(("patience", "status", "sent"), [("30s", 0, ["one"]), ("1ms", 1, [])])
def test_a_read_that_fails_is_tried_for_a_while(bucket, logs, sink, patience, status, sent):
    def respond(request):
        tries[kind := (request.path, request.headers["Range"])] += 1
        return 503 if tries[kind] <= 5 else passed_on(request, bucket.server)

    tries = Counter()
    (logs / "a.log").write_text("one\n")
    output("run", logs, "--once", sink=bucket.url, env=bucket.env)
    with Receiver(respond) as flaky:
        env = bucket.env | {"AWS_ENDPOINT_URL": flaky.url}
        done = send(bucket.url, sink=sink.as_uri(), drain_timeout=patience, env=env, status=status)
    assert "it is tried again" in done.stderr
    assert messages(sink) == sent


@pytest.mark.parametrize("answer", [401, 403, 404])
def test_a_bucket_that_is_denied_or_missing_is_not_waited_for(bucket, sink, answer):
    with Receiver(lambda request: answer) as server:
        env = bucket.env | {"AWS_ENDPOINT_URL": server.url}
        done = send(bucket.url, sink=sink.as_uri(), drain_timeout="2s", env=env, status=1)
    assert str(answer) in done.stderr and "tried again" not in done.stderr
