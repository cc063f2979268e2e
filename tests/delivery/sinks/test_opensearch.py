import json

import pytest

from logsidecar.delivery.sink import Outage, Receipt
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
    assert messages(index, {"match_phrase": {"fields": "user 7"}}) == ["a"]


def test_a_first_message_that_looks_like_a_date_does_not_decide_the_mapping(index, driver):
    driver.send(records(["2026-01-02"]))
    assert driver.send(records(["text"], start=11)) == Receipt()
    assert messages(index) == ["2026-01-02", "text"]


def test_a_record_that_conflicts_with_the_mapping_arrives_bare(index, driver):
    host = {"properties": {"name": {"type": "keyword"}}}
    index.call("PUT", "", {"mappings": {"properties": {"host": host}}})
    assert driver.send(records(["fits"]), records(["a", "b"], start=5, host="h")) == Receipt()
    assert sorted(messages(index)) == ["a", "b", "fits"]
    (bare,) = index.documents({"match": {"message": "b"}})
    assert json.loads(bare["logsidecar"]).items() >= {"host": "h", "offset": 7}.items()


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
    with pytest.raises(Outage, match=r"index_closed|cluster_block"):
        driver.send(run := records("b", start=2))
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
