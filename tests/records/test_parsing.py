import json
import time
from datetime import datetime

import pytest

from tests.records.decoding import WRITTEN, WRITTEN_NS, Follower, decode

AT = "2026-12-25T02:19:29.065000Z"
AT_SECOND = "2026-12-25T02:19:29.000000Z"


@pytest.mark.parametrize(
    ("line", "time", "level"),
    [
        ("[2026-12-25 02:19:29,065 I 270 270] (raylet) main.cc:283: text", AT, "info"),
        ("[2026-12-25 02:19:29,065 C 270 270] main.cc:283: ERROR", AT, "fatal"),
        ("2026-12-25 02:19:29,065\tWARNING utils.py:307 -- text", AT, "warning"),
        ("INFO 2026-12-25 02:19:29,065 ERROR kzhbgvme -- GET / 200", AT, "info"),
        ("(shard pid=531) 2026-12-25 02:19:29,065\tERROR a.py:1 -- text", AT, "error"),
        ("2026-12-25 02:19:29,065 - my.module - DEBUG - text", AT, "debug"),
        ("2026-12-25 02:19:29,065 [CRITICAL] my.module: text", AT, "fatal"),
        ("2026-12-25 02:19:29,065:app:ERROR:text", AT, "error"),
        ("[2026-12-25 02:19:29,065][train][INFO] - text", AT, "info"),
        ("[2026-12-25 03:19:29 +0100] [17] [INFO] Booting worker", AT_SECOND, "info"),
        ("2026-12-25 02:19:29.065 | SUCCESS  | app:main:3 - text", AT, "info"),
        ("2026-12-25 02:19:29.065 [main] WARN  com.example.App - text", AT, "warning"),
        ("2026/12/25 02:19:29 [error] 7#7: text", AT_SECOND, "error"),
        ("2026-12-25T02:19:29.065Z\tinfo\tcontroller\ttext", AT, "info"),
        ("2026-12-24T18:19:29.065000999-08:00 text", AT, None),
        ("2026-12-25 02:19:29.065 UTC [7] FATAL: text", AT, "fatal"),
        ("2026-12-25 02:19:29 no error was seen", AT_SECOND, None),
        ("2026-12-25 02:19:29 the user saw an ERROR page", AT_SECOND, None),
        ("2026-12-25 02:19:29 INFORMAL talk", AT_SECOND, None),
        ("E1225 02:19:29.065000    7 server.go:12] text", AT, "error"),
        ("W20261225 02:19:29.065000 7 server.cc:12] text", AT, "warning"),
        ("[rank0]:[W1225 02:19:29.065000000 socket.cpp:4] text", AT, "warning"),
        ("I1231 23:00:00.000000 7 a.go:1] last year", "2025-12-31T23:00:00.000000Z", "info"),
        ("INFO 12-25 02:19:29 [engine.py:3] text", AT_SECOND, "info"),
        ('time="2026-12-25T02:19:29.065Z" level=warn msg="a level=error"', AT, "warning"),
        ("level=error ts=1798165169.065 msg=text", AT, "error"),
        ("WARNING:root:text", WRITTEN, "warning"),
        ("INFO:     Started server process [7]", WRITTEN, "info"),
        ("[ERROR] text", WRITTEN, "error"),
        ("ERROR rate is 3%", WRITTEN, None),
        ("loss=0.25 time=12.5 level=30", WRITTEN, None),
        ("2026-13-45 02:19:29,065 INFO no such day", WRITTEN, "info"),
        ("0001-01-01 00:00:00 no back end takes this", WRITTEN, None),
        ("{'a': 'python dict'}", WRITTEN, None),
        ('{"cut": "sho', WRITTEN, None),
        ('{"message": "half a pair \\ud83d"}', WRITTEN, None),
    ],
)
def test_a_text_line_keeps_its_text_and_gives_time_and_level(line, time, level):
    for record in decode(f"{line}\n{line}\n"):
        assert (record["message"], record["time"], record.get("level")) == (line, time, level)


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({"asctime": "2026-12-25 02:19:29,065", "levelname": "W"}, "warning"),
        ({"asctime": "2026-12-24 18:19:29,065", "timestamp_ns": 1798165169065000123}, None),
        ({"@timestamp": "2026-12-25T02:19:29.065Z", "log.level": "Error"}, "error"),
        ({"time": 1798165169065, "level": 50}, "error"),
        ({"ts": 1798165169.065, "level": "debug"}, "debug"),
        ({"timestamp": "1798165169.065", "severity": "CRITICAL"}, "fatal"),
        ({"time": 0.35, "ts": 1798165169065000, "level": ["odd"]}, None),
    ],
)
@pytest.mark.parametrize("key", ["message", "msg", "event"])
def test_a_json_line_gives_its_message_and_keeps_its_other_keys(key, fields, level):
    _, record = decode("text\n" + json.dumps({key: "\x1b[32mtwo\nlines", **fields}))
    assert (record["message"], record["time"], record.get("level")) == ("two\nlines", AT, level)
    assert record["fields"] == fields


@pytest.mark.parametrize(
    "line", ['{"traceId": "4bf9", "span_id": "f0"}', "trace_id=4bf9 spanID=f0"]
)
def test_trace_ids_become_fields_of_the_record(line):
    (record,) = decode(line, labels="trace_id=label")
    assert (record["message"], record["trace_id"], record["span_id"]) == (line, "4bf9", "f0")


def test_a_key_cannot_overwrite_the_records_own_fields():
    forged = dict.fromkeys(["file", "stream", "offset", "job_id", "notice", "fields", "team"], "x")
    assert decode(json.dumps({"message": "m", **forged}), labels="team=ml") == [
        {"time": WRITTEN, "message": "m", "offset": 0, "file": "app.log", "stream": "s1"}
        | {"team": "ml", "fields": forged}
    ]


@pytest.mark.parametrize("lines", [1, 100])
@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("NaN", "NaN"),
        ("[-Infinity, 1e999, 0.5]", ["-Infinity", "1e999", 0.5]),
        (str(2**64 - 1), 2**64 - 1),
        (str(2**64), str(2**64)),
        (str(-(2**63) - 1), str(-(2**63) - 1)),
        pytest.param("9" * 5000, "9" * 5000, id="5000 digits"),
        (str([[1]] * 50), [[1]] * 50),
    ],
)
def test_json_keeps_its_values(written, kept, lines):
    records = decode(f'{{"message": "m", "value": {written}}}\n' * lines)
    assert [record["fields"] for record in records] == [{"value": kept}] * lines


@pytest.mark.parametrize("depth", [40, 300, 20_000])
def test_deeply_nested_json_is_sent_as_it_is(depth):
    line = f'{{"message": "m", "value": {"[" * depth}{"]" * depth}}}'
    assert [record["message"] for record in decode(line)] == [line]


def test_parse_off_leaves_lines_alone():
    lines = ['{"message": "m"}', "2026-12-25 02:19:29,065 ERROR text"]
    records = decode("\n".join(lines), parse="off")
    assert [(r["message"], r["time"], r.get("level")) for r in records] == [
        (line, WRITTEN, None) for line in lines
    ]


@pytest.mark.parametrize(
    "stamp",
    ["25/Dec/2026:03:19:29 +0100", "Dec 25 02:19:29", "Fri Dec 25 02:19:29 2026", "1798165169"],
)
def test_a_pattern_reads_another_format_and_leaves_the_rest_to_auto(stamp):
    pattern = r"^(?P<file>\w+) <(?P<time>.*)> (?P<level>\w+)"
    own, other = decode(f"alice <{stamp}> warn hi\nERROR:root:text\n", parse=pattern)
    assert (own["time"], own["level"], own["file"]) == (AT_SECOND, "warning", "app.log")
    assert own["fields"]["file"] == "alice"
    assert other["level"] == "error"


def test_an_unstamped_line_has_the_time_of_the_mark_before_it():
    follower = Follower()
    follower.marks += [(3, WRITTEN_NS + 10**9), (4, WRITTEN_NS + 2 * 10**9)]
    assert [record["time"][17:19] for record in follower.write("a\nb\nc\n")] == ["00", "00", "02"]


@pytest.fixture(params=["setting", "process"])
def los_angeles(request, monkeypatch):
    if request.param == "setting":
        yield "America/Los_Angeles"
        return
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "PST8PDT,M3.2.0,M11.1.0")
        time.tzset()
        yield ""
    time.tzset()


@pytest.mark.parametrize(
    ("day", "local", "utc"),
    [
        ("2026-03-08", "01:59 03:00", "09:59 10:00"),
        (
            "2026-11-01",
            "00:59 01:10 01:09 01:59 01:00 01:40 02:00",
            "07:59 08:10 08:09 08:59 09:00 09:40 10:00",
        ),
    ],
)
def test_stamps_without_a_zone_cross_a_change_of_the_clocks(los_angeles, day, local, utc):
    follower = Follower(timezone=los_angeles)
    records = [follower.write(f"{day} {stamp}:00,000 INFO a\n")[0] for stamp in local.split()]
    assert [record["time"][11:16] for record in records] == utc.split()


@pytest.mark.parametrize("written", ["2026-11-01T08:30:01Z", "2026-11-01T09:30:01Z"])
def test_a_lone_stamp_in_the_repeated_hour_goes_by_when_it_was_written(los_angeles, written):
    written_ns = int(datetime.fromisoformat(written).timestamp()) * 10**9
    (record,) = decode("2026-11-01 01:30:00 a", timezone=los_angeles, written_ns=written_ns)
    assert record["time"][:16] == written[:16]
