"""Against the strict double, or against a real Loki if TEST_LOKI names its executable."""

import json
import time
from dataclasses import replace

import pytest

from logsidecar.delivery.sink import Outage, Receipt, Rejected
from tests.delivery.sinks.support import servers
from tests.delivery.sinks.support.direct import MIXED_EXTRAS, records, rfc3339
from tests.delivery.sinks.support.loki import loki as loki_server
from tests.delivery.sinks.support.loki_double import LokiDouble
from tests.support.sidecar import cli

DAY = 86400


@pytest.fixture
def loki_with(stack, tmp_path):
    def start(**limits):
        server = stack.enter_context(loki_server(tmp_path, **limits))
        return f"loki+{server.url}", server.entries

    return start


@pytest.fixture
def loki(loki_with):
    return loki_with()


@pytest.fixture
def double(receiver):
    receiver.respond = LokiDouble()
    return receiver.respond


def test_labels_are_few_and_the_rest_is_metadata(loki, drive):
    url, entries = loki
    now = time.time()
    extras = {0: {"task_name": "train", "fields": {"step": 3, "pod": "mine", "a.b": [True]}}}
    common = {"pod": "p-1", "ray.io/group": "gpu", "worker_id": "w", "pid": 7}
    run = records(["hello"], start=40, at=now, level="error", extras=extras, **common)
    driver = drive(url, labels="pod=p-1,ray.io/group=gpu")
    driver.check()
    assert driver.send(run) == Receipt()

    (entry,) = entries()
    assert (entry.line, rfc3339(entry.stamp // 10**6 / 1000)) == ("hello", rfc3339(now))
    assert entry.labels == {
        "service_name": "logsidecar",
        "pod": "p-1",
        "ray_io_group": "gpu",
        "hour": rfc3339(now)[:13],
    }
    assert entry.metadata == {
        **{"file": "s1.log", "stream": "s1", "offset": "40", "level": "error"},
        **{"worker_id": "w", "pid": "7", "task_name": "train"},
        **{"step": "3", "fields_pod": "mine", "a_b": "[true]"},
    }


def test_each_record_keeps_its_own_fields(loki, drive):
    url, entries = loki
    drive(url).send(records("abcd", extras=MIXED_EXTRAS, job_id="01", task_name="t"))
    names = "task_name", "job_id", "n", "flag", "s", "fields_job_id"
    assert [[entry.metadata.get(name) for name in names] for entry in entries()] == [
        ["u", "01", "1", "1", "x", None],
        ["t", "01", None, None, None, "02"],
        ["v", "01", "2", "true", "y", None],
        ["t", "01", None, None, None, None],
    ]


def test_equal_lines_in_one_millisecond_survive_and_a_resend_adds_nothing(loki, drive):
    url, entries = loki
    now = time.time()
    runs = [records(["done"] * 300, stream=f"worker{n}", at=now) for n in range(30)]
    driver = drive(url)
    batch = driver.batch(*runs)
    driver.send(batch)
    assert len(entries()) == 9000
    drive(url).send(batch)  # as after a crash
    assert len(entries()) == 9000


def test_a_time_that_lasts_for_megabytes_keeps_every_line_in_order(loki, drive):
    url, entries = loki
    driver, now, line = drive(url), time.time(), "x" * 999
    for start in range(0, 3_000_000, 200_000):
        batch = driver.batch(records([line] * 200, start=start, at=now))
        driver.send(batch)
        driver = drive(url)  # a crash, and so a resend
        driver.send(replace(batch, position=json.loads(json.dumps(batch.position))))
    assert [int(entry.metadata["offset"]) for entry in entries()] == [*range(0, 3_000_000, 1000)]


def test_a_backlog_of_hours_sent_file_by_file_is_not_too_far_behind(loki, drive):
    url, entries = loki
    driver, begin = drive(url), time.time() - 150 * 60
    times = [begin + 60 * minute for minute in range(150) for _ in range(3)]
    for number in range(20):
        assert driver.send(records(["tick"] * 450, stream=f"f{number}", at=times)) == Receipt()
    assert len(entries()) == 9000


def test_the_double_refuses_that_backlog_under_one_set_of_labels(receiver, double):
    def push(age_s):
        values = [[str(time.time_ns() - age_s * 10**9), "tick"]]
        body = {"streams": [{"stream": {"a": "b"}, "values": values}]}
        return servers.call("POST", f"{receiver.url}/loki/api/v1/push", body)[0]

    assert [push(0), push(3500), push(3700)] == [204, 204, 400]


@pytest.mark.parametrize("age_s", [30 * DAY, -3600, 1.7e9])
def test_a_time_that_loki_would_refuse_is_filed_under_the_present(loki, drive, age_s):
    url, entries = loki
    then = time.time() - age_s
    assert drive(url).send(records(["a", "a"], at=then)) == Receipt()
    assert [entry.metadata["original_time"] for entry in entries()] == [rfc3339(then)] * 2


def test_a_batch_that_waited_out_a_long_outage_is_not_too_old(loki, drive):
    url, entries = loki
    driver, then = drive(url), time.time() - 8 * DAY
    batch = replace(driver.batch(records("a", at=then)), created_ns=int(then * 1e9))
    assert [driver.send(batch), driver.send(batch)] == [Receipt(), Receipt()]
    assert [entry.line for entry in entries()] == ["a"]


def test_equal_lines_survive_even_where_two_streams_would_share_a_stamp(loki, drive):
    url, entries = loki
    now = time.time()
    runs = [records(["done"], stream=f"{n**3:x}-{n}", at=now) for n in range(5000)]
    drive(url).send(*runs)
    assert len(entries()) == 5000


def test_refused_entries_are_counted_and_the_rest_is_kept(loki, drive):
    url, entries = loki
    now = time.time()
    run = records(["old", "older", "new"], at=[now - 30 * DAY, now - 30 * DAY, now])
    receipt = drive(url, restamp_after=0).send(run)
    assert receipt.unnamed_refusals == 2
    assert "too old" in receipt.unnamed_reason
    assert [entry.line for entry in entries()] == ["new"]


def test_a_line_over_the_limit_arrives_in_parts(loki, drive):
    url, entries = loki
    line = "a" + "€" * 200_000
    assert drive(url).send(records(["before", line, "after"])) == Receipt()
    first, *parts, last = entries()
    assert (first.line, "".join(part.line for part in parts), last.line) == (
        "before",
        line,
        "after",
    )
    assert [part.metadata["line_part"] for part in parts] == ["1", "2", "3"]


@pytest.mark.parametrize("fields", [{f"k{n}": n for n in range(200)}, {"big": "x" * 70_000}])
def test_fields_that_are_too_much_for_metadata_go_into_the_line(loki, drive, fields):
    url, entries = loki
    assert drive(url).send(records(["hi"], extras={0: {"fields": fields}})) == Receipt()
    assert [json.loads(entry.line) for entry in entries()] == [{"message": "hi", "fields": fields}]


def test_labels_beyond_the_limit_become_metadata(loki, drive):
    url, entries = loki
    labels = {"hour": "mine", "__x": "1", "9": "2", "long": "v" * 3000}
    labels |= {f"l{n}": f"v{n}" for n in range(20)}
    text = ",".join(map("=".join, labels.items()))
    assert drive(url, labels=text).send(records(["hi"], **labels)) == Receipt()
    (entry,) = entries()
    assert {*labels.values()} <= {*entry.labels.values(), *entry.metadata.values()}


def test_loki_answers_only_for_the_last_item_of_a_push(loki_with):
    url, entries = loki_with(max_global_streams_per_user=1)

    def push(*names):
        values = [[str(time.time_ns()), "tick"]]
        body = {"streams": [{"stream": {"service_name": n}, "values": values} for n in names]}
        return servers.call("POST", f"{url.removeprefix('loki+')}/loki/api/v1/push", body)[0]

    assert [push("a"), push("b"), push("b", "a")] == [204, 429, 204]
    assert [entry.labels["service_name"] for entry in entries()] == ["a", "a"]


def test_at_the_stream_limit_only_what_is_stored_counts_as_delivered(loki_with, drive):
    url, entries = loki_with(max_global_streams_per_user=1)
    driver, now = drive(url), time.time()
    driver.send(records(["first"], at=now))
    with pytest.raises(Outage, match="stream limit"):
        driver.send(
            records(["earlier"] * 100, stream="s2", at=now - 7200), records("x", start=6, at=now)
        )
    assert "earlier" not in [entry.line for entry in entries()]


def test_an_hour_that_is_stored_is_not_sent_again(receiver, drive):
    answers = iter([204, 503])
    receiver.respond = lambda request: next(answers, 204)
    times = [time.time() - 3600 * (number % 3) for number in range(9)]
    drive(f"loki+{receiver.url}").deliver(records("abcdefghi", at=times))
    pushes = [json.loads(each.body)["streams"] for each in receiver.requests if each.accepted]
    assert {len(items) for items in pushes} == {1}
    assert sorted(line for (item,) in pushes for _, line, _ in item["values"]) == [*"abcdefghi"]


@pytest.mark.parametrize(
    "limits",
    [
        {"per_stream_rate_limit": 200_000, "per_stream_rate_limit_burst": 500_000},
        {"ingestion_burst_size_mb": 0.2},
    ],
    ids=["rate of a stream", "small burst"],
)
def test_under_low_limits_every_line_is_stored(loki_with, logs, limits):
    url, entries = loki_with(**limits)
    for name in range(8):
        (logs / f"{name}.log").write_text("".join(f"{name} {n:0200}\n" for n in range(500)))
    assert cli("run", logs, "--once", sink=url, drain_timeout="3m").returncode == 0
    assert len({entry.line for entry in entries()}) == 4000


def test_a_record_above_the_burst_is_set_aside(loki_with, drive, short_pauses):
    url, entries = loki_with(ingestion_burst_size_mb=0.03)
    after = [*map(str, range(50))]
    progress = drive(url).deliver(records(["x" * 60_000, *after]))
    assert list(progress.refused) == [0]
    assert [entry.line for entry in entries()] == after


def test_a_large_batch_of_wide_characters_keeps_within_the_inner_limit(loki, drive):
    url, entries = loki
    drive(url, batch_bytes="8MiB").deliver(records([f"{n}{'語' * 300}" for n in range(5500)]))
    assert len({entry.line for entry in entries()}) == 5500


def test_with_short_chunks_what_is_too_far_behind_is_counted(loki_with, drive):
    url, entries = loki_with(max_chunk_age_s=1800)
    hour = time.time() // 3600 * 3600 - 3600
    late, early = records("a", at=hour + 3000), records("bc", stream="s2", at=hour + 60)
    assert drive(url).send(late, early, records("d", start=2, at=hour + 3001)).unnamed_refusals == 2
    assert [entry.line for entry in entries()] == ["a", "d"]


def test_a_low_limit_on_lines_is_read_from_the_first_answer(loki_with, drive):
    url, entries = loki_with(max_line_size=10_000)
    assert drive(url).request(records(["a", "x" * 20_000, "b"])).unnamed_refusals == 1
    assert [entry.line for entry in entries()] == ["a", "b"]


def test_without_structured_metadata_check_fails_and_names_what_works(loki_with, logs):
    url, entries = loki_with(allow_structured_metadata=False)
    (logs / "app.log").write_text("same\nsame\n")
    result = cli("check", dir=logs, sink=url)
    assert (result.returncode, "OMIT=*" in result.stdout) == (1, True)
    assert cli("check", dir=logs, sink=url, sink__omit="*").returncode == 0
    assert cli("run", logs, "--once", sink=url, sink__omit="*").returncode == 0
    assert [(entry.line, entry.metadata) for entry in entries()] == [("same", {})] * 2


def test_tenant(receiver, double, drive):
    drive(f"loki+{receiver.url}/loki/api/v1/push", tenant="team-a").send(records(["hi"]))
    assert (len(double.entries("team-a")), double.entries()) == (1, [])


@pytest.mark.parametrize(
    ("status", "body", "raised"),
    [
        (260, "ingestion blocked for user fake", Outage),
        (400, "stream '{}' includes structured metadata, but this feature is disallowed.", Outage),
        (400, "entry for stream '{}' has 13 label names; limit 10", Outage),
        (400, "missing required labels team for user fake", Outage),
        (400, "bad request", Rejected),
    ],
)
def test_answers_after_which_loki_has_nothing(receiver, drive, status, body, raised):
    receiver.respond = lambda request: (status, {}, body)
    with pytest.raises(raised, match=str(status)):
        drive(f"loki+{receiver.url}").send(records(["hi"]))
