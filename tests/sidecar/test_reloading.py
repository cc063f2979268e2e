"""Settings change under a running sidecar."""

import signal
import threading
import time
import urllib.request

import pytest

from logsidecar.delivery.sink import Sink
from logsidecar.delivery.sinks import InvalidSink
from logsidecar.settings import SinkOptions, SinkSettings
from logsidecar.sidecar.gate import Gate
from tests.support.mounted import mount
from tests.support.ports import free_ports
from tests.support.receiver import HANG, Receiver
from tests.support.reloading import CHANGED, REFUSED, Running, takes_one_part
from tests.support.sidecar import cli, messages, read_ndjson, wait_for
from tests.support.writers import append, assert_same, lines, segments, text


@pytest.fixture
def running(sidecars, logs):
    return lambda **variables: Running(sidecars, logs, variables)


@pytest.fixture
def other():
    with Receiver() as started:
        yield started


def test_changes_during_a_flood_lose_and_repeat_nothing(running, logs, receiver, other, sink):
    both = {"sink_copy": sink.as_uri(), "sink__batch_bytes": "8KiB"}
    run = running().start(sink=receiver.url, labels="round=0", **both)
    ended, count = threading.Event(), 0

    def write():
        nonlocal count
        while not ended.wait(0.002):
            append(logs / "app.log", text("a", count, count := count + 5))

    (writer := threading.Thread(target=write)).start()
    try:
        for number, size in enumerate(("64KiB", "0", "32KiB"), 1):
            run.change(sink=receiver.url, labels=f"round={number}", rotate_bytes=size, **both)
            wait_for(lambda n=number: receiver.records[-1]["round"] == str(n), "the label")
        run.change(sink=other.url, compression="gzip", **both)
        wait_for(lambda: other.records, "the other back end")
    finally:
        ended.set()
        writer.join()
    run.stop()
    assert_same(receiver.messages + other.messages, lines("a", 0, count))
    assert_same(messages(sink), lines("a", 0, count))
    assert "round" not in other.records[0] and segments(logs)


def test_a_request_under_way_is_waited_for(running, logs, receiver):
    answer = threading.Event()
    receiver.respond = lambda request: answer.wait() and 200
    run = running().start(sink=receiver.url, labels="v=old")
    append(logs / "app.log", b"one\ntwo\n")
    wait_for(lambda: receiver.requests)
    run.change(sink=receiver.url, labels="v=new", sink__drop="one")
    append(logs / "app.log", b"one more\nthree\n")
    answer.set()
    run.stop()
    sent = [(each["message"], each["v"]) for each in receiver.records]
    assert sent == [("one", "old"), ("two", "old"), ("three", "new")]


def test_a_batch_that_nothing_was_taken_of_gets_the_new_filter(running, logs, receiver):
    receiver.respond = lambda request: 503
    run = running().start(sink=receiver.url, sink__drop="two")
    append(logs / "app.log", b"one\ntwo\nthree\n")
    run.sidecar.wait_until_said("is failing")
    run.change(sink=receiver.url, sink__drop="one", labels="v=new")
    wait_for(lambda: receiver.requests[-1].records[0].get("v"), "the new label")
    receiver.respond = lambda request: 200
    run.stop()
    assert receiver.messages == ["two", "three"]


@pytest.mark.parametrize("ends_first", [False, True])
def test_a_batch_that_is_half_through_is_finished_as_it_began(running, logs, receiver, ends_first):
    receiver.respond = takes_one_part(receiver)
    append(logs / "app.log", text("a", 0, 1000))
    run = running().start(sink=receiver.url)
    run.sidecar.wait_until_said("is failing")
    assert 0 < len(receiver.records) < 1000
    first, last = lines("a", 0, 1)[0], lines("a", 1000, 1001)[0]
    for token in ("wrong", "right"):
        run.change(sink=receiver.url, sink__drop=f"{first}|{last}", sink__token=token)
    append(logs / "app.log", text("a", 1000, 1010))
    if ends_first:
        run.sidecar.process.terminate()
        run.sidecar.wait_until_said("draining")
    receiver.respond = lambda r: 200 if r.headers["Authorization"] == "Bearer right" else 401
    wait_for(lambda: len(receiver.records) >= 1009, "the rest")
    run.stop()
    assert_same(receiver.messages, lines("a", 0, 1000) + lines("a", 1001, 1010))


def test_the_rest_of_a_batch_gets_a_new_redaction(running, logs, receiver, other):
    receiver.respond = takes_one_part(receiver)
    append(logs / "app.log", text("hunter2", 0, 1000))
    run = running().start(sink=receiver.url)
    run.sidecar.wait_until_said("is failing")
    run.change(sink=other.url, sink__redact_pattern="hunter2")
    run.stop()
    assert len(receiver.records) + len(other.records) == 1000 > len(other.records) > 0
    assert "hunter2" not in "".join(other.messages)


def test_a_file_that_is_written_slowly_loses_no_setting(sidecars, logs, receiver, tmp_path):
    path, first = tmp_path / "settings.env", f"LOGSIDECAR_SINK={receiver.url}\n"
    path.write_text(first + (second := "LOGSIDECAR_SINK__DROP=secret\n"))
    sidecar = sidecars.start(logs, settings_from=path).ready()
    with path.open("w") as file:
        print(first, end="", file=file, flush=True)
        for _ in range(25):  # the writer's pause, which is longer than any other change waits
            append(logs / "app.log", b"secret\n")
            time.sleep(0.1)
        print(second, "LOGSIDECAR_LABELS=v=new", file=file)
    sidecar.wait_until_said(f"{CHANGED}: LOGSIDECAR_LABELS\n")
    assert (sidecar.stop(), sidecar.stderr.count(CHANGED), receiver.messages) == (0, 1, [])


def test_stdout_does_not_take_the_place_of_the_last_sink_unasked(running, logs, receiver):
    run = running().start(sink=receiver.url)
    run.change("no sink is left")
    append(logs / "app.log", b"one\n")
    wait_for(lambda: receiver.messages == ["one"])
    run.change(sink="stdout")
    append(logs / "app.log", b"two\n")
    run.stop()
    assert run.sidecar.stdout_path.read_text().endswith("| two\n") and len(receiver.records) == 1


@pytest.mark.parametrize("answer", [503, HANG])
def test_a_wrong_url_is_put_right_with_its_backlog(running, logs, receiver, other, answer):
    receiver.respond = lambda request: answer
    run = running(rotate_bytes="32KiB").start(sink=receiver.url, sink__timeout="10m")
    append(logs / "app.log", text("a", 0, 3000))
    wait_for(lambda: receiver.requests and segments(logs))
    run.change(sink=other.url)
    wait_for(lambda: len(other.records) >= 3000)
    assert run.stop()["sinks"][0]["url"] == other.url
    assert_same(other.messages, lines("a", 0, 3000))


def test_a_batch_in_flight_goes_to_another_kind_of_sink(running, logs, receiver, sink):
    receiver.respond = lambda request: 503
    append(logs / "app.log", b"one\n")
    run = running().start(sink=f"loki+{receiver.url}")
    run.sidecar.wait_until_said("is failing")
    run.change(sink=sink.as_uri())
    run.stop()
    assert messages(sink) == ["one"]


def test_a_sink_keeps_its_place_by_its_name(running, logs, receiver):
    copy = logs / "copy.log"  # which must not be forwarded, even once it is no sink's
    run = running().start(sink=receiver.url)
    for number, is_there in enumerate((True, False, True)):
        append(logs / "app.log", text("a", 10 * number, 10 * number + 10))
        run.change(sink=receiver.url, **({"sink_copy": copy.as_uri()} if is_there else {}))
        if is_there:
            wait_for(lambda n=number: len(messages(copy)) >= 10 * n + 10)
        else:
            run.sidecar.wait_until_said("sink copy is removed")
    run.stop()
    assert messages(copy) == receiver.messages == lines("a", 0, 30)


@pytest.mark.parametrize(
    ("mistake", "variable"),
    [
        ({"rotate_bytes": "lots"}, "ROTATE_BYTES"),
        ({"sink_more": "ftp://host"}, "SINK_MORE"),
        ({"sink__drop": "("}, "SINK__DROP"),
    ],
)
def test_a_bad_change_is_refused_whole(running, logs, receiver, mistake, variable):
    def metrics():
        with urllib.request.urlopen(f"http://{address}/metrics") as answer:
            return answer.read().decode()

    address = f"127.0.0.1:{free_ports(1)[0]}"
    run = running(listen=address, when_sink_invalid="outage").start(sink=receiver.url)
    run.change(REFUSED, sink=receiver.url, labels="v=new", **mistake)
    append(logs / "app.log", b"one\n")
    assert "v" not in wait_for(lambda: receiver.records)[0]
    assert variable in wait_for(lambda: run.status("--json")["settings"]["refused"])
    assert f"old ones go on: LOGSIDECAR_{variable}" in run.status()
    assert f'logsidecar_settings_refused{{setting="LOGSIDECAR_{variable}"}} 1.0' in metrics()

    run.change("sound again", sink=receiver.url, labels="v=new")
    wait_for(lambda: run.status("--json")["settings"]["refused"] is None)
    assert "logsidecar_settings_refused 0.0" in metrics()
    assert "logsidecar_settings_changes_total 1.0" in metrics()
    assert run.sidecar.stderr.count(REFUSED) == 1


def test_a_sink_may_not_write_to_a_file_that_is_forwarded(running, logs, receiver):
    append(logs / "app.log", b"one\n")
    run = running().start(sink=receiver.url)
    run.change(REFUSED, sink=(logs / "app.log").as_uri())
    run.stop()
    assert (logs / "app.log").read_text() == "one\n"


def test_a_change_that_lacks_a_file_is_made_when_that_comes(running, logs, receiver, tmp_path):
    run = running().start(sink=receiver.url)
    run.change(REFUSED, sink=receiver.url, sink__token_file=tmp_path / "token")
    (tmp_path / "token").write_text("secret\n")
    run.sidecar.wait_until_said(CHANGED)
    append(logs / "app.log", b"one\n")
    run.stop()
    assert receiver.requests[-1].headers["Authorization"] == "Bearer secret"


def test_a_sink_that_was_invalid_from_the_start_is_mended(running, logs, receiver):
    append(logs / "app.log", b"one\n")
    run = running(when_sink_invalid="outage").start(sink="htp://host")
    run.change(sink="htp://host", labels="v=new")
    run.change(sink=receiver.url, labels="v=new")
    run.stop()
    assert receiver.messages == ["one"]


def test_what_needs_a_restart_says_so_and_holds_up_nothing_else(running, logs, sink):
    run = running().start(sink=sink.as_uri())
    says = "LOGSIDECAR_WATCH has changed, but that needs a restart"
    run.change(says, sink=sink.as_uri(), watch="false", labels="v=new")
    wait_for(lambda: "a restart is needed for LOGSIDECAR_WATCH" in run.status())
    append(logs / "app.log", b"one\n")
    run.stop()
    assert read_ndjson(sink)[0]["v"] == "new"


def test_status_finds_a_sidecar_whose_directory_awaits_a_restart(sidecars, logs, tmp_path):
    variables = {"dir": logs, "settings_from": tmp_path / "settings"}
    mount(tmp_path / "settings", {})
    sidecar = sidecars.start(**variables).ready()
    mount(tmp_path / "settings", {"LOGSIDECAR_DIR": str(tmp_path / "elsewhere")})
    sidecar.wait_until_said("needs a restart")
    wait_for(lambda: "is needed for LOGSIDECAR_DIR\n" in cli("status", **variables).stdout)


def test_the_gate_passes_on_all_that_a_forwarder_asks_of_a_sink():
    public = {name for name in vars(Sink) if not name.startswith("_")}
    gate = Gate(InvalidSink(SinkSettings("any", "", SinkOptions()), "any"), bool)
    assert public - {*vars(Gate), *vars(gate)} == {"close", "output_path", "is_guest"}


def test_limits_apply_to_files_that_no_longer_grow(running, logs, sink):
    run = running().start(sink=sink.as_uri(), rotate_bytes="0")
    append(logs / "app.log", text("a", 0, 20_000))
    wait_for(lambda: len(messages(sink)) == 20_000)
    run.change(sink=sink.as_uri(), rotate_bytes="64KiB")
    wait_for(lambda: (logs / "app.log").stat().st_blocks * 512 <= 64 << 10, "a cut")
    run.change(sink=sink.as_uri(), rotate_bytes="64KiB", disk_bytes="2MiB")
    wait_for(lambda: 0 < run.status("--json")["disk"]["total_bytes"] < 2 << 20, "the budget")
    run.change(sink=sink.as_uri(), rotate_bytes="64KiB", max_age="1ms")
    wait_for(lambda: not segments(logs), "the archive to expire")
    run.stop()


def test_cutting_cannot_begin_where_another_sidecar_cuts(running, sidecars, logs, tmp_path):
    sidecars.start(logs, state_dir=tmp_path / "others").ready()
    run = running().start(rotate_bytes="0")
    run.change("ROTATE_BYTES is not 0, but another logsidecar is rotating", rotate_bytes="1MiB")


def test_files_are_left_out_and_taken_in(running, logs, sink):
    def write(word):
        for name in ("a.log", "b.log", "c.txt"):
            append(logs / name, f"{name[0]} {word}\n".encode())
        wait_for(lambda: f"a {word}" in messages(sink))
        wait_for(lambda: run.status("--json")["account"]["unseen_bytes"] == 0)
        wait_for(lambda: run.status("--json")["sinks"][0]["lag_bytes"] == 0)

    run = running().start(sink=sink.as_uri())
    write("one")
    run.change(sink=sink.as_uri(), exclude="b.log")
    write("two")
    run.change(sink=sink.as_uri(), include="*.log,*.txt")
    write("three")
    assert run.stop()["account"]["lost_bytes"] == 0
    every = [f"{name} {word}" for name in "abc" for word in ("one", "two", "three")]
    assert sorted(messages(sink)) == sorted(set(every) - {"b two"})


def test_the_variables_of_a_sinks_library_change_too(running, logs, receiver):
    otlp = {"sink": f"otlp+{receiver.url}", "sink__format": "json"}
    run = running().start(**otlp, OTEL_SERVICE_NAME="first")
    for names, expected in (({"OTEL_SERVICE_NAME": "second"}, True), ({}, False)):
        run.change(**otlp, **names)
        append(logs / "app.log", f"line {expected}\n".encode())
        wait_for(lambda e=expected: any(f"line {e}".encode() in r.body for r in receiver.requests))
        body = receiver.requests[-1].body
        assert (b"first" in body, b"second" in body) == (False, expected)


def test_an_env_file_changes_before_the_directory_appears(sidecars, tmp_path, receiver):
    path, later = tmp_path / "settings.env", tmp_path / "later"
    path.write_text("LOGSIDECAR_SINK=stdout\n")
    sidecar = sidecars.start(later, "--settings-from", path).wait_until_said("waiting for")
    path.write_text(f"LOGSIDECAR_SINK={receiver.url}\n")
    sidecar.wait_until_said(CHANGED)
    append(path, b"LOGSIDECAR_DIR=/elsewhere\n")
    sidecar.wait_until_said("LOGSIDECAR_DIR has changed, but its flag wins")
    path.unlink()
    sidecar.wait_until_said(REFUSED)
    later.mkdir()
    append(later / "app.log", b"one\n")
    assert sidecar.stop(signal.SIGHUP) == 0
    assert receiver.messages == ["one"]


def test_a_count_of_repeats_outlives_its_filter(running, logs, sink):
    run = running().start(sink=sink.as_uri(), sink__repeats="1h")
    append(logs / "app.log", b"same\n" * 5)
    wait_for(lambda: run.status("--json")["sinks"][0]["filtered_records"] == 4)
    run.change(sink=sink.as_uri())
    append(logs / "app.log", b"same\n")
    run.stop()
    assert messages(sink) == ["same", "repeated 4 times: same", "same"]
