"""Back ends that are down, slow, throttled or choosy."""

import os
import subprocess
import time

import pytest

from logsidecar.streams.refused import RefusedFiles, read_refused
from tests.support import writers
from tests.support.receiver import ACCEPT_THEN_RESET, HANG, RESET
from tests.support.sidecar import LOGSIDECAR, cli, environment, read_ndjson, wait_for
from tests.support.writers import append, assert_same, lines, segments, text


def refused(logs):
    paths = RefusedFiles(logs / ".logsidecar", "default").paths()
    return [row for path in paths for row in read_refused(path)]


def refuse_poison(request):
    return (400, {}, "no poison, please") if b"poison" in request.body else 200


def test_a_sink_that_is_down_through_many_cuts_gets_everything(sidecars, logs, receiver, tmp_path):
    receiver.stop()
    other = tmp_path / "other"
    sidecar = sidecars.start(
        logs, rotate_bytes="32KiB", sink_down=receiver.url, sink_up=other.as_uri()
    ).ready()
    with writers.Writer(logs / "app.log", "a", burst=200, pause_above=64 * 1024) as writer:
        wait_for(lambda: len(segments(logs)) >= 50)
        count = writer.stop()
    wait_for(lambda: other.read_bytes().count(b"\n") == count)
    receiver.start()
    sidecar.wait_until_said("sink down works again")
    assert sidecar.stop() == 0
    assert_same(receiver.messages, lines("a", 0, count))
    assert_same([record["message"] for record in read_ndjson(other)], lines("a", 0, count))


@pytest.mark.parametrize("answer", [500, 401, 404, 400, 413, RESET, HANG, "redirect"])
def test_a_back_end_that_takes_nothing_is_an_outage(sidecars, logs, receiver, answer):
    if answer == "redirect":
        answer = (302, {"Location": f"{receiver.url}/elsewhere"}, b"")
    receiver.respond = lambda request: answer
    append(logs / "app.log", text("a", 0, 500))
    sidecar = sidecars.start(logs, sink=receiver.url, sink__timeout="2s")
    sidecar.wait_until_said("is failing")
    sidecar.kill()
    result = cli("run", logs, "--once", sink=receiver.url, drain_timeout="3s")
    assert (result.returncode, refused(logs)) == (3, [])
    receiver.respond = lambda request: 200
    assert cli("run", logs, "--once", sink=receiver.url).returncode == 0
    assert_same(receiver.messages, lines("a", 0, 500))


@pytest.mark.parametrize("refusals", range(7, 14))
def test_a_blanket_400_that_ends_skips_nothing_and_keeps_order(logs, receiver, refusals):
    receiver.respond = lambda request: 400 if len(receiver.requests) <= refusals else 200
    append(logs / "app.log", text("a", 0, 100))
    assert cli("run", logs, "--once", sink=receiver.url).returncode == 0
    assert_same(receiver.messages, lines("a", 0, 100))
    assert not refused(logs)


def test_a_file_of_nothing_but_refused_records_does_not_block_another(sidecars, logs, receiver):
    receiver.respond = lambda request: refuse_poison(request) if request.body else 400
    append(logs / "bad.log", b"poison\n" * 300)
    sidecars.start(logs, sink=receiver.url).wait_until_said("is failing")
    for count in (1, 2):
        append(logs / "good.log", text("a", count - 1, count))
        wait_for(lambda count=count: receiver.messages == lines("a", 0, count))


def test_a_batch_whose_answer_was_lost_comes_again_with_the_same_ids(logs, receiver):
    answers = iter([ACCEPT_THEN_RESET])
    receiver.respond = lambda request: next(answers, 200)
    append(logs / "app.log", text("a", 0, 500))
    assert cli("run", logs, "--once", sink=receiver.url).returncode == 0
    assert receiver.messages == lines("a", 0, 500) * 2
    assert receiver.records[:500] == receiver.records[500:]


def test_retry_after_is_honoured(logs, receiver):
    times = []

    def respond(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "2"}, b"") if len(times) == 1 else 200

    receiver.respond = respond
    append(logs / "app.log", text("a", 0, 5))
    assert cli("run", logs, "--once", sink=receiver.url).returncode == 0
    assert times[1] - times[0] >= 2
    assert receiver.messages == lines("a", 0, 5)


def test_batches_shrink_to_a_size_limit(logs, receiver):
    receiver.respond = lambda request: 413 if len(request.body) > 50_000 else 200
    append(logs / "app.log", text("a", 0, 30_000))
    assert cli("run", logs, "--once", sink=receiver.url).returncode == 0
    assert_same(receiver.messages, lines("a", 0, 30_000))
    assert sum(not each.accepted for each in receiver.requests) < len(receiver.requests) / 4


def test_the_accepted_part_of_a_batch_is_not_sent_again(logs, receiver):
    def take_a_little(request):
        return 413 if len(request.records) > 50 else 200 if len(receiver.records) < 200 else 503

    receiver.respond = take_a_little
    append(logs / "app.log", text("a", 0, 1000))
    assert cli("run", logs, "--once", sink=receiver.url, drain_timeout="3s").returncode == 3
    assert receiver.records
    receiver.respond = lambda request: 200
    assert cli("run", logs, "--once", sink=receiver.url).returncode == 0
    assert_same(receiver.messages, lines("a", 0, 1000))


@pytest.mark.parametrize("bad", [[0], [499], [7, 8, 9, 250], list(range(50, 450))], ids=len)
def test_records_refused_among_accepted_neighbours_are_set_aside(logs, receiver, bad):
    receiver.respond = refuse_poison
    written = [f"{'poison' if number in bad else 'fine'} {number}" for number in range(500)]
    append(logs / "app.log", "".join(f"{each}\n" for each in written).encode())
    result = cli("run", logs, "--once", sink=receiver.url)
    assert result.returncode == 0
    assert "set aside" in result.stderr
    assert receiver.messages == [each for each in written if "fine" in each]
    assert [row["message"] for row in refused(logs)] == [f"poison {number}" for number in bad]
    assert all("no poison, please" in row["reason"] for row in refused(logs))


def test_a_refused_record_without_neighbours_waits_for_some(sidecars, logs, receiver):
    receiver.respond = refuse_poison
    append(logs / "app.log", b"poison\n")
    sidecar = sidecars.start(logs, sink=receiver.url).wait_until_said("is failing")
    assert not refused(logs)
    append(logs / "app.log", b"fine\n")
    wait_for(lambda: refused(logs))
    assert sidecar.stop() == 0
    assert (receiver.messages, [row["message"] for row in refused(logs)]) == (["fine"], ["poison"])


def test_a_stdout_that_nobody_reads_is_only_a_stalled_sink(logs, receiver):
    unread, output = os.pipe()
    settings = {"rotate_bytes": "64KiB", "drain_timeout": "2s", "sink_http": receiver.url}
    env = environment(sink="stdout", **settings)
    append(logs / "app.log", b"")
    with subprocess.Popen([*LOGSIDECAR, "run", logs], env=env, stdout=output, stderr=output) as run:
        try:
            os.read(unread, 1)
            append(logs / "app.log", text("a", 0, 20_000))
            wait_for(lambda: len(receiver.records) == 20_000)
            wait_for(lambda: writers.allocated(logs / "app.log") <= 64 * 1024)
            run.terminate()
            assert run.wait(60) == 3
        finally:
            run.kill()
            os.close(unread)
            os.close(output)


def test_a_batch_in_flight_that_is_grouped_anew_loses_no_line(logs, receiver):
    """As after an upgrade. It has as many records as before, but they start elsewhere."""
    written = [*(f"{mark}{n:0999}" for mark in "ab" for n in range(10)), "c"]
    append(logs / "app.log", "".join(f"{each}\n" for each in written).encode())
    receiver.respond = lambda r: 413 if len(r.records) > 1 else 503 if receiver.records else 200
    settings = {"sink": receiver.url, "drain_timeout": "2s"}
    assert cli("run", logs, "--once", multiline="^(a0*0|a0*1|c)$", **settings).returncode == 3
    assert receiver.messages == written[:1]
    receiver.respond = lambda request: 200
    assert cli("run", logs, "--once", multiline="^(a0*0|b0*0|c)$", **settings).returncode == 0
    assert {line for each in receiver.messages for line in each.split("\n")} == {*written}
