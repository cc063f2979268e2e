"""Failures that look like an outage, and may be the request's own fault."""

import random

import pytest

from tests.delivery.sinks.support.direct import records
from tests.support.receiver import RESET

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
def test_a_record_that_the_server_always_fails_on_is_set_aside(receiver, drive, answer):
    receiver.respond = lambda request: answer if b"poison" in request.body else 200
    assert list(
        drive(receiver.url).deliver(records([*TEXTS[:9], "poison", *TEXTS[9:]])).refused
    ) == [9]
    assert receiver.messages == TEXTS


@pytest.mark.parametrize("answer", [429, 500, RESET])
@pytest.mark.parametrize("failures", [7, 20, 45])
def test_a_long_outage_costs_no_record(receiver, drive, answer, failures):
    receiver.respond = lambda request: answer if len(receiver.requests) <= failures else 200
    assert not drive(receiver.url).deliver(records(TEXTS)).refused
    assert receiver.messages == TEXTS


def test_nor_does_a_server_that_fails_every_third_time_or_so(receiver, drive):
    chance = random.Random(0).random
    receiver.respond = lambda request: 500 if request.body and chance() < 0.3 else 200
    driver = drive(receiver.url)
    assert not any(driver.deliver(records([text])).refused for text in TEXTS[:150])
    assert receiver.messages == TEXTS[:150]
