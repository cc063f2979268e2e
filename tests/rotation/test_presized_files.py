"""Files that their writer sizes first, and then fills in place."""

import asyncio
import contextlib
import mmap
import os
import subprocess
import sys

import pytest

from logsidecar.rotation.rotator import Rotator
from logsidecar.streams.tailing import padding
from logsidecar.units import KIB, MIB
from tests.faults.scenarios import skip_unless_it_collapses
from tests.inspection.support import Follower, raw
from tests.rotation.test_cuts import WITHOUT_FALLOCATE
from tests.support.sidecar import cli, messages, wait_for
from tests.support.stores import open_store
from tests.support.writers import allocated, append, assert_same, lines, text

# Fills its file from stdin, with no system call but those that make it a step longer.
WRITER = """
import mmap, os, sys
fd, size, end, step = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT), 0, 0, 128 << 10
for line in sys.stdin.buffer:
    if end + len(line) > size:
        size += step
        os.posix_fallocate(fd, 0, size) if sys.argv[2] == "fallocate" else os.ftruncate(fd, size)
        memory = mmap.mmap(fd, size)
    memory[end : end + len(line)] = line
    end += len(line)
os.ftruncate(fd, end)
"""


@contextlib.contextmanager
def mapped(path, size=MIB):
    with path.open("w+b") as file:
        file.truncate(size)
        with mmap.mmap(file.fileno(), size) as memory:
            yield memory


def look(store):
    [stream] = store.catalog.streams.values()
    store.live.refresh(stream)
    return store.readers.of(stream).read(0, stream.end).data


@pytest.mark.parametrize(
    ("how", "method"), [("fallocate", "auto"), ("ftruncate", "collapse"), ("ftruncate", "truncate")]
)
def test_its_writer_loses_nothing_and_is_not_harmed(sidecars, logs, sink, how, method):
    path, settings = logs / "app.log", {"rotate_bytes": "64KiB", "rotate_method": method}
    runs = [sidecars.start(logs, sink=sink.as_uri(), **settings).ready()]
    command = [sys.executable, "-c", WRITER, path, how]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as writer:
        for start in range(0, 12_000, 3000):
            writer.stdin.write(text("a", start, start + 3000))
            wait_for(lambda start=start: len(messages(sink)) >= start + 3000, "the lines")
            if start == 3000:
                runs[0].kill()
                runs.append(sidecars.start(logs, sink=sink.as_uri(), **settings))
        wait_for(lambda: allocated(path) <= 200 * KIB, "a cut")
        assert_same(raw(logs), text("a", 0, 12_000))
    assert (writer.returncode, runs[1].stop()) == (0, 0)
    assert path.stat().st_size == len(text("a", 0, 12_000))
    assert_same(messages(sink), lines("a", 0, 12_000))
    assert not any("anew" in run.stderr or "unreported" in run.stderr for run in runs)


def test_logs_follows_it_without_a_sidecar(logs, tmp_path):
    with mapped(logs / "app.log") as memory:
        assert raw(logs) == b""
        memory.write(b"first\n")
        follower = Follower(tmp_path / "shown", "logs", logs, "--raw", "--follow")
        try:
            follower.wait_for(b"first\n")
            memory.write(b"second\n")
            assert follower.wait_for(b"second\n") == b"first\nsecond\n"
        finally:
            follower.process.kill()
            follower.process.wait()


def test_text_after_bytes_that_are_not_filled_yet_waits_for_them(logs, monkeypatch):
    monkeypatch.setattr(padding, "_FILL_S", 600)
    with mapped(logs / "app.log") as memory, open_store(logs) as store:
        memory[:14] = b"one\nt\0\0\nthree\n"
        assert look(store) == b"one\nt"
        memory[5:7] = b"wo"
        assert look(store) == b"one\ntwo\nthree\n"


def test_nuls_that_stay_hold_nothing_back(logs):
    with mapped(logs / "app.log") as memory, open_store(logs) as store:
        memory.write(b"one\0\ntwo\n")
        wait_for(lambda: look(store) == b"one\0\ntwo\n")


def test_a_writer_that_starts_again_after_the_padding_is_followed(logs):
    with mapped(logs / "app.log") as memory, open_store(logs) as store:
        memory.write(b"before\n")
        assert look(store) == b"before\n"
        memory.resize(2 * MIB)
        assert look(store) == b"before\n"
        memory[MIB : MIB + 6] = b"after\n"
        wait_for(lambda: look(store).replace(b"\0", b"") == b"before\nafter\n")


def test_utf_16_keeps_the_nul_of_its_last_character(logs):
    with mapped(logs / "app.log") as memory:
        memory.write(written := "\ufeffone\ntwo\n".encode("utf-16-le"))
        with open_store(logs) as store:
            assert look(store) == written


def test_a_file_that_only_printed_nuls_is_an_ordinary_one_once_it_goes_on(logs):
    append(logs / "app.log", b"one\n" + bytes(10))
    with open_store(logs) as store:
        append(logs / "app.log", b"two\n")
        wait_for(lambda: look(store) == b"one\n" + bytes(10) + b"two\n")
        assert not store.catalog.live()[0].presized


def test_it_is_known_after_a_restart_that_finds_it_full_and_the_state_lost(logs):
    data = text("a", 0, 5000)
    with mapped(logs / "app.log", 2 * len(data)) as memory:
        memory.write(data)
        with open_store(logs) as store:
            assert asyncio.run(Rotator(store).attempts.cut(*store.catalog.live(), 0))
        memory.write(data)
    for path in logs.glob(".logsidecar/state.db*"):
        path.unlink()
    assert cli("run", logs, "--once", rotate_bytes="64KiB").returncode == 0
    assert (logs / "app.log").stat().st_size == 2 * len(data)
    assert allocated(logs / "app.log") <= 64 * KIB


@pytest.mark.parametrize("method", ["collapse", "truncate"])
def test_a_file_that_is_sized_during_a_cut_does_not_shrink(logs, monkeypatch, method):
    skip_unless_it_collapses(logs)
    append(path := logs / "app.log", data := text("a", 0, 5000))
    with open_store(logs, rotate_method=method) as store:
        save = store.state.save_durably

        async def save_while_it_is_sized():
            await save()
            os.truncate(path, len(data) + KIB)

        monkeypatch.setattr(store.state, "save_durably", save_while_it_is_sized)
        asyncio.run(Rotator(store).attempts.cut(*store.catalog.live(), 0))
        totals = store.catalog.totals
        assert (totals.collapses, totals.racy_cuts) == (0, 0)
        assert_same(look(store), data)


def test_where_it_cannot_be_punched_it_is_forwarded_with_a_warning(sidecars, logs, sink):
    program = (sys.executable, "-c", WITHOUT_FALLOCATE)
    sidecar = sidecars.start(logs, program=program, rotate_bytes="64KiB", sink=sink.as_uri())
    sidecar.ready()
    with mapped(logs / "app.log") as memory:
        memory.write(text("a", 0, 5000))
        sidecar.wait_until_said("its writer sizes it first")
        assert sidecar.stop() == 0
        assert_same(memory[:].rstrip(b"\0"), text("a", 0, 5000))
    assert_same(messages(sink), lines("a", 0, 5000))
