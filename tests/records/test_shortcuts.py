"""Each shorter way through decoding gives what the general one does."""

import itertools
import json
import random
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from benchmarks.lines import Text
from logsidecar.records import grammars, hints, json_lines, parsing, ray_fields, redaction, storms
from logsidecar.records.clock import Clock
from logsidecar.records.formats import heads
from tests.records.decoding import SESSION, WORKER, Follower, decode

USUAL = "2026-11-01 00:59:58,001\tINFO a.py:1 -- 100% done"
LINES = [
    "[2026-11-01 00:59:59,999 W 7 7] a.cc:1: %d %b %",
    "2026-11-01 03:00:00,000 - CRITICAL - in another hour",
    "2026-11-01 01:30:00,500 [ERROR] in the hour that is repeated",
    "2026-02-30 00:00:00,000 INFO on no day",
    "2026-11-01 00:10:00,123 -0300 WARN with a zone",
    "2026-11-01 00:10:00,123456 DEBUG in microseconds",
    "2026-11-01 00:10:00,123 INFORMAL is no level",
    "2026-11-01 00:10:00,123 app ERROR after a name",
    '{"asctime": "2026-11-01 00:20:00,250", "levelname": "ERROR", "message": "50%"}',
    "E1101 00:30:00.000001 7 a.cc:1] glog",
    "printed",
    "2026-11-01 00:10:60,123 INFO in no second",
    "2026-11-01 00:1x:00.123 INFO in no minute",
]


CASES = sorted((Path(__file__).parent / "cases").glob("*.log"))
ODD = [line for case in CASES for line in case.read_text(errors="replace").splitlines()]
ODD += [*LINES, *(sample for head in heads.HEADS for sample, *_ in head.samples)]
SEEDS = range(8)


def mixed(seed, common, odd, share=0.1):
    chance, text = random.Random(seed), Text(seed)
    return [
        chance.choice(odd) + "\n" if chance.random() < share else common(text, serial)
        for serial in range(600)
    ]


def in_chunks(lines, **settings):
    """The records, and the context after each chunk."""
    follower, seen = Follower(timezone="America/Los_Angeles", **settings), []
    for start in range(0, len(lines), 100):
        seen += [*follower.write("".join(lines[start : start + 100])), follower.context]
    return seen + follower.finish()


def outcomes(monkeypatch, module, name):
    """Collects what a function returns, to show that a shortcut was taken."""
    function, seen = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *given: seen.append(function(*given)) or seen[-1])
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_the_usual_head(seed, monkeypatch):
    lines = mixed(seed, (Text.python, Text.cpp, Text.loguru)[seed % 3], ODD)
    rests = outcomes(monkeypatch, parsing, "_parse_usual")
    short = in_chunks(lines)
    assert any(rest is not None for rest in rests)
    monkeypatch.setattr(parsing, "_parse_usual", lambda *_: None)
    assert in_chunks(lines) == short


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chunk_of_json_lines(seed, monkeypatch):
    odd = [form for line in ODD for form in ("{" + line, json.dumps({"message": line}))]
    lines, file = (
        mixed(seed, Text.json, odd, 0.8),
        (WORKER, f"{SESSION}/logs/monitor.log")[seed % 2],
    )
    verdicts = outcomes(monkeypatch, grammars, "all_begin_with_a_brace")
    short = in_chunks(lines, file=file)
    assert any(verdicts)
    for module in (grammars, json_lines):
        monkeypatch.setattr(module, "all_begin_with_a_brace", lambda *_: False)
    assert in_chunks(lines, file=file) == short


@pytest.mark.parametrize("fraction", [",500", ".123"])
def test_a_column_of_usual_stamps(fraction):
    chance, columns = random.Random(fraction), []
    for start in ("2026-07-01 10:0", "2026-11-01 01:0", "2026-02-30 10:0"):
        stamps = [f"{start}{at // 9}:{at * 2:02}{fraction}" for at in range(30)]
        columns.append(stamps)
        for at, other in itertools.product(range(len(stamps[0])), "7x\n\N{ARABIC-INDIC DIGIT ONE}"):
            row, odd = chance.choice((0, 7, -1)), stamps[:]
            odd[row] = odd[row][:at] + other + odd[row][at + 1 :]
            columns.append(odd)
    zone, written = ZoneInfo("America/Los_Angeles"), ["2026-11-02T00:00:00.000000Z"] * 30
    taken = [(each, times) for each in columns if (times := Clock(zone, {}).usual_stamps(each))]
    assert len(taken) > 1
    for column, times in taken:
        assert Clock(zone, {}).read(column, written) == times


@pytest.mark.parametrize("seed", SEEDS)
def test_heads_that_are_alike(seed, monkeypatch):
    night = [f"INFO 11-01 {at} [a.py:1] text" for at in ("01:00:05", "01:59:05", "02:00:00")]
    lines = mixed(seed, Text.ml, [*ODD, *night * 100, *["error: nan", "error: text"] * 20], 0.7)
    short, parse_heads = in_chunks(lines), parsing._parse_heads

    def one_by_one(records, texts, clock):
        for index, text in texts.items():
            parse_heads(records, {index: text}, clock)

    monkeypatch.setattr(parsing, "_parse_heads", one_by_one)
    assert in_chunks(lines) == short


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chunk_without_repeats(seed, monkeypatch):
    lines, chance = (
        mixed(seed, Text.ml, ["done", "done 12:00:01", "done 12:00:02"], 0.02),
        random.Random(seed),
    )
    for at in (100, 201, 307, chance.randrange(400, 500), chance.randrange(500, 600)):
        lines[at] = lines[at - chance.randrange(1, 11)]
    verdicts = outcomes(monkeypatch, storms, "_may_repeat")
    short = in_chunks(lines, sink__repeats="1m")
    assert not all(verdicts)
    monkeypatch.setattr(storms, "_may_repeat", lambda rows: True)
    assert in_chunks(lines, sink__repeats="1m") == short


@pytest.mark.parametrize("seed", SEEDS)
def test_only_suspects_are_searched_for_secrets(seed, monkeypatch):
    names = (
        "api_key API_\N{KELVIN SIGN}EY hf_token authToken token_2 tokens max_tokens keys --token"
    )
    names += " pa\u017f\u017fword secret MY_KEY --wandb-key Bearer é_token key ?sig https://a:b@c"
    odd = []
    for name in names.split():
        odd += [f"{name}{gap}abcd1234efgh5678 keys" for gap in ("=", ": ", " ", "")]
        odd += [json.dumps({"message": "é\0\n", "a": {name: "abcd1234"}, "b": [name, "abcd1234"]})]
    lines = mixed(seed, Text.ml, odd, 0.4)
    short = in_chunks(lines, sink__redact="true")
    assert redaction.MASK in str(short)
    monkeypatch.setattr(redaction.Redactor, "_suspects", lambda _, texts: range(len(texts)))
    assert in_chunks(lines, sink__redact="true") == short


@pytest.mark.parametrize("seed", SEEDS)
def test_serves_lines_are_sought_only_where_their_shape_is(seed, monkeypatch):
    lines = mixed(seed, Text.python, [Text(0).serve(0)[:-1]] * len(ODD) + ODD, 0.02)
    short = in_chunks(lines, file=WORKER)
    assert "request_id" in str(short)
    monkeypatch.setattr(ray_fields, "has_shape", lambda *_: True)
    assert in_chunks(lines, file=WORKER) == short


@pytest.mark.parametrize("seed", SEEDS)
def test_hints_are_found_across_the_blocks_of_a_search(seed):
    text = "".join(random.Random(seed).choices("ab\né", (20, 20, 1, 1), k=70_000))
    wanted = ["aaab", "abbb"]  # neither overlaps itself
    expected = [at for at in range(len(text)) if text[at : at + 4] in wanted]
    assert sorted(hints.positions(hints.as_ascii(text), wanted)) == expected


def among(neighbour, line):
    text = "".join(f"{each}\n" for each in [neighbour] * 40 + [line] + [neighbour] * 40)
    record = decode(text, timezone="America/Los_Angeles", multiline="off")[40]
    return {key: value for key, value in record.items() if key != "offset"}


@pytest.mark.parametrize("line", [USUAL, *LINES])
def test_a_line_is_read_alike_among_usual_lines_and_among_others(line):
    assert among(USUAL, line) == among("printed", line)


@pytest.mark.parametrize("minutes", [1, 3, 50])
@pytest.mark.parametrize("form", ["{} INFO x", '{{"asctime": "{}", "message": "x"}}'])
def test_each_of_many_usual_stamps_gets_its_own_time(form, minutes):
    clocks = [f"{index % minutes:02}:{index % 60:02},{index:03}" for index in range(200)]
    text = "".join(form.format(f"2026-07-01 10:{clock}") + "\n" for clock in clocks)
    times = [record["time"] for record in decode(text, timezone="Europe/Berlin")]
    assert times == [f"2026-07-01T08:{clock.replace(',', '.')}000Z" for clock in clocks]


def test_a_field_with_two_stamps_in_it_shifts_no_other_time():
    stamps = ["2026-07-01 10:00:00,000\n2026-07-01 10:00:01,000", "2026-07-01 10:00:02,000"]
    records = decode("".join(json.dumps({"asctime": each}) + "\n" for each in stamps))
    assert records[1]["time"] == "2026-07-01T10:00:02.000000Z"
