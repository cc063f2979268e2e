"""Removing many finished files holds up neither the event loop nor cuts, and is not held up."""

import asyncio
import itertools

import pytest

from logsidecar.rotation import copier, finished, removal
from logsidecar.rotation.rotator import Rotator
from tests.rotation.test_budget import worker
from tests.rotation.test_budget_order import SEGFAULT, TRACEBACK, with_leases
from tests.support.stores import Clock, open_store
from tests.support.writers import append, text


def seen_at_each_turn(rotator, look):
    """What another task sees during one check of the budget."""

    async def watch():
        enforcing, seen = asyncio.create_task(rotator.budget.enforce()), []
        while not enforcing.done():
            seen.append(look())
            await asyncio.sleep(0)
        await enforcing
        return seen

    return asyncio.run(watch())


def test_other_tasks_run_while_the_ends_of_files_are_read(logs, monkeypatch):
    for number in range(40):
        append(logs / worker(number), TRACEBACK)
    clock, read = Clock(), []

    def slowly(tail):
        clock.now += 0.06
        return not read.append(tail)

    monkeypatch.setattr(removal, "_is_a_crash", slowly)
    with open_store(logs, max_files=39, finished_after=0) as store:
        seen = seen_at_each_turn(Rotator(store, clock), lambda: len(read))
    assert seen[-1] == 40
    assert max(after - before for before, after in itertools.pairwise(seen)) <= 2


@pytest.mark.parametrize(
    ("last_words", "crashed", "most_parsed"),
    [
        (b"done\n", False, 0),
        (TRACEBACK, True, 100),
        (SEGFAULT, True, 100),
        (b"Fatal Python error: Aborted\n", True, 100),
        (SEGFAULT + b'File "a" is closed\n', True, 2**17),
        (b'File "a" is closed\n', False, 2**17),
    ],
)
def test_only_what_may_be_a_crash_is_parsed(monkeypatch, last_words, crashed, most_parsed):
    parsed, parse = [], removal.symptom_of
    monkeypatch.setattr(removal, "symptom_of", lambda text: parsed.append(text) or parse(text))
    assert removal._is_a_crash(text("a", 0, 500) + last_words) == crashed
    assert sum(map(len, parsed)) <= most_parsed


@pytest.mark.parametrize("bound", [(copier, "MAX_PIECES", 4), (removal, "_BATCH_BYTES", 20)])
def test_a_file_at_its_limit_is_cut_between_batches(logs, monkeypatch, bound):
    monkeypatch.setattr(*bound)
    for number in range(9):
        append(logs / worker(number), b"done\n")
    append(logs / "app.log", text("a", 0, 10_000))
    with open_store(logs, max_files=2, finished_after=0, rotate_bytes="64KiB") as store:
        with_leases(store)
        totals, busy = store.catalog.totals, store.live.index.stream_at("app.log")
        seen = seen_at_each_turn(Rotator(store), lambda: (totals.removed_files, busy.freed > 0))
    assert (4, True) in seen
    assert totals.removed_files == 8


def test_unlinking_waits_for_no_other_task_until_its_time_is_up(logs, monkeypatch):
    monkeypatch.setattr(finished, "_UNLINKED_AT_ONCE", 2)
    for number in range(11):
        append(logs / worker(number), b"done\n")
    directory = (logs / worker(0)).parent
    with open_store(logs, max_files=1, finished_after=0) as store:
        with_leases(store)
        seen = seen_at_each_turn(Rotator(store, Clock()), lambda: len(list(directory.iterdir())))
    assert set(seen) == {11, 1}
