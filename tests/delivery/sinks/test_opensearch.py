import json

import pytest

from logsidecar.delivery.sink import Outage, Receipt
from tests.delivery.sinks.support import aws
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.servers import Index


@pytest.fixture
def index():
    return Index()


@pytest.fixture
def driver(index, drive):
    return drive(f"opensearch+{index.server}/{index.name}")


def messages(index, query=None):
    return [document["message"] for document in index.documents(query)]


def test_a_document_is_the_record_and_a_resend_adds_nothing(index, driver):
    run = records(["one\n{two", "one\n{two"], level="info", pid=7)
    driver.check()
    assert [driver.send(run), driver.send(run)] == [Receipt(), Receipt()]
    assert index.documents() == [{"@timestamp": row["time"], **row} for row in run.rows()]
    assert len(messages(index, {"range": {"@timestamp": {"gte": "now-1h"}}})) == 2


def test_another_record_at_a_reused_offset_is_kept(index, driver):
    driver.send(records(["before the power cut"]))
    driver.send(records(["after it"]))
    assert len(index.documents()) == 2


def test_users_fields_neither_conflict_nor_explode_and_can_be_searched(index, driver):
    fields = [{"user": 7}, {"user": {"id": "x"}}, {"": 1}, {f"k{n}": n for n in range(3000)}]
    run = records("abcd", extras={n: {"fields": each} for n, each in enumerate(fields)})
    assert driver.send(run) == Receipt()
    assert [json.loads(document["fields"]) for document in index.documents()] == fields
    assert len(index.call("GET", "_mapping")[index.name]["mappings"]["properties"]) < 10
    assert messages(index, {"query_string": {"query": 'fields:"user 7"'}}) == ["a"]


def test_a_first_message_that_looks_like_a_date_does_not_decide_the_mapping(index, driver):
    driver.send(records(["2026-01-02"]))
    assert driver.send(records(["text"], start=11)) == Receipt()
    assert messages(index) == ["2026-01-02", "text"]


def test_nor_does_it_in_an_index_that_is_made_again(index, driver):
    driver.send(records("a"))
    index.call("DELETE")
    driver.send(records(["2026-01-02"]))
    assert driver.send(records(["text"], start=11)) == Receipt()


def test_a_name_finds_only_its_own_records(index, driver):
    driver.send(records("a", pod="cpu-head-aaaaa"), records("b", start=2, pod="cpu-head-zzzzz"))
    for name in ("pod", "pod.keyword"):
        assert messages(index, {"match": {name: "cpu-head-zzzzz"}}) == ["b"]


def test_a_record_that_conflicts_with_the_mapping_arrives_bare(index, driver):
    host = {"properties": {"name": {"type": "keyword"}}}
    index.call("PUT", "", {"mappings": {"properties": {"host": host}}})
    assert driver.send(records(["fits"]), records(["a", "b"], start=5, host="h")) == Receipt()
    assert sorted(messages(index)) == ["a", "b", "fits"]
    (bare,) = index.documents({"match": {"message": "b"}})
    assert json.loads(bare["logsidecar"]).items() >= {"host": "h", "offset": 7}.items()


def _object(**properties):
    return {"properties": {name: kind or {"type": "keyword"} for name, kind in properties.items()}}


ECS = _object(file=_object(name=None), host=_object(name=None), group=_object(id=None))


def test_the_first_bare_record_is_warned_of_with_the_way_out(index, driver, caplog):
    index.call("PUT", "", {"mappings": ECS})
    driver.send(records("a"))
    driver.send(records("b", start=2))
    (warning,) = caplog.messages
    assert "[file]" in warning
    assert "LOGSIDECAR_SINK__FORMAT=ecs" in warning


def test_the_ecs_layout_keeps_every_field_under_ecs_mappings(index, drive, caplog):
    index.call("PUT", "", {"mappings": ECS})
    extras = {1: {"trace_id": "ab", "fields": {"user": 7}}}
    common = {"host": "h", "pid": 7, "job_id": "01", "group": "gpu", "pod": "p", "ray.io/x": "y"}
    run = records("ab", level="error", extras=extras, **common)
    assert drive(f"opensearch+{index.server}/{index.name}", format="ecs").send(run) == Receipt()
    (found,) = index.documents({"match": {"trace.id": "ab"}})
    labels = {"stream": "s1", "job_id": "01", "group": "gpu", "ray_io/x": "y"}
    assert found == {
        **{"@timestamp": run.times[1], "message": "b", "trace": {"id": "ab"}},
        "log": {"file": {"path": "/tmp/ray/s1.log"}, "level": "error", "offset": 2},
        **{
            "host": {"name": "h"},
            "process": {"pid": 7},
            "orchestrator": {"resource": {"name": "p"}},
        },
        "labels": labels | {"fields": '{"user":7}'},
    }
    query = {"query_string": {"query": 'labels.job_id:"01" AND log.level:error'}}
    assert (sorted(messages(index, query)), caplog.messages) == (["a", "b"], [])


@pytest.mark.parametrize(
    ("processor", "good"),
    [
        ({"json": {"field": "message", "target_field": "parsed"}}, '{"a": 1}'),
        ({"dissect": {"field": "message", "pattern": "%{a}=%{b}"}}, "a=b"),
    ],
    ids=["400", "500"],
)
def test_a_line_that_a_pipeline_dislikes_is_refused_alone(index, drive, processor, good):
    index.call("PUT", f"/_ingest/pipeline/{index.name}", {"processors": [processor]})
    driver = drive(f"opensearch+{index.server}/{index.name}?pipeline={index.name}")
    driver.check()
    assert list(driver.send(records([good, "the node closed", good])).refused) == [1]
    assert messages(index) == [good, good]


def test_a_missing_pipeline_is_an_outage_that_check_finds(index, drive):
    driver = drive(f"opensearch+{index.server}/{index.name}?pipeline=absent")
    for attempt in (driver.check, lambda: driver.send(records("ab"))):
        with pytest.raises(Outage, match="does not exist"):
            attempt()


def _bulk_answers(receiver, *answers):
    """Each is the items' outcomes."""
    answers = iter(answers)

    def respond(request):
        items = [{"create": each} for each in next(answers)] if request.method == "POST" else []
        errors = any(each["create"]["status"] >= 300 for each in items)
        return 200, {}, json.dumps({"errors": errors, "items": items})

    receiver.respond = respond
    return lambda: [each.records for each in receiver.requests if each.method == "POST"]


@pytest.mark.parametrize(
    ("kind", "is_refused"),
    [("string_index_out_of_bounds", True), ("lock_obtain_failed", False), ("node_closed", False)],
)
def test_a_500_for_one_item_is_the_records_unless_a_shard_is_sick(
    receiver, drive, kind, is_refused
):
    failed = {"status": 500, "error": {"type": f"{kind}_exception", "reason": ""}}
    _bulk_answers(receiver, [{"status": 201}, failed], [{"status": 201}])
    progress = drive(f"opensearch+{receiver.url}/logs").deliver(records("ab"))
    assert list(progress.refused) == [1] * is_refused


def test_a_record_in_the_failure_store_is_not_delivered(receiver, drive):
    stored, diverted = {"status": 201}, {"status": 201, "failure_store": "used"}
    posts = _bulk_answers(receiver, [stored, diverted, diverted], [stored, diverted])
    receipt = drive(f"elasticsearch+{receiver.url}/logs-a-b").send(records("abc"))
    assert "items.*.failure_store" in receiver.requests[-1].path
    assert [each["message"] for each in posts()[1][1::2]] == ["b", "c"]
    assert (list(receipt.refused), "failure store" in receipt.refused[2]) == ([2], True)


def test_where_ids_are_refused_it_sends_none_and_repeats_nothing_stored(receiver, drive):
    reason = "Document ID is not supported in create/index operation request"
    no_id = {"status": 400, "error": {"type": "illegal_argument_exception", "reason": reason}}
    posts = _bulk_answers(
        receiver, [no_id] * 2, [{"status": 201}, {"status": 429}], [{"status": 201}]
    )
    assert not drive(f"opensearch+{receiver.url}/logs").deliver(records("ab")).refused
    assert [post[::2] for post in posts()[1:]] == [[{"create": {}}] * 2, [{"create": {}}]]
    assert posts()[2][1]["message"] == "b"


@pytest.mark.parametrize(("service", "name"), [("es", "{}"), ("aoss", "%3C{}-%7Bnow%2Fy%7D%3E")])
def test_every_request_to_amazon_is_signed(index, receiver, drive, service, name):
    receiver.respond = lambda r: aws.pass_on(r, index.server) if aws.is_signed(r, service) else 403
    url = f"opensearch+{receiver.url}/{name.format(index.name)}"
    driver = drive(url, sigv4="true", region=aws.REGION, aws_service=service)
    driver.check()
    assert driver.send(records("ab")) == Receipt()
    assert {each.method for each in receiver.requests if each.accepted} == {"HEAD", "PUT", "POST"}
    index.name += "*"
    assert messages(index) == ["a", "b"]
    with pytest.raises(Outage, match="403"):
        drive(url).check()


def test_verdicts_are_item_by_item(index, driver):
    index.call("PUT", "", {"mappings": {"properties": {"message": {"type": "long"}}}})
    receipt = driver.send(records(["1", "x"]), records(["y", "2"], start=4))
    assert list(receipt.refused) == [1, 2]
    assert "mapper_parsing_exception" in receipt.refused[1]
    assert messages(index) == ["1", "2"]


def test_data_stream(index, driver):
    template = {"index_patterns": [index.name], "data_stream": {}}
    index.call("PUT", f"/_index_template/{index.name}", template)
    run = records("ab")
    assert [driver.send(run), driver.send(run)] == [Receipt(), Receipt()]
    assert messages(index) == ["a", "b"]
    assert index.call("GET", f"/_data_stream/{index.name}")["data_streams"]


@pytest.mark.parametrize(
    ("harm", "mend"),
    [
        (("POST", "_close"), ("POST", "_open")),
        (
            ("PUT", "_settings", {"blocks.write": True}),
            ("PUT", "_settings", {"blocks.write": False}),
        ),
    ],
)
def test_an_index_that_takes_nothing_is_an_outage(index, driver, harm, mend):
    driver.send(records("a"))
    index.call(*harm)
    run = records("b", start=2)
    for attempt in (driver.check, lambda: driver.send(run)):
        with pytest.raises(Outage, match=r"index_closed|cluster_block"):
            attempt()
    index.call(*mend)
    assert driver.send(run) == Receipt()
    assert messages(index) == ["a", "b"]


@pytest.mark.parametrize(
    "body",
    [
        '{"errors":true,"items":[{"create":{"status":201}},{"create":{"status":429}}]}',
        '{"errors":true,"items":[{"create":{"status":201}}]}',
        "<html>Please sign in</html>",
        "",
    ],
)
def test_status_200_alone_is_not_delivery(receiver, drive, body):
    receiver.respond = lambda request: (200, {}, body)
    with pytest.raises(Outage):
        drive(f"elasticsearch+{receiver.url}/logs").send(records("ab"))


def test_a_prefix_and_a_pipeline_in_the_url_are_kept(receiver, drive):
    receiver.respond = lambda request: (200, {}, '{"errors":false}')
    driver = drive(f"elasticsearch+{receiver.url}/es/logs?pipeline=p")
    driver.send(records("a"))
    assert receiver.requests[-1].path.startswith("/es/logs/_bulk?pipeline=p&")
