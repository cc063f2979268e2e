"""What every sink promises, shown by real sidecar processes and read back from the back end."""

import json
import random
import re
import time
from pathlib import Path

import pytest

from logsidecar.streams.refused import read_refused
from tests.delivery.sinks.support import back_ends
from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS
from tests.support.scale import scaled
from tests.support.sidecar import cli, wait_for

UNDELIVERED = 3
WORKER = f"worker-{'c5b8' * 14}-01000000-647.out"
POD = "cluster=training,namespace=ml,node=ip-10-0-1-17,pod=training-gpu-worker-x7k2p,group=gpu"
AWKWARD = (
    ["same"] * 200 + [""] * 2 + ['"quoted" \\ {"a": ', "tab\tand é€𝄞", "<b>&amp;%s", "x" * 50_000]
)


def sinks(kinds):
    return pytest.mark.parametrize("back_end", kinds, indirect=True, ids=lambda f: f.__name__)


@pytest.fixture
def back_end(request, stack, tmp_path):
    return request.param(stack, tmp_path)


@pytest.fixture
def start(back_end, sidecars, logs):
    def start(*args, **settings):
        return sidecars.start(logs, *args, env=CLOUD_CREDENTIALS, **back_end.settings | settings)

    return start


class Writer:
    def __init__(self, directory):
        self.written = {}
        self._directory = directory

    def write(self, name, lines, end="\n"):
        with (self._directory / name).open("a", encoding="utf-8") as file:
            file.write("\n".join(lines) + end)
        self.written.setdefault(name, []).extend(lines)

    def numbered(self, count, names=("a.log", "b.err")):
        for name in names:
            first = len(self.written.get(name, []))
            self.write(name, [f"{name} line {number}" for number in range(first, first + count)])


@pytest.fixture
def writer(logs):
    return Writer(logs)


def wait_until_delivered(back_end, writer):
    def has_all():
        found = back_end.lines()
        return all({*found.get(name, ())} >= {*own} for name, own in writer.written.items())

    wait_for(has_all, "every line")


def assert_exactly_once(back_end, writer):
    wait_until_delivered(back_end, writer)
    assert back_end.lines() == writer.written


def without_repeats(found):
    return {name: list(dict.fromkeys(lines)) for name, lines in found.items()}


@sinks(back_ends.EVERY)
def test_delivery_in_order_exactly_once_across_a_clean_stop(back_end, start, writer):
    writer.numbered(1500, names=("a.log", "b.err", "c.out"))
    writer.write("a.log", AWKWARD)
    assert start("--once", sink__batch_bytes="16KiB").process.wait(120) == 0
    assert_exactly_once(back_end, writer)

    sidecar = start(sink__batch_wait="1h").ready()
    writer.numbered(10)
    writer.write("c.out", ["the last words, with no line end"], end="")
    assert sidecar.stop() == 0
    assert_exactly_once(back_end, writer)


@sinks(back_ends.REMOTE)
def test_an_outage_through_rotation_and_a_restart_loses_nothing(back_end, start, writer):
    back_end.relay.cut()
    sidecar = start(rotate_bytes="16KiB", drain_timeout="1s").ready()
    writer.numbered(1500)
    wait_for(lambda: back_end.relay.refused >= 2, "a retry")
    assert sidecar.stop() == UNDELIVERED

    before = back_end.relay.refused
    sidecar = start().ready()
    wait_for(lambda: back_end.relay.refused > before, "an attempt")
    writer.numbered(10)
    back_end.relay.mend()
    wait_until_delivered(back_end, writer)
    assert sidecar.stop() == 0
    assert_exactly_once(back_end, writer)


@sinks(back_ends.REMOTE)
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_batch_whose_answer_was_lost_is_sent_again(back_end, start, writer, end):
    """A stop must also not wait for the answer beyond its deadline."""
    writer.numbered(10)
    sidecar = start(drain_timeout="1s", sink__timeout="1h").ready()
    wait_until_delivered(back_end, writer)
    back_end.relay.lose_answers()
    writer.numbered(200)
    wait_for(lambda: back_end.relay.lost_answers, "a lost answer")
    assert getattr(sidecar, end)() == {"kill": -9, "stop": UNDELIVERED}[end]

    back_end.relay.mend()
    writer.numbered(10)
    assert start("--once").process.wait(120) == 0
    wait_until_delivered(back_end, writer)
    found = back_end.lines()
    assert (found if back_end.drops_repeats else without_repeats(found)) == writer.written


@sinks(back_ends.REMOTE)
def test_a_backlog_of_rays_lines_keeps_to_the_back_ends_own_limits(back_end, start, logs):
    """With the fields that each repeats, a batch of them is over nearly every limit."""
    lines = [
        f"step {number:06} {'日本語' * 3} {'x' * 75}" for number in range(scaled(9000, 16_000))
    ]
    (session := logs / "session_2026-01-02_03-04-05_000006_7/logs").mkdir(parents=True)
    (session / WORKER).write_text("".join(f"{line}\n" for line in lines))
    sidecar = start("--once", labels=POD, drain_timeout="3m")
    assert sidecar.process.wait(240) == 0
    wait_for(lambda: len(back_end.read()) >= len(lines), "every line")
    assert [message for _, message in back_end.read()] == lines
    assert not re.search(r"is failing: (?!HTTP 429)|refused", sidecar.stderr)


@sinks(back_ends.OF_RECORDS)
def test_a_proxy_that_hangs_up_on_large_requests_blocks_nothing(back_end, start, writer):
    back_end.relay.hangs_up_above = 50_000
    noise = random.Random(0).randbytes
    writer.write("a.log", [noise(500).hex() for _ in range(150)])
    sidecar = start("--once", sink__timeout="3s", drain_timeout="3m")
    assert sidecar.process.wait(240) == 0
    wait_until_delivered(back_end, writer)
    assert without_repeats(back_end.lines()) == writer.written


@sinks([each for each in back_ends.OF_RECORDS if each is not back_ends.otlp_into_loki])
def test_a_record_of_any_age_is_stored(back_end, start, writer):
    days = -400, -20, -10, -3, -0.9, 0, 0.05, 30
    stamps = (time.strftime("%FT%TZ", time.gmtime(time.time() + 86400 * each)) for each in days)
    writer.write("a.log", [f"{stamp} INFO a line" for stamp in stamps])
    assert start("--once").process.wait(120) == 0
    wait_until_delivered(back_end, writer)
    assert sorted(back_end.lines()["a.log"]) == writer.written["a.log"]


@sinks(back_ends.OF_RECORDS)
def test_omitted_fields_never_leave(back_end, start, logs):
    line = json.dumps({"level": "error", "msg": "the-text", "a": "field-a", "b": "field-b"})
    (logs / "the-name.err").write_text(f"{line}\n")
    parts = b"the-text", b"the-name", b"offset", b"stderr", b"field-a", b"field-b"
    for omit, kept in (
        ("iostream, fields.a", [0, 1, 2, 5]),
        ("file,offset", [0, 3, 4, 5]),
        ("*", [0]),
    ):
        back_end.relay.sent.clear()
        settings = {"sink__omit": omit, "sink__compress": "none", "state_dir": logs.parent / omit}
        assert start("--once", **settings).process.wait(120) == 0
        assert [at for at, part in enumerate(parts) if part in back_end.relay.sent] == kept


@sinks(back_ends.REMOTE)
def test_check_stores_nothing_and_fails_when_a_batch_would(back_end, logs):
    settings = back_end.settings | {"env": CLOUD_CREDENTIALS, "dir": logs}
    for _ in range(2):
        assert (result := cli("check", **settings)).returncode == 0, result.stdout
    assert back_end.read() == []
    back_end.relay.cut()
    assert cli("check", sink__timeout="2s", **settings).returncode == 1


@sinks(back_ends.CHOOSY)
def test_a_refused_record_is_set_aside_and_holds_back_no_other(back_end, start, writer):
    writer.write("a.log", [*map(str, range(20)), back_end.refused_line, *map(str, range(20, 40))])
    sidecar = start("--once", multiline="off")
    sidecar.process.wait(120)
    writer.written["a.log"].remove(back_end.refused_line)
    assert_exactly_once(back_end, writer)
    assert back_end.refusal in sidecar.stderr
    pattern = Path(re.search(r"set aside in (\S+)", sidecar.stderr)[1])
    (aside,) = pattern.parent.glob(pattern.name)
    assert len("".join(f"{number}\n" for number in range(20))) in [
        row["offset"] for row in read_refused(aside)
    ]
