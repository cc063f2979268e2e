import pytest

from logsidecar.delivery.sink import Outage, Receipt
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.vendors import TOKEN, SplunkDouble


@pytest.mark.parametrize("path", ["", "/services/collector", "/services/collector/event/"])
def test_an_event_is_the_record_with_splunks_own_names(receiver, drive, path):
    receiver.respond = splunk = SplunkDouble()
    url = f"splunk+{receiver.url}{path}?index=main&sourcetype=ray"
    driver = drive(url, labels="pod=p-1", token=f"Splunk {TOKEN}")
    driver.check()
    run = records(["", "100%"], at=1_800_000_000.25, extras={1: {"fields": {"a": {"b": 1}}}})
    assert driver.send(run) == Receipt()
    own = {"source": "s1.log", "host": "p-1", "index": "main", "sourcetype": "ray"}
    assert splunk.events == [own | {"time": 1_800_000_000.25, "event": row} for row in run.rows()]


@pytest.mark.parametrize(
    ("query", "token", "said"),
    [("?index=absent", TOKEN, "Incorrect index"), ("", "wrong-token", "Invalid token")],
)
def test_a_wrong_setting_is_an_outage_that_check_finds(receiver, drive, query, token, said):
    receiver.respond = SplunkDouble()
    driver = drive(f"splunk+{receiver.url}{query}", token=token)
    for attempt in (driver.check, lambda: driver.send(records("a"))):
        with pytest.raises(Outage, match=said):
            attempt()


@pytest.mark.parametrize(
    ("status", "body"), [(200, "<html>Sign in</html>"), (200, '{"code":9}'), (503, '{"code":9}')]
)
def test_only_splunks_own_success_is_delivery(receiver, drive, status, body):
    receiver.respond = lambda request: (status, {}, body)
    with pytest.raises(Outage):
        drive(f"splunk+{receiver.url}").send(records("a"))


def test_a_warning_of_a_full_queue_is_a_success(receiver, drive):
    receiver.respond = lambda request: (200, {}, '{"code":24}')
    assert drive(f"splunk+{receiver.url}").send(records("a")) == Receipt()


def test_a_request_that_is_never_acknowledged_is_sent_again(receiver, drive):
    receiver.respond = splunk = SplunkDouble(acks=True)
    splunk.loses_acked = 1
    drive(f"splunk+{receiver.url}", token=TOKEN, timeout="1s").deliver(records("ab"))
    assert [each["event"]["message"] for each in splunk.events] == ["a", "b"]
