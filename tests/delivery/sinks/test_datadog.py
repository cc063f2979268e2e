import json
import time
from dataclasses import replace

import pytest

from logsidecar.delivery.sink import Outage
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.vendors import TOKEN, DatadogDouble


@pytest.fixture
def datadog(receiver):
    receiver.respond = DatadogDouble()
    return receiver.respond


def test_an_entry_is_the_record_and_nothing_of_the_users_takes_a_reserved_name(
    receiver, datadog, drive
):
    labels, now = {"pod": "p 1", "service": "train", "status": "blue"}, int(time.time())
    run = records("a", at=now, level="error", extras={0: {"fields": {"status": 200}}}, **labels)
    text = ",".join(map("=".join, labels.items()))
    drive(f"datadog+{receiver.url}", labels=text, token=TOKEN).send(run)
    own = {"ddsource": "logsidecar", "hostname": "p 1", "timestamp": now * 1000, "status": "error"}
    own["ddtags"] = "pod:p_1,service:train,status:blue"
    assert datadog.entries == [next(run.rows()) | own]


def test_too_many_fields_go_as_one(receiver, datadog, drive):
    fields = {"nested": {f"k{number}": number for number in range(300)}}
    drive(f"datadog+{receiver.url}", token=TOKEN).send(records("a", extras={0: {"fields": fields}}))
    assert [json.loads(entry["fields"]) for entry in datadog.entries] == [fields]


@pytest.mark.parametrize("waited_h", [2, 11, 30])
def test_a_batch_that_waited_out_an_outage_is_not_too_old(receiver, datadog, drive, waited_h):
    driver, made = drive(f"datadog+{receiver.url}", token=TOKEN), time.time() - 3600 * waited_h
    run = records("a", at=made - 16.9 * 3600)
    driver.send(replace(driver.batch(run), created_ns=int(made * 1e9)))
    assert [entry["original_time"] for entry in datadog.entries] == run.times


def test_a_wrong_key_or_server_is_an_outage_that_check_finds(receiver, datadog, drive):
    driver = drive(f"datadog+{receiver.url}", token="wrong-key")
    for said in ("403", "not an answer of Datadog's"):
        for attempt in (driver.check, lambda: driver.send(records("a"))):
            with pytest.raises(Outage, match=said):
                attempt()
        receiver.respond = lambda request: (200, {}, "<html>Cloud monitoring</html>")
