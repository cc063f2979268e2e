"""The commonest format has a shorter way through parsing, which must change nothing."""

import json

import pytest

from tests.records.decoding import decode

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
]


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
