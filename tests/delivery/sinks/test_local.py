"""The `file` and `stdout` sinks."""

import asyncio
import os
import pty
import subprocess

import pytest

from logsidecar.delivery.sink import Outage
from logsidecar.records.encoding import ndjson
from tests.delivery.sinks.support.direct import records
from tests.support.sidecar import LOGSIDECAR, cli, environment, messages


@pytest.fixture
def output(tmp_path):
    return tmp_path / "new directory" / "out.ndjson"


@pytest.mark.parametrize(
    "left",
    [
        lambda data: data,
        lambda data: data[:-9],
        lambda data: bytes(20) + data[20:50] + bytes(9),
        lambda data: data.replace(b"{", b'{"old_label":"x",'),
    ],
    ids=["whole", "torn", "power cut", "other labels"],
)
def test_what_a_crashed_attempt_left_is_taken_back(drive, output, left):
    driver = drive(output.as_uri())
    driver.send(records("a"))
    batch = driver.batch(records("bc", start=2))
    with output.open("ab") as file:
        file.write(left(ndjson(batch.records)))
    drive(output.as_uri()).send(batch)
    assert messages(output) == ["a", "b", "c"]


def test_lines_of_another_writer_are_never_taken_back(drive, output):
    driver = drive(output.as_uri())
    batch = driver.batch(records("a"))
    output.write_text('{"message":"theirs"}')
    driver.send(batch)
    assert messages(output) == ["theirs", "a"]


def test_follows_a_rotated_output(drive, output):
    driver = drive(output.as_uri())
    driver.send(records("a"))
    rotated = output.rename(output.with_suffix(".1"))
    driver.send(records("b", start=2))
    assert (messages(rotated), messages(output)) == (["a"], ["b"])


def test_an_unwritable_path_is_an_outage(drive, output):
    output.parent.touch()
    driver = drive(output.as_uri())
    with pytest.raises(Outage, match="not a directory"):
        driver.check()
    with pytest.raises(Outage, match="cannot write"):
        driver.send(records("a"))


def test_a_stalled_pipe_gets_each_byte_once_across_cancelled_attempts(drive, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    driver = drive(pipe.as_uri())
    batch = driver.batch(records(map(str, range(5000))))
    with pytest.raises(Outage, match="nothing reads it"):
        driver.send(batch)
    with open(os.open(pipe, os.O_RDWR), "rb") as reader:
        request = driver.sink.encode(batch)
        following = driver.sink.encode(driver.batch(last := records(["last"])))
        with pytest.raises(TimeoutError):
            driver.run(asyncio.wait_for(driver.sink.send(request), 0.1))
        expected = ndjson([*batch.records, last])

        async def retry_while_reading():
            reading = asyncio.get_running_loop().run_in_executor(None, reader.read, len(expected))
            await driver.sink.send(request)
            await driver.sink.send(following)
            return await reading

        assert driver.run(retry_while_reading()) == expected


def test_stdout_is_prefixed_text_that_cannot_drive_a_terminal(logs):
    (logs / "app.log").write_text("one\ntwo\x1b]0;title\x07\x08\n")
    lines = cli("run", logs, "--once").stdout.splitlines()
    assert lines[0] == "app | one"
    assert lines[1].startswith("app | two")
    assert all(map(str.isprintable, lines))


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_stdout_is_coloured_on_a_terminal(logs, variables, coloured):
    (logs / "app.log").write_text("one\n")
    screen, terminal = pty.openpty()
    env = environment({"TERM": "xterm", "NO_COLOR": ""} | variables)
    subprocess.run([*LOGSIDECAR, "run", logs, "--once"], env=env, stdout=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"one" in shown
    assert (b"\x1b[" in shown) == coloured


@pytest.mark.parametrize("format_name", ["json", "text"])
@pytest.mark.parametrize("share", [0, 0.1, 0.25, 0.6, 1])
@pytest.mark.parametrize("before", [b"", b"torn"])
def test_a_batch_of_several_parts_is_written_once(drive, output, format_name, share, before):
    whole = drive(output.as_uri(), format=format_name)
    whole.batch()
    output.write_bytes(before)
    batch = whole.batch(records(["x" * 1023] * 32), records(["x" * 1023] * 32, stream="longer"))
    whole.send(batch)
    expected = output.read_bytes()
    os.truncate(output, len(before) + int(share * (len(expected) - len(before))))
    drive(output.as_uri(), format=format_name, batch_bytes="16KiB").send(batch)
    assert output.read_bytes() == expected


@pytest.mark.parametrize("theirs", ["", '{"message":"theirs"}\n'])
def test_several_parts_with_other_labels_are_not_written_twice(drive, output, theirs):
    driver = drive(output.as_uri(), batch_bytes="16KiB")
    texts = [f"{number:1000}" for number in range(100)]
    batch = driver.batch(records(texts))
    output.write_bytes(ndjson([records(texts[:90], label="old")]) + theirs.encode())
    driver.send(batch)
    assert [each for each in messages(output) if each != "theirs"] == texts
    assert theirs in output.read_text()
