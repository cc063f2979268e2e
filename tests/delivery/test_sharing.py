"""Sinks that decode alike share records, and each still gets what it would have got alone."""

import asyncio
import contextlib
import json

import pytest

from logsidecar.delivery.batching import Batcher, Draft
from logsidecar.delivery.sink import Limits
from logsidecar.names import DEATHS_FILE
from logsidecar.records import Pipeline, ndjson
from logsidecar.units import MIB
from tests.support.receiver import Receiver
from tests.support.sidecar import cli
from tests.support.stores import open_store
from tests.support.writers import append, text

NAMES = "abc"


class Sink:
    limits, raw = Limits(batch_bytes=MIB), False


@contextlib.contextmanager
def batchers(logs, **options):
    with open_store(logs, **{f"sink_{name}": "stdout" for name in NAMES}, **options) as store:
        made = [
            Batcher(store, each.name, Sink(), Pipeline(store.settings, each))
            for each in store.settings.sinks
        ]
        for each in made:
            each.schedule_all()
        yield made


def fill(batcher):
    batcher.fill(draft := Draft(0))
    return draft


def test_a_shared_batch_is_replayed_as_it_was_sent(logs):
    append(logs / "a.log", text("a", 0, 100))
    with batchers(logs) as (one, other, _):
        first, second = fill(one), fill(other)
        assert second.records[0] is first.records[0] and second.moves == first.moves
        again = asyncio.run(other.replay(second.in_flight()))
        assert again.records[0] is not first.records[0]
        assert ndjson(again.records) == ndjson(first.records)


def test_nothing_is_kept_once_no_batch_holds_it(logs):
    append(logs / "a.log", text("a", 0, 100))
    with batchers(logs) as (one, other, _):
        [run] = fill(one).records
        assert fill(other).records[0] is not run


@pytest.mark.parametrize(
    "option",
    [
        {"redact": "true"},
        {"redact_pattern": "hunter."},
        {"omit": "file"},
        {"keep_json": "true"},
        {"level": "error"},
    ],
    ids=str,
)
def test_an_option_that_changes_records_is_the_sinks_own(logs, option):
    append(logs / "a.log", b'{"message": "password=hunter2"}\nERROR: no\n\n')
    with batchers(logs, **{f"sink_b__{name}": value for name, value in option.items()}) as made:
        first, second, third = map(fill, made)
    assert ndjson(first.records) == ndjson(third.records) != ndjson(second.records)


@pytest.mark.parametrize(
    ("options", "share"),
    [({}, 0.25), ({"sink_a__batch_bytes": "1MiB"}, 1)],
    ids=["default", "chosen"],
)
def test_three_sinks_with_a_backlog_take_smaller_batches(logs, options, share):
    append(logs / "a.log", (b"x" * 255 + b"\n") * 10_000)
    with batchers(logs, **options) as (one, *_):
        assert fill(one).counts.delivered_bytes == share * MIB


def test_a_sink_that_alone_has_a_backlog_takes_whole_batches(logs):
    append(logs / "a.log", (b"x" * 255 + b"\n") * 10_000)
    with batchers(logs, sink_b__exclude="*", sink_c__exclude="*") as (one, *others):
        assert not any(each.wake() or each.schedule for each in others)
        assert fill(one).counts.delivered_bytes == MIB


def test_sinks_that_are_idle_or_down_leave_another_its_whole_batches(logs, receiver, tmp_path):
    def requests(state, **others):
        before, others["state_dir"] = len(receiver.requests), tmp_path / state
        cli("run", logs, "--once", sink=receiver.url, drain_timeout="1s", **others)
        return len(receiver.requests) - before

    append(logs / "a.log", text("a", 0, 100_000))
    with Receiver(lambda request: 503) as down:
        alone = requests("alone")
        beside = requests("beside", sink_b=down.url, sink_c="stdout", sink_c__include="b.log")
    assert alone <= beside < 1.5 * alone


def test_sinks_that_leave_out_other_files_share_a_log_but_no_death(logs):
    death = {"message": "it said hunter2", "evidence": [{"file": "b.log"}], "logsidecar": {}}
    append(logs / DEATHS_FILE, json.dumps(death).encode() + b"\n")
    append(logs / "a.log", text("a", 0, 100))
    with batchers(logs, include="*", sink_b__exclude="b.log") as (one, other, _):
        drafts = fill(one), fill(other)
    first, second = ({run.common["file"]: run for run in each.records} for each in drafts)
    assert first["a.log"] is second["a.log"]
    assert first[DEATHS_FILE].messages == ["it said hunter2"]
    assert "hunter2" not in str(second[DEATHS_FILE])
