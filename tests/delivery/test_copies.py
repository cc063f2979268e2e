"""DEDUPLICATE. The lines have the forms in which Ray 2.61 writes them."""

import json
from collections import Counter

import pytest

from tests.records.decoding import SESSION
from tests.support.sidecar import cli, messages, read_ndjson, wait_for
from tests.support.writers import append

STAMP = "2026-12-25 02:20:00,868"
DRIVER = "job-driver-a.log"
REPLICA = "serve/replica_my_app_Model_kzhbgvme.log"


def worker_id(pid):
    return f"{pid:056x}"


def worker(pid, extension):
    return f"worker-{worker_id(pid)}-01000000-{pid}.{extension}"


def echo(pid, line, name="Actor"):
    return f"\x1b[36m({name} pid={pid})\x1b[0m {line}"


def served(text, replica="kzhbgvme", stamp=STAMP):
    return f"INFO {stamp} my_app_Model {replica} 532ca71e -- {text}"


def as_json(message, pid, level="INFO", **others):
    head = {"asctime": STAMP, "levelname": level, "message": message, "filename": "a.py"}
    return json.dumps(head | {"lineno": 7, "process": pid, "worker_id": worker_id(pid)} | others)


@pytest.fixture
def write(logs):
    def write_lines(name, *lines, session=SESSION):
        path = logs / session / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        append(path, "".join(f"{line}\n" for line in lines).encode())

    return write_lines


@pytest.fixture
def sent(logs, sink):
    def run(**options):
        options = {f"sink__{name}": value for name, value in options.items()}
        done = cli(
            "run", "--once", dir=logs, sink=f"file://{sink}", sink__deduplicate=True, **options
        )
        assert done.returncode == 0, done.stderr
        return sorted((r["file"].partition("/logs/")[2], r["message"]) for r in read_ndjson(sink))

    return run


def test_the_workers_line_is_kept_and_the_account_adds_up(write, sent, logs, sink):
    write(worker(7, "out"), ":actor_name:Actor", "step 1", "", "step 2")
    write(worker(7, "err"), ":actor_name:Actor", "careful")
    write(DRIVER, "own", *(echo(7, each) for each in ("step 1", "careful", "", "step 2")))
    assert sent() == [
        (DRIVER, "own"),
        (worker(7, "err"), "careful"),
        (worker(7, "out"), ""),
        (worker(7, "out"), "step 1"),
        (worker(7, "out"), "step 2"),
    ]
    assert [r["actor_name"] for r in read_ndjson(sink) if "pid" in r] == ["Actor"] * 4
    [account] = json.loads(cli("status", "--json", dir=logs).stdout)["sinks"]
    written = sum(path.stat().st_size for path in (logs / SESSION / "logs").iterdir())
    assert account["delivered_bytes"] + account["filtered_bytes"] == written
    assert account["filtered_records"] == 4


@pytest.mark.parametrize(
    "line",
    [
        "(Actor pid=7, ip=10.0.0.4) step 1",
        "(Actor pid=9, ip=10.0.0.4) (VllmWorker pid=7) step 1",
        "(EngineCore pid=8) step 1",
        "(Actor pid=7) step 1and what the driver printed meanwhile",
        "(Actor pid=7) step 1 [repeated 3x across cluster]",
        "(Actor pid=7) not in its file",
        "(raylet) step 1",
        "step 1",
    ],
)
def test_a_drivers_only_copy_is_sent(write, sent, line):
    write(worker(7, "out"), "step 1")
    write(worker(8, "out"), "step 1", session="session_2026-12-24_02-19-18_265342_7")
    write(DRIVER, line)
    assert (DRIVER, line) in sent()


@pytest.mark.parametrize(
    "options", [{"exclude": "*.out"}, {"include": "job-*"}, {"match": "Actor"}, {"drop": "^step"}]
)
def test_a_line_that_the_sink_does_not_get_is_no_original(write, sent, options):
    write(worker(7, "out"), "step 1")
    write(DRIVER, echo(7, "step 1"))
    assert sent(**options) == [(DRIVER, "(Actor pid=7) step 1")]


@pytest.mark.parametrize(
    "options", [{"redact": True}, {"omit": "*"}, {"keep_json": True}, {"drop": "x{9}"}]
)
def test_other_options_keep_no_copy(write, logs, sink, options):
    lines = "password=hunter2", as_json("hello", 7)
    write(worker(7, "err"), *lines)
    write(DRIVER, echo(7, lines[0]), lines[1])
    options = {f"sink__{name}": value for name, value in options.items()}
    cli("run", "--once", dir=logs, sink=f"file://{sink}", sink__deduplicate=True, **options)
    assert len(messages(sink)) == 2


@pytest.mark.parametrize("form", [served, lambda text: as_json(text, 7)])
def test_serve_keeps_what_stderr_lacks(write, sent, form):
    marker = ":actor_name:ServeReplica:my_app:Model"
    earlier = served("Started", stamp=STAMP.replace("868", "001"))
    write(worker(7, "err"), marker, earlier, served("GET / 200"))
    write(worker(8, "err"), marker, served("Started", replica="another1"))
    write(REPLICA, form("Started"), form("GET / 200"), form("GET / 200"))
    kept = [message.rpartition("-- ")[2] for file, message in sent() if file == REPLICA]
    assert sorted(kept) == ["GET / 200", "Started"]


def test_train_prints_once(write, sent):
    marker, app = ":actor_name:RayTrainWorker", f"train/ray-train-app-worker-{worker_id(7)}.log"
    system = app.replace("app", "sys")
    write(worker(7, "out"), marker, "loss", "loss")
    write(worker(7, "err"), marker, "loss", "loss", "saved")
    write(app, *(as_json(each, 7) for each in ("loss", "loss", "saved")))
    write(system, as_json("detail", 7, "DEBUG"), as_json("saved", 7))
    write(DRIVER, *(echo(7, each) for each in ["loss"] * 4 + ["saved"]))
    out = (worker(7, "out"), "loss")
    assert sent() == [(system, "detail"), (worker(7, "err"), "saved"), out, out]


def test_the_documented_pattern_drops_only_other_nodes_lines(write, sent):
    quoting = "(raylet) ray::f() (pid=9, ip=10.0.0.4) failed"
    write(DRIVER, "(Actor pid=7, ip=10.0.0.4) step 1", quoting)
    assert sent(drop=r"^\([^()]*pid=\d+, ip=") == [(DRIVER, quoting)]


def test_a_level_that_only_the_copy_has_keeps_it(write, sent):
    app = f"train/ray-train-app-worker-{worker_id(7)}.log"
    write(worker(7, "err"), ":actor_name:RayTrainWorker", "no space")
    write(app, as_json("no space", 7, "ERROR"))
    write(app.replace("app", "sys"), as_json("no space", 7, "ERROR"))
    assert sent(level="warning") == [(app, "no space")]


def test_data_logs_once(write, sent):
    lines = {
        text: f"{STAMP}\t{level} a.py:7 -- {text}"
        for text, level in (("plan", "INFO"), ("row", "ERROR"), ("loop", "DEBUG"), ("hid", "INFO"))
    }
    write(DRIVER, lines["plan"])
    write(worker(7, "err"), "row")
    write("ray-data/ray-data.log", *lines.values())
    write("ray-data/ray-data-dataset_1_0.log", *lines.values())
    write("ray-data/ray-data-errors.log", lines["row"])
    assert sent() == [
        (DRIVER, lines["plan"]),
        ("ray-data/ray-data.log", lines["loop"]),
        ("ray-data/ray-data.log", lines["hid"]),
        (worker(7, "err"), "row"),
    ]


def test_a_backlog_of_many_chunks_with_lines_that_both_files_have(write, sent):
    def lines(pid, kind, turn):
        return [f"{pid} {kind} {turn} {number} {'x' * 40}" for number in range(200)] + ["done"]

    for turn in range(20):
        for pid in (7, 8, 9):
            for kind in ("out", "err") if turn % 3 else ("err",):
                write(worker(pid, kind), *lines(pid, kind, turn))
                write(DRIVER, *(echo(pid, line) for line in lines(pid, kind, turn)))
    assert Counter(file == DRIVER for file, _ in sent()) == {False: 3 * 33 * 201}


def test_live_through_cuts_a_long_gap_and_a_restart(write, sidecars, logs, sink):
    settings = {"dir": logs, "sink": f"file://{sink}", "sink__deduplicate": True}
    write(worker(7, "out"), *(f"unechoed {number} {'x' * 200}" for number in range(15_000)))
    for turn in range(2):
        sidecar = sidecars.start(rotate_bytes="1MiB", **settings).ready()
        write(worker(7, "out"), f"step {turn}")
        write(DRIVER, echo(7, f"step {turn}"), f"own {turn}")
        wait_for(lambda turn=turn: f"own {turn}" in messages(sink))
        assert sidecar.stop() == 0
    assert sorted(each for each in messages(sink) if "unechoed" not in each) == [
        *("own 0", "own 1", "step 0", "step 1")
    ]


@pytest.mark.parametrize("options", [{}, {"keep_json": True}])
def test_a_trace_that_only_the_copy_has_keeps_it(write, sent, options):
    trace = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: {}'
    write(worker(7, "err"), served("both"), trace.format(1), served("alone"))
    both = as_json("both", 7, exc_text=trace.format(1))
    write(REPLICA, both, as_json("alone", 7, exc_text=trace.format(2)))
    assert ["alone" in message for file, message in sent(**options) if file == REPLICA] == [True]


@pytest.mark.parametrize("options", [{}, {"level": "info"}])
def test_many_workers_in_turn(write, sent, options):
    echoes = []
    for pid in range(100, 150):
        lines = [f"step {number} of {pid} {'x' * 60}" for number in range(150)]
        write(worker(pid, "out"), ":actor_name:Actor", *lines[::2])
        write(worker(pid, "err"), ":actor_name:Actor", *lines[1::2])
        echoes.append([echo(pid, line) for line in lines])
    write(DRIVER, *(line for turn in zip(*echoes, strict=True) for line in turn))
    assert Counter(file == DRIVER for file, _ in sent(**options)) == {False: 50 * 150}


def test_a_restart_in_mid_batch_loses_nothing_though_the_copies_have_changed(
    write, sidecars, logs, receiver
):
    def respond(request):
        return 413 if len(request.records) > 1 else 503 if b"stuck" in request.body else 200

    lines = [f"{word} {'x' * 5000}" for word in ("late", "first", "stuck")]
    write(DRIVER, *(echo(7, line) for line in lines))
    settings = {"dir": logs, "sink": receiver.url, "sink__deduplicate": True}
    settings["drain_timeout"] = "100ms"
    receiver.respond = respond
    sidecar = sidecars.start(**settings).ready()
    wait_for(lambda: sum(b"stuck" in each.body for each in receiver.requests[3:]) > 2)
    sidecar.stop()
    write(worker(7, "out"), lines[0])
    receiver.respond = lambda request: 200
    assert cli("run", "--once", **settings).returncode == 0
    assert {each.removeprefix("(Actor pid=7) ") for each in receiver.messages} == set(lines)
