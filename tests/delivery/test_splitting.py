"""Delivery keeps each request within the size that the sink declares."""

import random

from logsidecar.delivery.sinks.http import WebhookSink
from tests.delivery.sinks.support.direct import Driver, records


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
