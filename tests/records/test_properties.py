"""What must hold for any input. The follower saves and reloads its context at every step."""

import json
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logsidecar.records.model import MAX_RECORD_BYTES
from tests.records.decoding import SESSION, WORKER, Follower, decode, messages
from tests.records.trace_samples import TRACES, prefixed
from tests.support.scale import scaled
from tests.support.sidecar import REPOSITORY

TRACE_TEXTS = [f"{trace}\n" for trace, _ in TRACES.values()]
TRACE_LINES = sorted({line for trace in TRACE_TEXTS for line in trace.splitlines(keepends=True)})
LOG_LINES = [
    "a print é🙂\n",
    "\n",
    "2026-11-01 01:50:00,000\tERROR a.py:1 -- failed\n",
    "2026-11-01 01:10:00,000\tINFO a.py:1 -- fine\n",
    "E1225 02:19:29.065000 7 a.go:1] text\n",
    "level=warn ts=1798165169\n",
]
ODDITIES = [
    *("half", "\r", "\r\n", "  ", "\r 10%", "\r 20%", "\0\0", "\ufeff", "\x1b[31m", "\x1b[A\n"),
    *(":task_name:a\n", ":task_name:b\n", ":job_id:01000000\n", '{"msg": "m", "n": NaN}\n'),
]
LARGE = ["é" * (MAX_RECORD_BYTES // 2 - 2), '  File "a.py", line 1, in f\n' * 2100]
OPTIONS = [
    {},
    {"file": f"{SESSION}/logs/monitor.log"},
    {"multiline": r"^\S"},
    {"multiline": "off", "parse": "off"},
    {"sink__repeats": "1m", "sink__rate_limit": 5, "sink__drop": "Key", "sink__redact": "true"},
]


def texts(*kinds):
    return st.lists(st.one_of(*map(st.sampled_from, kinds)), max_size=25).map("".join)


def assert_same_in_any_pieces(data, seed, options):
    options = {"file": WORKER, "timezone": "America/Los_Angeles"} | options
    follower, chance, records, start = Follower(**options), random.Random(seed), [], 0
    while start < len(data):
        size = chance.choice([1, 2, 7, 60, 500]) * (1 + len(data) // 5000)
        records += follower.write(data[start : start + size])
        start += size
    assert records + follower.finish() == decode(data, **options)
    offsets = [record["offset"] for record in records]
    assert offsets == sorted(set(offsets))


@settings(max_examples=scaled(200, 600))
@given(
    texts(TRACE_TEXTS, TRACE_LINES, LOG_LINES, ODDITIES),
    st.sampled_from(["utf-8", "utf-8", "utf-16"]),
    st.integers(),
    st.sampled_from(OPTIONS),
)
def test_chunk_boundaries_and_restarts_change_nothing(text, encoding, seed, options):
    assert_same_in_any_pieces(text.encode(encoding), seed, options)


@pytest.mark.parametrize("before", ["", "3: ", "ERROR 03-01 14:30:05 [core.py:710] "])
def test_a_trace_is_found_in_the_middle_of_a_chunk_as_at_its_end(before):
    for trace, _ in TRACES.values():
        lines = f"{prefixed(before, trace)}\na\nb\nc\n".splitlines(keepends=True)
        for first in range(len(lines)):
            follower = Follower()
            records = [each for line in lines[first:] for each in follower.write(line)]
            assert records + follower.finish() == decode("".join(lines[first:]))


@settings(max_examples=40)
@given(texts(TRACE_LINES, ODDITIES, LARGE), st.integers(), st.sampled_from(OPTIONS))
def test_nor_do_they_change_how_large_records_are_split(text, seed, options):
    assert_same_in_any_pieces(text.encode(), seed, options)


@settings(max_examples=scaled(100, 300))
@given(texts(TRACE_TEXTS, TRACE_LINES, LOG_LINES), st.randoms(use_true_random=False))
def test_no_text_is_lost_whenever_the_writer_pauses(text, chance):
    follower, records = Follower(), []
    for line in text.splitlines(keepends=True):
        records += follower.write(line) + follower.wait(chance.choice([0, 0, 0.5, 2]))
    assert "".join(f"{message}\n" for message in messages(records + follower.wait(2))) == text


@pytest.mark.parametrize("options", OPTIONS)
def test_damaged_lines_and_binary_data_crash_nothing(options):
    chance = random.Random(3)
    json_line = json.dumps({"msg": "m", "time": "2026-12-25T02:19:29+01:00", "level": 30}) + "\n"
    seeds = [line.encode() for line in [*TRACE_LINES, *LOG_LINES * 9, *ODDITIES, *[json_line] * 30]]
    data = bytearray(b"".join(chance.choices(seeds, k=20_000)))
    for _ in range(20_000):
        position = chance.randrange(len(data))
        data[position] = chance.choice([chance.randrange(256), *b'0129:"[{-e'])
    records = decode(bytes(data) + chance.randbytes(300_000), **{"file": WORKER} | options)
    assert records
    assert all(len(record["time"]) == 27 for record in records)


# A pattern that is quadratic in one line of the largest size takes seconds, and there are
# hundreds of such lines here, so the kernel's limit on CPU time ends the run.
PROVOKE_BACKTRACKING = """
import resource
from tests.records.decoding import WORKER, Follower, decode
from tests.records.trace_samples import TRACES
from tests.support.scale import scaled
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
fillers = [
    " ", "a", "1", "A.", "(", "[", "\\\\", '"', "a=", 'a="', "://", "a:", "( pid=1", "ray::",
    "() (pid=", "Error", "\\x1b[", ":task_name:", '":task_name:', "[0x1", "bearer ",
    "password", "\\r",
]
starts = ["", "a=", "{", "2026-12-25 02:19:29", "  File \\"", "\\tat ", "*** SIGA ", "goroutine 1 "]
follower = Follower(file=WORKER, sink__redact="true", sink__repeats="1m")
for filler in fillers[:: scaled(3, 1)]:
    line = filler * (60_000 // len(filler)) + "!\\n"
    for start in starts:
        follower.write(start + line)
    for trace, _ in TRACES.values():
        lines = trace.splitlines(keepends=True)
        follower.write("".join(lines[: len(lines) // 2]) + line)
"""


def test_no_pattern_is_worse_than_linear():
    subprocess.run([sys.executable, "-c", PROVOKE_BACKTRACKING], cwd=REPOSITORY, check=True)
