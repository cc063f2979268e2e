import json
import time

import pytest

from logsidecar.delivery.sink import Outage, Receipt
from tests.delivery.sinks.support import aws
from tests.delivery.sinks.support.direct import records
from tests.support.receiver import Receiver

DAY = 86400


@pytest.fixture
def group(receiver):
    receiver.respond = aws.LogGroup()
    return receiver.respond


@pytest.fixture
def driver(receiver, drive):
    def make(name="group", **options):
        return drive(f"cloudwatch://{name}", endpoint=receiver.url, region=aws.REGION, **options)

    return make


def messages(events):
    return [json.loads(each["message"])["message"] for each in events]


def test_an_event_is_the_record_in_the_pods_own_stream(group, driver):
    now = int(time.time())
    run = records(["later", "", "earlier"], at=[now, now, now - 5], pid=7)
    assert driver(group.name, labels="pod=p:1").send(run) == Receipt()
    events = sorted(group.events(), key=lambda each: int(each["eventId"]))
    later, blank, earlier = run.rows()
    assert [json.loads(each["message"]) for each in events] == [earlier, later, blank]
    assert [(each["logStreamName"], each["timestamp"] / 1000) for each in events[:1]] == [
        ("p_1", now - 5)
    ]


def test_a_day_that_is_stored_is_not_sent_again(receiver, group, driver):
    sink = driver(group.name)
    sink.check()
    receiver.requests.clear()
    busy = aws.error("ThrottlingException")
    receiver.respond = lambda request: busy if len(receiver.requests) == 2 else group(request)
    sink.deliver(records("abcd", at=[time.time() - 1.5 * DAY * n for n in range(4)]))
    assert sorted(messages(group.events())) == [*"abcd"]


@pytest.mark.parametrize("shift", [0, -1], ids=["as documented", "as moto counts"])
def test_what_a_short_retention_drops_is_filed_under_the_present(receiver, driver, shift):
    stored = []

    def respond(request):
        events = json.loads(request.body)["logEvents"]
        stored.extend(kept := [e for e in events if e["timestamp"] / 1000 > time.time() - DAY])
        info = {"expiredLogEventEndIndex": len(events) - len(kept) + shift}
        return 200, {}, json.dumps({} if kept == events else {"rejectedLogEventsInfo": info})

    receiver.respond = respond
    times = [time.time() - DAY * age for age in (1.2, 1.1, 0.9, 0.5)]
    assert driver().send(records("abcd", at=times)) == Receipt()
    assert messages(stored) == [*"cdab"]


def test_what_is_dropped_even_then_is_refused(receiver, driver):
    def respond(request):
        last = len(json.loads(request.body)["logEvents"]) - 1
        return 200, {}, json.dumps({"rejectedLogEventsInfo": {"tooNewLogEventStartIndex": last}})

    receiver.respond = respond
    assert list(driver().send(records("abc")).refused) == [2]


@pytest.mark.parametrize("kind", ["AccessDeniedException", "ExpiredTokenException"])
def test_a_denial_is_an_outage_that_check_finds(receiver, driver, kind):
    receiver.respond = lambda request: aws.error(f"com.amazon#{kind}")
    for attempt in (driver().check, lambda: driver().send(records("a"))):
        with pytest.raises(Outage, match=kind):
            attempt()


def test_the_pods_own_identity_signs(stack, group, driver, monkeypatch, tmp_path):
    group.keys = "pod-key", "pod-secret", "pod-session"
    issued = dict(zip(("AccessKeyId", "SecretAccessKey", "Token"), group.keys, strict=True))
    issued["Expiration"] = time.strftime("%FT%TZ", time.gmtime(time.time() + 3600))

    def agent(request):
        is_pod = request.headers["Authorization"] == "pod-token"
        return (200, {}, json.dumps(issued)) if is_pod else 403

    (token := tmp_path / "token").write_text("stale")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(token))
    monkeypatch.setenv(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI", stack.enter_context(Receiver(agent)).url
    )
    sink = driver(group.name)
    with pytest.raises(Outage, match="found no AWS credentials"):
        sink.check()
    token.write_text("pod-token")
    sink.send(records("a"))
    assert messages(group.events()) == ["a"]


def test_a_session_token_that_is_echoed_is_masked(receiver, driver, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-secret")
    receiver.respond = lambda r: aws.error("InvalidSignature", r.headers["X-Amz-Security-Token"])
    with pytest.raises(Outage, match=r'"message": "\*\*\*"'):
        driver().check()
