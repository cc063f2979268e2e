import pytest

from logsidecar.records.model import CHUNK_RECORDS, MAX_RECORD_BYTES, Timing
from tests.records.decoding import WORKER, WRITTEN_NS, Follower, decode, messages
from tests.records.trace_samples import CHAIN

CLEAN = (
    f":job_id:01000000\n2026-12-25 02:19:22,170\tERROR a.py:1 -- café 🙂\n{CHAIN}\n"
    '{"msg": "上\u0a00", "level": "warn"}\n\nlast\n'
)
SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "crcrlf": CLEAN.replace("\n", "\r\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16-le": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no final newline": CLEAN[:-1].encode(),
    "colours": "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in CLEAN.splitlines()).encode(),
    "nul runs": bytes(300_000) + CLEAN.replace("\n", "\n\0\0\0").encode(),
}


def without_offsets(records):
    return [record | {"offset": None} for record in records]


@pytest.mark.parametrize("data", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_it_is_really_saved_gives_the_records_of_a_clean_one(data):
    expected = decode(CLEAN, file=WORKER)
    assert len(expected) == 4
    assert without_offsets(decode(data, file=WORKER)) == without_offsets(expected)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"caf\xe9 au lait\nnext\n", [(0, "caf\ufffd au lait"), (13, "next")]),
        (b"a\xf0\x9f\nb\n", [(0, "a\ufffd"), (4, "b")]),
        ("é\r\n\x1b[32mb\x1b[0m\nc".encode(), [(0, "é"), (4, "b"), (15, "c")]),
        (b"\0\0a\0b\nc\n", [(2, "ab"), (6, "c")]),
        ("\ufeffa🙂\nb\n".encode("utf-16-le"), [(0, "a🙂"), (10, "b")]),
        (b"\xff\xfe\x00\xd8a\0\n\0b", [(0, "\ufffda"), (8, "\ufffd")]),
        ("a\u2028b\x85c\x0cd\n".encode(), [(0, "a\u2028b\x85c\x0cd")]),
        (b"\r 10%|#\r 50%|##\r100%|###\n", [(16, "100%|###")]),
        (b"step 1\rstep 2\r      \r\nnext\n", [(7, "step 2"), (22, "next")]),
        (b"\r 1/9 a\x1b[A\n\r 2/9 b\x1b[A\n\r 3/9 c\n", [(23, " 3/9 c")]),
        (b'{"msg": "a"}\r{"msg": "b"}\r', [(0, "a"), (13, "b")]),
        (b"saved model\r 10%\r 20%\n", [(0, "saved model"), (17, " 20%")]),
        (
            b"2026/12/25 02:19:22 a\r2026/12/25 02:19:23 b\r",
            [(0, "2026/12/25 02:19:22 a"), (22, "2026/12/25 02:19:23 b")],
        ),
    ],
)
def test_lines_and_their_offsets(data, expected):
    assert [(record["offset"], record["message"]) for record in decode(data)] == expected


def test_utf16_is_read_from_the_middle_of_a_stream():
    follower = Follower()
    follower.offset, follower.context = 100, follower.pipeline.context_at(b"\xff\xfea\0", {})
    assert messages(follower.write("é\n".encode("utf-16-le"))) == ["é"]


def test_a_name_that_is_not_utf8_is_spelled_out():
    assert decode("a\n", file="caf\udce9.log")[0]["file"] == "caf\\xe9.log"


def test_a_half_line_waits_for_its_end():
    follower = Follower()
    assert follower.write("ha") + follower.wait(2.9) == []
    assert messages(follower.write("lf\n")) == ["half"]


def test_a_half_line_is_sent_after_three_seconds_and_its_newline_is_no_record():
    follower = Follower()
    assert messages(follower.write("half") + follower.wait(3.1)) == ["half"]
    assert messages(follower.write("\n\nnext\n")) == ["", "next"]


def test_a_half_character_waits_for_its_other_half():
    follower = Follower()
    assert messages(follower.write(b"caf\xc3") + follower.wait(100)) == ["caf"]
    assert messages(follower.write(b"\xa9\n")) == ["é"]


def test_a_line_that_never_stops_growing_is_sent_now_and_then():
    follower = Follower()
    records = [record for _ in range(70) for record in follower.write(".") + follower.wait(1)]
    assert len(records) == 2
    assert "".join(messages(records + follower.finish())) == "." * 70


@pytest.mark.parametrize("form", ["\r{}", "{}\r"])
@pytest.mark.parametrize("interval_s", [0.05, 0.5, 5])
def test_a_progress_bar_gives_its_latest_state_now_and_then(form, interval_s):
    follower, count, shown = Follower(), int(600 / interval_s), 0
    for step in range(count):
        records = follower.write(form.format(f"epoch: {step}/{count}")) + follower.wait(interval_s)
        for message in messages(records):
            assert message in (f"epoch: {step}/{count}", f"epoch: {step - 1}/{count}")
        shown += len(records)
        assert len(follower.pending) < 100
    assert 9 <= shown <= 15
    ending = follower.write(f"\repoch: {count}/{count}\n")
    assert messages(ending) == [f"epoch: {count}/{count}"]


def test_a_backlog_of_redraws_is_one_record():
    bar = "".join(f"\r{step}/50000 |{'█' * 10}|" for step in range(50_001))
    assert messages(decode(bar)) == [f"50000/50000 |{'█' * 10}|"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("filler", ["x", "é", "a🙂"])
def test_a_long_line_is_split_at_characters_and_marked(filler, encoding):
    line = "2026-12-25 02:19:22,170\tWARNING " + filler * 300_000
    *parts, after = decode(f"{line}\nafter\n".encode(encoding))
    assert "".join(messages(parts)) == line
    assert max(len(message.encode()) for message in messages(parts)) <= MAX_RECORD_BYTES
    assert [part["part"] for part in parts] == list(range(1, len(parts) + 1))
    assert ["continued" in part for part in parts] == [True] * (len(parts) - 1) + [False]
    assert {(p["time"], p["level"]) for p in parts} == {("2026-12-25T02:19:22.170000Z", "warning")}
    assert after["message"] == "after" and "part" not in after


@pytest.mark.parametrize("ending", ["\n", "\r\n", ""])
def test_the_limit_is_exact(ending):
    assert [r.get("part") for r in decode("x" * MAX_RECORD_BYTES + ending)] == [None]
    assert [r.get("part") for r in decode("x" * (MAX_RECORD_BYTES + 1) + ending)] == [1, 2]


def test_bad_bytes_cannot_swell_a_record_to_lokis_limit():
    assert max(len(m.encode()) for m in messages(decode(b"\xe9" * 500_000))) < 256_000


@pytest.mark.parametrize("line", [b"\n", b"\0a\n"])
def test_a_chunk_of_short_lines_is_taken_in_steps(line):
    follower, data = Follower(), line * 10_000
    timing = Timing(WRITTEN_NS, 0, 0, final=True)
    decoded = follower.pipeline.decode(follower.source, (0, data, follower.marks), {}, timing)
    assert sum(map(len, decoded.records)) == CHUNK_RECORDS
    assert len(decode(data)) == 10_000
