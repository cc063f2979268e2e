"""The search for refused records, against back ends that are functions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logsidecar.delivery.progress import Progress
from logsidecar.delivery.search import Extend, Pause, Search, Send, Sent
from logsidecar.delivery.sink import Batch
from tests.delivery.sinks.support.direct import records


class Run:
    """`refuses(indexes, now)` is the back end. The clock moves by one with each pause."""

    def __init__(self, refuses, *runs, at_once=1000, through=0, later=(), seems_up=True):
        self.is_full = False
        self.progress = Progress(Batch(runs, 0), through)
        self.stored, self.requests, self.now, self.outages = [], 0, 0, 0
        self._refuses, self._at_once = refuses, at_once
        self._later, self._seems_up = list(later), seems_up

    def until(self, latest):
        """Whether the search ended by then."""
        actions, reply = Search(self.progress).run(), None
        while self.now < latest:
            try:
                reply = self._do(actions.send(reply))
            except StopIteration:
                return True
        return False

    def _do(self, action):
        match action:
            case Send(part):
                part, self.requests = part[: self._at_once], self.requests + 1
                if self._refuses(part, self.now):
                    return Sent(part.stop, "no")
                self.stored += part
                self.progress.mark_done(part)
                return Sent(part.stop, None)
            case Pause(reason):
                self.now, self.outages = self.now + 1, self.outages + (reason is not None)
                return self._seems_up
            case Extend(but_not_of):
                fits = [each for each in self._later if each.common["stream"] not in but_not_of]
                self._later = [each for each in self._later if each not in fits]
                self.progress.extend(Batch([*self.progress.batch.records, *fits], 0))
                return self.is_full


def refusing(bad):
    return lambda part, now: not set(bad).isdisjoint(part)


def test_a_batch_that_is_accepted_takes_one_request():
    run = Run(refusing([]), records("x" * 500))
    assert run.until(1)
    assert (run.requests, run.progress.through) == (1, 500)


@given(st.sets(st.integers(0, 59), max_size=59), st.integers(1, 60))
def test_just_the_bad_records_are_refused_and_the_rest_keep_their_order(bad, at_once):
    run = Run(refusing(bad), records("x" * 60), at_once=at_once, later=[records("y")])
    assert run.until(200)
    assert run.progress.refused.keys() == bad
    assert run.stored == [at for at in range(len(run.progress.batch)) if at not in bad]
    assert run.progress.through == min([len(run.progress.batch), *bad])


def test_one_bad_record_is_found_by_halving():
    run = Run(refusing([700]), records("x" * 1000))
    assert run.until(2)
    assert (list(run.progress.refused), run.outages) == ([700], 0)
    assert run.requests <= 25


@pytest.mark.parametrize("ends_at", range(1, 16))
@pytest.mark.parametrize("seems_up", [True, False])
def test_a_back_end_that_refuses_everything_for_a_while_is_skipped_nothing(ends_at, seems_up):
    run = Run(lambda part, now: now < ends_at, records("x" * 100), seems_up=seems_up)
    assert run.until(ends_at + 1)
    assert (run.stored, run.progress.refused, run.outages) == ([*range(100)], {}, ends_at)


def test_a_refusal_that_begins_in_mid_batch_is_an_outage():
    run = Run(lambda part, now: part.start >= 20 and now < 30, records("x" * 100), at_once=10)
    assert run.until(31)
    assert (run.stored, run.progress.refused) == ([*range(100)], {})


def test_a_bad_record_without_neighbours_is_not_given_up():
    run = Run(refusing([0]), records("x"))
    assert not run.until(100)
    assert run.progress.refused == {}


def test_another_file_is_the_neighbour_of_choice():
    later = [records("x", start=50), records("y", stream="other")]
    run = Run(refusing([0]), records("x"), later=later, seems_up=False)
    assert run.until(3)
    streams = [each.common["stream"] for each in run.progress.batch.records]
    assert (streams, run.stored, list(run.progress.refused)) == (["s1", "other"], [1], [0])


def test_what_was_through_before_a_restart_is_not_sent():
    run = Run(refusing([]), records("x" * 10), through=7)
    assert run.until(1)
    assert run.stored == [7, 8, 9]


@pytest.mark.parametrize("bad", [range(1), range(99), range(0, 100, 2)], ids=len)
@pytest.mark.parametrize("seems_up", [True, False])
def test_bad_records_do_not_block_a_batch_that_an_outage_made_suspect_whole(bad, seems_up):
    def refuses(part, now):
        return now < 100 or refusing(bad)(part, now)

    run = Run(refuses, records("x" * 100), seems_up=seems_up)
    assert run.until(300)
    assert sorted(run.progress.refused) == list(bad)
    assert sorted(run.stored) == [at for at in range(100) if at not in bad]


@pytest.mark.parametrize("is_full", [True, False])
def test_an_accepted_record_is_the_neighbour_only_in_a_full_batch(is_full):
    run = Run(refusing(range(50, 100)), records("x" * 100))
    run.is_full = is_full
    assert run.until(50) == is_full
    assert sorted(run.progress.refused) == [*range(50, 100)] * is_full
    assert run.stored == [*range(50), *[49] * is_full]


def test_a_full_batch_is_skipped_nothing_when_a_refusal_begins_in_its_middle():
    run = Run(lambda part, now: now < 60 and len(run.stored) >= 20, records("x" * 100), at_once=10)
    run.is_full = True
    assert run.until(61)
    assert (run.stored, run.progress.refused) == ([*range(100)], {})
