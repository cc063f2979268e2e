"""Failures that look like an outage, and may be the request's own fault."""

import random

import pytest

from tests.delivery.sinks.support.direct import records
from tests.support.receiver import RESET
from tests.support.writers import append

pytestmark = pytest.mark.usefixtures("short_pauses")
TEXTS = [f"line {number:0100}" for number in range(400)]


@pytest.mark.parametrize(
    "answer", [429, 500, RESET, (503, {}, "message larger than max (9 vs. 8)")]
)
def test_a_size_that_always_fails_is_given_up(receiver, drive, answer):
    receiver.respond = lambda request: answer if len(request.body) > 20_000 else 200
    assert not drive(receiver.url).deliver(records(TEXTS)).refused
    assert receiver.messages == TEXTS


@pytest.mark.parametrize("answer", [500, RESET])
@pytest.mark.parametrize("bad", [[0], [9, 10, 11, 12, 13], [20, 22, 24, 26, 28, 30]], ids=str)
def test_records_that_the_server_always_fails_on_are_set_aside(receiver, drive, answer, bad):
    receiver.respond = lambda request: answer if b"poison" in request.body else 200
    texts = ["poison" if index in bad else text for index, text in enumerate(TEXTS)]
    assert sorted(drive(receiver.url).deliver(records(texts)).refused) == bad
    assert receiver.messages == [text for text in texts if text != "poison"]


def test_so_are_those_at_the_end_of_a_batch_that_can_grow_no_more(receiver, drive):
    receiver.respond = lambda request: 500 if b"poison" in request.body else 200
    assert sorted(drive(receiver.url).deliver(records(["a", "poison", "b"])).refused) == [1]
    assert receiver.messages == ["a", *"b" * 8]


def test_such_a_record_at_the_end_waits_for_neighbours(sidecars, logs, receiver):
    receiver.respond = lambda request: 500 if b"poison" in request.body else 200
    append(logs / "app.log", b"poison\n")
    sidecar = sidecars.start(logs, sink=receiver.url).wait_until_said("is failing")
    append(logs / "app.log", "".join(f"{text}\n" for text in TEXTS).encode())
    assert sidecar.stop() == 0
    assert (receiver.messages, "set aside" in sidecar.stderr) == (TEXTS, True)


@pytest.mark.parametrize("answer", [429, 500, RESET])
def test_a_long_outage_costs_neither_a_record_nor_the_order(receiver, drive, answer):
    receiver.respond = lambda request: answer if len(receiver.requests) <= 45 else 200
    assert not drive(receiver.url).deliver(records(TEXTS)).refused
    assert receiver.messages == TEXTS


@pytest.mark.parametrize("share", [0, 0.02, 0.1, 0.5])
def test_a_server_in_trouble_that_still_answers_costs_no_record(receiver, drive, share):
    """Its database is down, say, so an empty request succeeds and a few others do."""
    chance = random.Random(0).random

    def respond(request):
        return 500 if request.body and len(receiver.requests) < 250 and chance() >= share else 200

    receiver.respond, driver = respond, drive(receiver.url)
    assert not driver.deliver(records(TEXTS)).refused
    assert sorted(receiver.messages) == TEXTS
    if not share:
        assert sum(not each.accepted for each in receiver.requests) < 3 * driver.totals.failures
