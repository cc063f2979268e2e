"""Delivery keeps each request within the size that the sink declares."""

import random

import pytest

from logsidecar.delivery.sink import Receipt, Rejected
from logsidecar.delivery.sinks.http import WebhookSink
from tests.delivery.sinks.support.direct import Driver, records
from tests.support.receiver import HANG


def test_no_request_is_over_the_limit_whatever_the_records_sizes(receiver, monkeypatch):
    monkeypatch.setattr(WebhookSink, "limits", WebhookSink.limits._replace(request_bytes=20_000))
    sizes = random.Random(0).choices([1, 10, 3000], [50, 50, 1], k=3000)
    texts = ['"' * size for size in [*sizes, 30_000, *sizes]]
    driver = Driver(receiver.url)
    progress = driver.deliver(records(texts))
    driver.close()
    assert (receiver.messages, progress.through) == (texts, len(texts))
    too_large = [len(each.records) for each in receiver.requests if len(each.body) > 20_000]
    assert too_large == [1]
    assert len(receiver.requests) < 2 * sum(len(each.body) for each in receiver.requests) / 20_000


@pytest.mark.parametrize("place", [0, 1])
def test_a_record_over_a_learned_size_is_refused_at_either_end_of_a_batch(receiver, place):
    receiver.respond = lambda request: 413 if len(request.body) > 20_000 else 200
    texts = ["small"]
    texts.insert(place, "x" * 60_000)
    driver = Driver(receiver.url, compress="none")
    for _ in range(2):
        assert list(driver.send(records(texts)).refused) == [place]
    driver.close()
    assert receiver.messages == ["small"] * 2


@pytest.mark.parametrize("texts", [["ok"] + ["old"] * 900, ["old"] * 900 + ["ok"], ["old"] * 900])
def test_whole_requests_are_refused_for_good_only_if_another_is_taken(receiver, monkeypatch, texts):
    async def send(self, request):
        found = [text for run in request.batch.records for text in run.messages]
        return Receipt(unnamed_refusals=found.count("old"), unnamed_reason="too old")

    monkeypatch.setattr(WebhookSink, "limits", WebhookSink.limits._replace(request_bytes=20_000))
    monkeypatch.setattr(WebhookSink, "send", send)
    driver = Driver(receiver.url)
    if "ok" in texts:
        assert driver.send(records(texts)).unnamed_refusals == 900
    else:
        with pytest.raises(Rejected, match="too old"):
            driver.send(records(texts))
    driver.close()


@pytest.mark.parametrize("answer", [HANG, 408, 504])
def test_timeouts_shrink_requests_to_one_record_and_success_grows_them(receiver, answer):
    def respond(request):
        is_slow = not receiver.records and len(request.records) > 1
        return answer if is_slow else 200

    receiver.respond = respond
    driver = Driver(receiver.url, timeout="1s")
    driver.deliver(records("abcd"))
    assert receiver.messages[:4] == [*"abcd"]
    assert len(receiver.requests[0].records) == 4
    driver.deliver(records(texts := [str(number) for number in range(2000)]))
    driver.close()
    assert receiver.messages[4:] == texts
    assert max(len(each.records) for each in receiver.requests) > 50


@pytest.mark.parametrize("text_is_in", ["messages", "fields"])
def test_a_batch_over_batch_bytes_goes_in_requests_within_it(receiver, text_is_in):
    run = records(["x" * 999] * 100)
    if text_is_in == "fields":
        run.messages = [""] * 100
        run.extras = {index: {"fields": {"a": "x" * 970}} for index in range(100)}
    driver = Driver(receiver.url, batch_bytes=10_000)
    driver.deliver(run)
    driver.close()
    assert [len(each.records) for each in receiver.requests] == [10] * 10


def test_a_usual_full_batch_is_one_request(receiver):
    name = f"session_2026-01-01_00-00-00_000000_1/logs/worker-{'a' * 56}-01000000-12345.out"
    common = {"file": name, "worker_id": "a" * 56, "actor_name": "Trainer", "pod": "p" * 60}
    driver = Driver(receiver.url)
    driver.deliver(records(["x" * 127] * 12_288, **common))
    driver.close()
    assert len(receiver.requests) == 1
