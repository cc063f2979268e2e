import subprocess
import sys

import pytest

from logsidecar.records.model import CHUNK_BYTES, MAX_RECORD_BYTES
from tests.records.decoding import Follower, decode, messages
from tests.records.trace_samples import CHAIN, PYTHON, TRACES

each_trace = pytest.mark.parametrize(("trace", "level"), TRACES.values(), ids=TRACES)
ERROR_LINE = "ERROR 2026-12-25 02:20:00,910 app_Model kzhbgvme -- Request failed."


@each_trace
def test_a_trace_is_one_record_between_unrelated_prints(trace, level):
    records = decode(f"before\n{trace}\nafter\n  indented\n\nlast\n")
    assert messages(records) == ["before", trace, "after", "  indented", "", "last"]
    assert [record.get("level") for record in records] == [None, level, None, None, None, None]


@each_trace
def test_a_trace_is_one_record_when_it_arrives_byte_by_byte(trace, level):
    follower = Follower()
    records = [r for byte in f"{trace}\n".encode() for r in follower.write(bytes([byte]))]
    assert [(r["message"], r["level"]) for r in records + follower.wait(1.1)] == [(trace, level)]


@each_trace
def test_two_traces_in_a_row_are_two_records(trace, level):
    for other, _ in TRACES.values():
        assert messages(decode(f"{trace}\n{other}\n")) == [trace, other]


@pytest.mark.parametrize(
    "program",
    [
        "def f(): f()\nf()",
        "try: 1/0\nexcept Exception: raise ExceptionGroup('g', [KeyError(1), OSError(2)])",
        "raise ValueError('a') from KeyError('b')",
        "class oops(Exception): pass\nraise oops('a')",
        "import threading; threading.Thread(target=lambda: 1/0).start()",
        "import logging\ntry: 1/0\nexcept Exception: logging.exception('no luck')",
        "import faulthandler; faulthandler.dump_traceback()",
        "eval('1 +')",
    ],
)
def test_what_this_python_prints_is_one_record(program):
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert [(r["message"] + "\n", r["level"]) for r in decode(printed)] == [(printed, "error")]


@pytest.mark.parametrize(
    ("line", "joins"),
    [
        (ERROR_LINE, True),
        ("2026-12-25 02:20:00,910\tWARNING a.py:1 -- retrying", True),
        ("2026-12-25 02:20:00,910\tINFO a.py:1 -- the first attempt failed", True),
        ("2026-12-25 02:20:00,910 no level here", True),
        ("ERROR:root:no luck", True),
        ("2026-12-25 02:20:00,910\tINFO a.py:1 -- step 5 done", False),
        ("batch failed", False),
        ('{"level": "error"}', False),
    ],
)
def test_a_trace_joins_only_a_log_line_that_announces_it(line, joins):
    records = decode(f"{line}\n{PYTHON}\n")
    assert messages(records) == ([f"{line}\n{PYTHON}"] if joins else [line, PYTHON])
    assert records[-1]["level"] == "error"


def test_a_joined_trace_has_the_time_and_offset_of_its_announcement():
    _, record = decode(f"one\n{ERROR_LINE}\n{PYTHON}\n")
    assert (record["time"], record["offset"]) == ("2026-12-25T02:20:00.910000Z", 4)


@pytest.mark.parametrize(
    "text",
    [
        "config:\n  lr: 0.1\n\tlayers: 3\n\ndone",
        "ValueError: only printed\nnext",
        "panic: at the disco\n\nnext",
        "meet\n  at noon (sharp) or later\n  at the gate",
        "started ray::load() (pid=3)\nnext",
        "*** results ***\n1 0x10",
        f"{ERROR_LINE}\nnext",
    ],
)
def test_prints_that_resemble_a_trace_stay_apart(text):
    records = decode(text)
    assert messages(records) == text.split("\n")
    assert "level" not in records[-1]


def test_only_a_line_that_could_announce_a_trace_waits():
    follower = Follower()
    assert len(follower.write("a print\n2026-12-25 02:20:00,910\tINFO a.py:1 -- fine\n")) == 2
    assert follower.write(f"{ERROR_LINE}\n") == []
    assert messages(follower.wait(0.1)) == [ERROR_LINE]


def test_an_open_trace_is_sent_after_a_second_of_silence():
    follower = Follower()
    assert follower.write(f"{PYTHON}\n") + follower.wait(0.9) == []
    assert messages(follower.wait(0.2)) == [PYTHON]
    assert messages(follower.write("\tunrelated\n")) == ["\tunrelated"]


def test_a_trace_is_not_held_by_steady_prints_after_it():
    follower = Follower()
    records = follower.write(f"{PYTHON}\n")
    for _ in range(3):
        records += follower.wait(0.4) + follower.write("tick\n")
    assert messages(records) == [PYTHON, "tick", "tick", "tick"]


def test_the_rest_of_a_trace_that_was_sent_early_is_one_record():
    follower, cut = Follower(), CHAIN.index("    try:")
    first = follower.write(CHAIN[:cut]) + follower.finish()
    second = follower.write(CHAIN[cut:] + "\n") + follower.finish()
    assert messages(first + second) == [CHAIN[: cut - 1], CHAIN[cut:]]
    assert second[0]["level"] == "error"


@pytest.mark.parametrize("frame", ['  File "é.py", line 1, in f\n', " x\n"])
def test_an_oversized_trace_is_split_into_marked_parts(frame):
    trace = f"{ERROR_LINE}\nTraceback (most recent call last):\n{frame * 20_000}KeyError: 1"
    *parts, after = decode(f"{trace}\nafter\n")
    assert "".join(messages(parts)) == trace
    assert max(len(message.encode()) for message in messages(parts)) <= MAX_RECORD_BYTES
    assert [part["part"] for part in parts] == list(range(1, len(parts) + 1))
    assert ["continued" in part for part in parts] == [True] * (len(parts) - 1) + [False]
    assert {(p["time"], p["level"]) for p in parts} == {("2026-12-25T02:20:00.910000Z", "error")}
    assert "part" not in after


def test_an_open_trace_gives_way_when_a_whole_chunk_cannot_end_it():
    assert messages(Follower().write(f"{PYTHON}\n".encode() + bytes(CHUNK_BYTES))) == [PYTHON]


def test_multiline_off_sends_each_line():
    assert messages(decode(PYTHON, multiline="off")) == PYTHON.split("\n")


def test_a_pattern_names_the_first_line_of_each_record():
    follower = Follower(multiline=r"^>")
    assert messages(follower.write("stray\n> a\nb\n\n> c\n> d\ne\n")) == [
        "stray",
        "> a\nb\n",
        "> c",
    ]
    assert messages(follower.wait(1.1)) == ["> d\ne"]


def test_a_group_left_open_under_another_setting_is_forgotten():
    before, after = Follower(multiline="^>"), Follower()
    before.write("> a\n")
    before.finish()
    after.context = before.context
    assert messages(after.write("b\nc\n")) == ["b", "c"]
