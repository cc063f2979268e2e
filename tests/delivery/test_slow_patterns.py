"""A pattern that backtracks costs only its own sink or file."""

import io

import pytest

from logsidecar.delivery.batching import Batcher, Draft
from logsidecar.delivery.sinks import create_sink
from logsidecar.records import Pipeline, patterns
from logsidecar.streams.segments import read_content, read_header
from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS
from tests.support.sidecar import messages, read_ndjson, wait_for
from tests.support.stores import open_store
from tests.support.writers import allocated, append, assert_same, lines, text

BACKTRACKS = r"^(?P<word>(a|aa)+)$|^b "


def slow_lines(count, name=""):
    """No two are the same, so that each takes the whole limit."""
    return [f"{'a' * 200}!{name}{number}" for number in range(count)]


def write(path, texts):
    append(path, "".join(f"{each}\n" for each in texts).encode())


def messages_of(records, file):
    return [each["message"] for each in records if each["file"] == file]


@pytest.mark.parametrize("variable", ["sink_slow__match", "parse"])
def test_hours_of_slow_lines_hold_up_no_other_file_nor_a_stop(
    variable, sidecars, logs, sink, tmp_path
):
    write(logs / "a.log", slow := slow_lines(50_000))
    settings = {"sink_slow": sink.as_uri(), "sink": (tmp_path / "other").as_uri()}
    settings |= {variable: BACKTRACKS, "rotate_bytes": "64KiB", "drain_timeout": "1s"}
    sidecar = sidecars.start(logs, **settings).wait_until_said(f"LOGSIDECAR_{variable.upper()}")
    append(logs / "b.log", text("b", 0, 3000))
    for path in (sink, tmp_path / "other"):
        wait_for(lambda p=path: messages_of(read_ndjson(p), "b.log") == lines("b", 0, 3000))
    wait_for(lambda: allocated(logs / "b.log") <= 64 << 10, "a cut")
    sent = wait_for(lambda: messages_of(read_ndjson(sink), "a.log"), "the first slow lines")
    assert sent == slow[: len(sent)]
    assert sidecar.stop() == 3
    assert "a.log" in sidecar.stderr


def test_a_slow_batch_in_flight_is_sent_again_without_holding_up_others(
    sidecars, logs, receiver, sink
):
    write(logs / "a.log", slow_lines(4000))
    receiver.respond = lambda _: 503
    first = sidecars.start(logs, sink_web=receiver.url, sink=sink.as_uri())
    wait_for(lambda: receiver.requests)
    first.kill()
    settings = {"sink_web": receiver.url, "sink_web__match": BACKTRACKS, "drain_timeout": "1s"}
    sidecar = sidecars.start(logs, sink=sink.as_uri(), **settings).wait_until_said("WEB__MATCH")
    write(logs / "b.log", ["later"])
    wait_for(lambda: "later" in messages(sink))
    assert sidecar.stop() == 3


def test_object_storage_redacts_off_the_loop(sidecars, logs, receiver, sink):
    receiver.respond = lambda _: (200, {"ETag": "1"}, b"")
    write(logs / "a.log", ["first", *slow_lines(1), "aa", "last"])
    settings = {"sink_s3": "s3://logs", "sink_s3__endpoint": receiver.url, "drain_timeout": "1s"}
    settings |= {"sink_s3__redact_pattern": f"(?m){BACKTRACKS}", "sink_s3__batch_wait": "0"}
    sidecar = sidecars.start(logs, env=CLOUD_CREDENTIALS, sink=sink.as_uri(), **settings)
    (request,) = wait_for(lambda: receiver.requests)
    header = read_header(file := io.BytesIO(request.body))
    assert b"".join(read_content(file, header)) == b"first\n[REDACTED]\n[REDACTED]\nlast\n"
    sidecar.wait_until_said("LOGSIDECAR_SINK_S3__REDACT_PATTERN")
    write(logs / "a.log", slow_lines(4000))
    for count in range(4005, 4010):
        write(logs / "b.log", ["later"])
        wait_for(lambda count=count: len(messages(sink)) == count)
    assert sidecar.stop() == 3


def drafts(logs, **settings):
    """Fills one batch after another, until nothing is left."""
    with open_store(logs, **settings) as store:
        (chosen,) = store.settings.sinks
        sink, pipeline = create_sink(chosen, store.settings), Pipeline(store.settings, chosen)
        batcher, filled = Batcher(store, "default", sink, pipeline), []

        def fill():
            batcher.fill(draft := Draft(0))
            filled.append([row for run in draft.records for row in run.rows()])
            for stream, cursor in draft.cursors.items():
                stream.move_cursor("default", cursor)
            return not batcher.schedule

        with batcher.listening():
            batcher.goals = {stream.id: stream.end for stream in store.catalog.live()}
            wait_for(fill)
    return filled


def test_more_slow_files_than_the_thread_has_room_for_all_arrive_whole(logs, monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0.03)
    written = {f"{n}.log": [*lines("b", 0, 50), *slow_lines(2, f"{n}."), "b "] for n in range(10)}
    for name, texts in written.items():
        write(logs / name, texts)
    records = [row for rows in drafts(logs, sink__match=BACKTRACKS) for row in rows]
    for name, texts in written.items():
        assert_same(messages_of(records, name), texts)


def test_a_slow_group_that_is_larger_than_a_batch_arrives_whole(logs, monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0.03)
    write(logs / "a.log", [*(group := ["b 1", *slow_lines(12)]), "b 2"])
    filled = drafts(logs, multiline=BACKTRACKS, sink__batch_bytes="1KiB")
    assert [row["message"] for rows in filled for row in rows] == ["\n".join(group), "b 2"]


def test_files_that_are_each_a_little_slow_do_not_add_up_in_one_batch(logs, monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0.005)
    for number in range(30):
        write(logs / f"{number}.log", slow_lines(1, f"{number}."))
    sizes = list(map(len, drafts(logs, sink__match=BACKTRACKS)))
    assert sum(sizes) == 30
    assert max(sizes) < 15
