"""Every short cut gives what reading everything gives."""

import contextlib
import json
import random
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.prefilter import Prefilter
from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.logs.scan import Scanner
from logsidecar.inspection.logs.search import search
from logsidecar.inspection.logs.times import parse_time
from logsidecar.inspection.places.volume import Volume
from logsidecar.records.pipeline import Pipeline
from logsidecar.settings import load_settings
from logsidecar.streams.segments import FRAME_BYTES, Segments
from tests.inspection.support import archive, messages, moment, raw, ray_logs, stamped, worker
from tests.support.scale import scaled

SECONDS = 9000
GREPS = [
    "rare",
    "RARE",
    "(?i)RARE",
    "rare (1|2)|KeyError: 3",
    r"(?s)Traceback.*KeyError",
    r"in f7$",
    r'say "é"',
    "coloured",
    r"\d{4}7 ",
    "nowhere",
]


def ns(seconds):
    return round(moment(seconds).timestamp() * 1e6) * 1000


def story(seed):
    chance = random.Random(seed)
    yield ":job_id:01000000\n"
    for second in range(SECONDS):
        when, roll = second + seed / 10, chance.random()
        if roll < 0.001:
            yield f":task_name:task{second % 3}\n"
        elif roll < 0.002:
            yield f"rare {second}\n"
        elif roll < 0.003:
            yield json.dumps({"time": moment(when).isoformat(), "msg": 'say "é"'}) + "\n"
        elif roll < 0.004:
            yield stamped(when, "col\x1b[1moured")
        elif roll < 0.008:
            yield stamped(when, "failed", "ERROR") + "Traceback (most recent call last):\n"
            yield from (f'  File "a.py", line 1, in f{n}\n' for n in range(chance.randrange(900)))
            yield f"KeyError: {second}\n"
        elif roll < 0.1:
            yield "a print without a stamp\n"
        yield stamped(when, f"step {second:05} {'x' * chance.randrange(200)}")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """One file is archived, one is half archived, and no sidecar has seen the third."""
    path = tmp_path_factory.mktemp("stories")
    first, second, third = (ray_logs(path) / worker(pid) for pid in (1, 2, 3))
    first.write_text("".join(story(1)))
    text = "".join(story(2)).encode()
    second.write_bytes(text[: len(text) // 2])
    archive(path, disk_bytes="8MiB")
    with second.open("ab") as file:
        file.write(text[len(text) // 2 :])
    third.write_text("".join(story(3)))
    return path


def ask(directory, **query):
    chosen = load_settings({}, {"DIR": str(directory)})
    scanner = Scanner(Pipeline(chosen), Query(**query), Gaps())
    with contextlib.closing(Volume(chosen)) as volume:
        found = search(scanner, volume.readers(scanner.filter.wants))
        return [
            (e.time_ns, e.field("pid"), e.offset, e.field("task_name"), e.level, e.text)
            for e in found
        ]


@pytest.fixture(scope="module")
def everything(directory):
    return ask(directory)


def test_files_are_merged_by_time(everything):
    steps = [(text.split()[3], pid) for _, pid, _, _, _, text in everything if " step " in text]
    assert steps == [(f"{second:05}", pid) for second in range(SECONDS) for pid in (1, 2, 3)]


@settings(max_examples=scaled(12, 40))
@given(
    since=st.none() | st.integers(0, SECONDS),
    length=st.none() | st.integers(0, 3000),
    grep=st.none() | st.sampled_from(GREPS),
    level=st.sampled_from([None, None, "error"]),
    task=st.sampled_from([None, None, "task1"]),
    tail=st.none() | st.integers(0, 30) | st.integers(0, 9000),
)
def test_a_query_gives_what_filtering_everything_gives(
    directory, everything, since, length, grep, level, task, tail
):
    since_ns = None if since is None else ns(since)
    until_ns = None if length is None else ns((since or 0) + length)
    pattern = grep and re.compile(grep, re.MULTILINE)
    expected = [
        each
        for each in everything
        if (since_ns or 0) <= each[0] <= (until_ns or each[0])
        and task in (None, each[3])
        and level in (None, each[4])
        and (not pattern or pattern.search(each[5]))
    ]
    if tail is not None:
        expected = expected[max(0, len(expected) - tail) :]
    fields = {"task": [task]} if task else {}
    query = {"since_ns": since_ns, "until_ns": until_ns, "grep": pattern, "level": level}
    assert ask(directory, tail=tail, fields=fields, **query) == expected


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 2), (3, 3), (700, 700)])
def test_context_is_the_neighbours_in_the_same_file(directory, everything, before, after):
    own = [each for each in everything if each[1] == 1]
    hits = [index for index, each in enumerate(own) if "rare" in each[5]]
    near = {index for hit in hits for index in range(hit - before, hit + after + 1)}
    query = {"grep": re.compile("rare"), "before": before, "after": after, "fields": {"pid": ["1"]}}
    assert hits and ask(directory, **query) == [e for index, e in enumerate(own) if index in near]


@pytest.mark.parametrize("query", [{"tail": 100}, {"since_ns": ns(SECONDS - 60)}])
def test_the_end_is_found_without_reading_the_rest(logs, monkeypatch, query):
    lines = (stamped(second / 10, "x" * 200) for second in range(SECONDS * 10))
    (ray_logs(logs) / "raylet.out").write_text("".join(lines))
    archive(logs)
    frames, read_frame = [], Segments._read_frame
    monkeypatch.setattr(
        Segments, "_read_frame", lambda *args: frames.append(args) or read_frame(*args)
    )
    assert len(ask(logs, **query)) == query.get("tail", 600)
    assert 0 < len(frames) < 16  # of 80


@pytest.mark.parametrize("shift", range(-12, 3, 2))
def test_a_word_across_two_frames_is_found(logs, shift):
    filler = (b"x" * 63 + b"\n") * (FRAME_BYTES // 64)
    (logs / "app.log").write_bytes(
        (filler * 4)[: 4 * FRAME_BYTES + shift] + b"two words\n" + filler
    )
    assert len(ask(logs, grep=re.compile("two words"))) == 1


@given(
    st.lists(
        st.sampled_from([*"ab c|.?*+^$", "(", ")", "(?:", "(?!", "(?i:", "[ab]", "{0,2}", "ab"]),
        max_size=9,
    ),
    st.text("abAB c", max_size=8),
)
@settings(max_examples=scaled(500, 2000))
def test_no_match_is_missed_by_the_prefilter(tokens, text):
    with contextlib.suppress(re.error):
        pattern = re.compile("".join(tokens))
        if (prefilter := Prefilter.of(pattern)) and pattern.search(text):
            assert prefilter._first(text.encode()) is not None


def test_options_pick_by_writer(logs):
    directory = ray_logs(logs)
    (directory / "serve").mkdir()
    (directory / worker(1)).write_text(":job_id:01000000\n:actor_name:Trainer(rank=0)\na\n")
    (directory / worker(2, "ffffffff")).write_text(
        ":job_id:02000000\n:task_name:load\nb\n:task_name:save\nc\n"
    )
    (directory / "job-driver-nightly.log").write_text("d\n")
    (directory / "serve/controller_12.log").write_text(stamped(0, "e", "WARNING"))
    for arguments, expected in {
        "--job 01000000": "a",
        "--job 02000000 --job nightly": "bcd",
        "--pid 1": "a",
        "--actor trainer": "a",
        "--task s*e": "c",
        "--component worker --task load": "b",
        "--component serve_*": "e",
        "--level warn": "e",
        "Controller nightly": "de",
        "*.out": "abc",
    }.items():
        found = messages(logs, *arguments.split())
        assert "".join(sorted(message[-1] for message in found)) == expected, arguments


def test_grep_sees_the_fields_of_a_json_line_and_raw_gives_the_line(logs):
    line = b'{"msg": "paid", "order": "A-17"}\r\n'
    (logs / "app.log").write_bytes(b"before\n" + line + b"after\n")
    assert messages(logs, "--grep", "a-17", "-i") == ["paid"]
    assert raw(logs, "-F", "--grep", "A-17") == line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90s", "2026-03-02T11:58:30Z"),
        ("1h30m ago", "2026-03-02T10:30Z"),
        ("-2 days", "2026-02-28T12:00Z"),
        ("now", "2026-03-02T12:00Z"),
        ("today", "2026-03-01T23:00Z"),
        ("Yesterday", "2026-02-28T23:00Z"),
        ("9:30", "2026-03-02T08:30Z"),
        ("23:30:05", "2026-03-01T22:30:05Z"),
        ("2026-01-05", "2026-01-04T23:00Z"),
        ("2026-01-05 10:00:00,250", "2026-01-05T09:00:00.25Z"),
        ("2026-01-05T10:00:00z", "2026-01-05T10:00Z"),
        ("@1767225600", "2026-01-01T00:00Z"),
        ("1767225600", "2026-01-01T00:00Z"),
    ],
)
def test_times_as_people_type_them(text, expected):
    found = parse_time(text, ZoneInfo("Europe/Paris"), datetime(2026, 3, 2, 12, tzinfo=UTC))
    assert found == round(datetime.fromisoformat(expected).timestamp() * 1000) * 10**6


def test_the_tail_of_files_whose_stamps_are_ahead_of_the_clock(logs):
    for name in "ab":
        (logs / f"{name}.log").write_text("".join(stamped(4e9 + n, name) for n in range(5)))
    assert [message[-1] for message in messages(logs, "--tail", "4")] == list("abab")
