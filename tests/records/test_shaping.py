"""OMIT and KEEP_JSON."""

import json

import pytest

from tests.records.decoding import WORKER, WRITTEN, decode

LINE = '{"time": "2026-01-02T03:04:05Z", "level": "warn", "msg": "hi", "trace_id": "ab", "n": 1.50}'


@pytest.mark.parametrize(
    "name", ["file", "stream", "offset", "level", "pid", "fields", "task_name"]
)
def test_omit_leaves_out_just_what_it_names(name):
    text = f":task_name:train\n{LINE}\nERROR: plain\n"
    whole = decode(text, file=WORKER)
    assert name in whole[0]
    expected = [{key: value for key, value in row.items() if key != name} for row in whole]
    assert decode(text, file=WORKER, sink__omit=name) == expected


def test_a_star_leaves_time_and_message_and_the_filters_still_see_the_rest():
    rows = decode("INFO: a\nERROR: b\n", file=WORKER, sink__omit="*", sink__level="error")
    assert rows == [{"time": WRITTEN, "message": "ERROR: b"}]


def test_single_keys_of_a_json_line():
    first, second = decode('{"msg":"a","x":1,"y":2}\n{"msg":"b","x":1}\n', sink__omit="fields.x")
    assert (first["fields"], "fields" in second) == ({"y": 2}, False)


def test_a_whole_json_line_still_gives_its_time_level_and_trace():
    (row,) = decode(f"{LINE}\n", sink__keep_json="true")
    assert (row["message"], row["level"], row["trace_id"]) == (LINE, "warning", "ab")
    assert (row["time"], "fields" in row) == ("2026-01-02T03:04:05.000000Z", False)


def test_a_whole_json_line_is_still_json_when_masked():
    line = r'{"msg": "Bearer \u0061bc", "msg": "Bearer \u0061bc", "password": 1234, "n": 1}'
    rows = decode(f"{line}\npassword=abc\n", sink__keep_json="true", sink__redact="true")
    masked = {"msg": "Bearer [REDACTED]", "password": "[REDACTED]", "n": 1}
    assert (json.loads(rows[0]["message"]), rows[1]["message"]) == (masked, "password=[REDACTED]")
