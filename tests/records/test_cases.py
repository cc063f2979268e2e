"""Short logs of ML jobs. Those named `real-` are programs' own output, and the others are made up.

What is expected of them is model-labelled: each record's lines, its level and the start of its
time where these are beyond doubt, and what `logs --errors` shows.
"""

import json
from pathlib import Path

import pytest

from tests.records.decoding import Follower, decode
from tests.support.sidecar import cli

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_records(name):
    data, expected = (CASES / f"{name}.log").read_bytes(), EXPECTED[name]["records"]
    records = decode(data)
    ends = [*(record["offset"] for record in records[1:]), len(data)]
    lines = [
        data[each["offset"] : end].count(b"\n") for each, end in zip(records, ends, strict=True)
    ]
    assert lines == [each["lines"] for each in expected]
    for record, wanted in zip(records, expected, strict=True):
        assert record.get("level") == wanted.get("level", record.get("level"))
        assert record["time"].startswith(wanted.get("time", ""))

    follower = Follower()
    one_by_one = [each for line in data.splitlines(keepends=True) for each in follower.write(line)]
    assert one_by_one + follower.finish() == records


@pytest.mark.parametrize("name", [name for name in EXPECTED if "show" in EXPECTED[name]])
def test_errors(name):
    listed = cli("logs", CASES / f"{name}.log", "--errors", "--json").stdout.splitlines()
    headlines = [json.loads(line)["error"] for line in listed]
    assert [text for text in EXPECTED[name]["show"] if text not in "\n".join(headlines)] == []
    assert len(headlines) == EXPECTED[name].get("distinct", len(headlines))
