"""Lines go at once after a silence, and about once a second while they keep coming."""

import os
import pty
import time

import pytest

from logsidecar.command import Command
from logsidecar.delivery.pacing import Pace
from logsidecar.delivery.sinks import create_sink
from logsidecar.delivery.sinks.stdout import DescriptorSink
from logsidecar.records import ndjson
from logsidecar.settings import load_settings
from logsidecar.sidecar.screen import Screen
from logsidecar.sidecar.sinks import OpenedSink
from logsidecar.streams import Stream
from tests.support.sidecar import wait_for
from tests.support.writers import append, assert_same, lines, text


def batches(arrivals, *, is_full=False):
    """When each batch goes, with the times at which its lines were seen."""
    pace, waiting, sent = Pace(), list(arrivals), []
    while waiting:
        now = max(waiting[0], pace.next_batch_at([Stream("", "", "", grew_at=waiting[0])]))
        seen, waiting = [at for at in waiting if at <= now], [at for at in waiting if at > now]
        pace.note(now, [Stream("", "", "", grew_at=at) for at in seen], is_full=is_full)
        sent.append((now, seen))
    return sent


def steady(start, seconds):
    return [start + step / 100 for step in range(100 * seconds)]


def test_steady_traffic_makes_about_a_batch_a_second_and_no_line_waits_longer():
    sent = [(now, seen) for now, seen in batches(steady(5, 31)) if now > 6]
    assert 30 <= len(sent) <= 37
    assert max(now - seen[0] for now, seen in sent) < 1


def test_a_burst_after_a_second_of_silence_does_not_wait_however_late_the_last_batch_went():
    for length in range(200, 300, 7):
        before = steady(5, 3)[:length]
        burst = steady(before[-1] + 1, 1)
        assert batches(before + burst)[-100:] == [(at, [at]) for at in burst]


def test_a_backlog_does_not_wait():
    assert all(seen == [now] for now, seen in batches(steady(5, 3), is_full=True))


def test_nor_does_work_that_is_left_over():
    pace, stream = Pace(), Stream("", "", "", grew_at=5)
    pace.note(5, [stream], is_full=False)
    assert pace.next_batch_at([stream]) <= 5


@pytest.mark.parametrize(("wait", "is_paced"), [("", True), ("0", False)])
def test_a_writer_that_never_pauses_gets_few_requests_unless_batch_wait_is_0(
    sidecars, logs, receiver, wait, is_paced
):
    sidecars.start(logs, sink=receiver.url, sink__batch_wait=wait).ready()
    count, deadline = 0, time.monotonic() + 30

    def has_shown_itself():
        sizes = [len(request.records) for request in receiver.requests[-3:]]
        is_steady = count > 150 and len(sizes) == 3
        return is_steady and (min(sizes) > 25 if is_paced else max(sizes) < 25)

    while not has_shown_itself():
        assert time.monotonic() < deadline
        append(logs / "a.log", text("a", count, count := count + 1))
        time.sleep(0.02)
    wait_for(lambda: len(receiver.messages) >= count)
    assert_same(receiver.messages, lines("a", 0, count))


@pytest.mark.parametrize(("ends", "wait_s"), [(pty.openpty, 0), (os.pipe, None)])
def test_a_terminal_is_not_paced(ends, wait_s):
    reading, writing = ends()
    with open(reading, "rb"), open(writing, "wb"):
        assert DescriptorSink(writing, ndjson).limits.batch_wait_s == wait_s


@pytest.mark.parametrize(("chosen", "wait_s"), [({}, 0), ({"SINK__BATCH_WAIT": "2s"}, 2)])
def test_nor_is_the_output_of_a_command(logs, receiver, chosen, wait_s):
    settings = load_settings({}, {"SINK": "stdout", "SINK_B": receiver.url, **chosen})
    sinks = [OpenedSink(each, create_sink(each, settings)) for each in settings.sinks]
    screen = Screen(Command(["true"], logs, interactive=False, merges=False), print)
    waits = {each.settings.scheme: each.sink.limits.batch_wait_s for each in screen.narrow(sinks)}
    assert waits == {"stdout": wait_s, "http": None}
