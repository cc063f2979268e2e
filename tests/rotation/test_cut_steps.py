"""Single cuts, made in the test's own process."""

import asyncio

import pytest

from logsidecar.rotation import cuts
from logsidecar.rotation.rotator import Rotator
from logsidecar.units import KIB
from tests.faults.scenarios import skip_unless_it_collapses
from tests.support.stores import open_store
from tests.support.writers import assert_same, text


@pytest.fixture(autouse=True)
def small_cuts(monkeypatch, logs):
    skip_unless_it_collapses(logs)
    monkeypatch.setattr(cuts, "_MAX_PER_CUT", 256 * KIB)


def cut(store):
    return asyncio.run(Rotator(store).attempts.cut(*store.catalog.live(), 0))


def test_a_jobs_log_is_archived_in_turns_and_collapsed_once(logs):
    path = logs / "session_2026-01-02_03-04-05_6_7/logs/job-driver-a.log"
    path.parent.mkdir(parents=True)
    path.write_bytes(text("a", 0, 20_000))
    with open_store(logs) as store:
        [stream], size = store.catalog.live(), path.stat().st_size
        assert cut(store)
        assert 0 < stream.archived <= 256 * KIB
        assert path.stat().st_size == size
        while cut(store):
            pass
        assert store.catalog.totals.collapses == 1
        assert path.stat().st_size < 32 * KIB


def test_a_writer_without_append_that_shows_itself_during_a_second_collapse(logs, monkeypatch):
    with (logs / "app.log").open("wb", buffering=0) as file:
        file.write(text("a", 0, 20_000))
        with open_store(logs) as store:
            assert cut(store)
            save, pending = store.state.save_durably, [text("a", 20_000, 20_001)]

            async def save_while_it_writes():
                await save()
                while pending:
                    file.write(pending.pop())

            monkeypatch.setattr(store.state, "save_durably", save_while_it_writes)
            cut(store)
            file.write(text("a", 20_001, 20_002))
            [stream] = store.catalog.live()
            store.live.refresh(stream)
            assert_same(store.readers.of(stream).read(0, stream.end).data, text("a", 0, 20_002))
