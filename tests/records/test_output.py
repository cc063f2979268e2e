import json

import pytest

from logsidecar.records.encoding import epoch_ns, ndjson, record_ids
from logsidecar.records.model import Records
from logsidecar.records.text import TextFormatter
from tests.records.decoding import WRITTEN, WRITTEN_NS

HOSTILE = [
    "\x1b]0;title\x07\x1b[2J",
    "\x9b2J \x85 \u2028 \u202e",
    '"}\n{"time":"forged","message":"x"}',
    "back\\",
    "over\rwritten \x7f %s",
    "",
]


def run_of(texts, file="app.log"):
    count = len(texts)
    common = {"file": file, "stream": "s1"}
    return Records(common, list(range(count)), texts, [WRITTEN] * count, [None] * count)


@pytest.mark.parametrize("texts", [HOSTILE, *([text] for text in HOSTILE)])
def test_text_cannot_forge_a_json_record_or_drive_a_terminal(texts):
    encoded = ndjson([run_of([]), run_of(texts, file='a"\n\x9b.log')]).decode()
    assert [json.loads(line)["message"] for line in encoded.splitlines()] == texts
    assert not set(encoded) & set("\x1b\x07\x9b\r")


def test_text_output_is_printable_and_every_line_names_its_file():
    lines = TextFormatter(colour=False).format([run_of(HOSTILE, "a\n\x1b.log")]).split("\n")[:-1]
    assert len(lines) == len(HOSTILE) + 1
    assert all(line.isprintable() and line.startswith("a\\n\\x1b | ") for line in lines)


def test_text_output_shows_the_trace_of_a_json_line():
    run = run_of(["failed"])
    run.extras[0] = {"fields": {"exc_text": "Traceback\nKeyError"}}
    shown = TextFormatter(colour=False).format([run])
    assert shown == "app | failed\napp | Traceback\napp | KeyError\n"


def test_times_as_numbers_keep_their_microseconds():
    run = run_of(["a", "b"])
    run.times[1] = "2026-12-25T12:00:00.999999Z"
    assert epoch_ns(run) == [WRITTEN_NS, WRITTEN_NS + 999_999_000]


def test_an_id_depends_on_offset_and_text():
    assert len({*record_ids(run_of(["a", "a"])), *record_ids(run_of(["b", "a"]))}) == 3
