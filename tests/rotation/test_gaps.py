"""Writers without O_APPEND, whose next write after their file has shrunk leaves a gap."""

import asyncio

import pytest

from logsidecar.rotation.rotator import Rotator
from logsidecar.streams.tailing.content import looks_like_text
from logsidecar.units import KIB, MIB
from tests.inspection.support import raw
from tests.rotation.test_cuts import JOB
from tests.support.stores import open_store
from tests.support.writers import assert_same, text, unpunched


def cut_and_read(store, path):
    store.live.refresh(*store.catalog.live())
    [stream] = store.catalog.live()
    assert stream.text
    assert asyncio.run(Rotator(store).attempts.cut(stream, 0))
    assert len(unpunched(path)) < 32 * KIB
    return store.readers.of(stream).read(0, stream.end).data


def test_a_jobs_log_is_cut_again_and_again(logs):
    (logs / JOB).parent.mkdir(parents=True)
    with (logs / JOB).open("wb", buffering=0) as file, open_store(logs) as store:
        for start in range(0, 15_000, 5000):
            file.write(text("a", start, start + 5000))
            assert_same(cut_and_read(store, logs / JOB), text("a", 0, start + 5000))


@pytest.mark.parametrize("seen_between", [False, True], ids=["at once", "later"])
@pytest.mark.parametrize("head", [b"\n", b"cleared\n", text("kept", 0, 1000)], ids=len)
def test_the_gap_after_a_rewrite_is_skipped_and_the_file_is_cut(logs, head, seen_between):
    path, after = logs / "app.log", text("b", 0, 5000)
    with path.open("wb", buffering=0) as file, open_store(logs) as store:
        file.write(text("a", 0, 10_000))
        cut_and_read(store, path)
        path.write_bytes(head)
        if seen_between:
            store.live.refresh(*store.catalog.live())
        file.write(after)
        assert_same(cut_and_read(store, path), head + after)


def test_logs_skips_that_gap_without_a_sidecar(logs):
    with (logs / "app.log").open("wb", buffering=0) as file:
        file.write(text("a", 0, 1000))
        (logs / "app.log").write_bytes(b"\n")
        file.write(b"after\n")
    assert raw(logs) == b"\nafter\n"


@pytest.mark.parametrize("kept_lines", [80_000, 150_000])
def test_a_long_gap_is_skipped_however_much_text_was_kept(logs, kept_lines):
    head = text("kept", 0, kept_lines)
    assert len(head) > 4 * MIB
    with (logs / "app.log").open("wb", buffering=0) as file:
        file.seek(4 * len(head))  # where it had got to
        (logs / "app.log").write_bytes(head)
        file.write(b"after\n")
    with open_store(logs) as store:
        assert [stream.end for stream in store.catalog.live()] == [len(head) + 6]
    assert_same(raw(logs), head + b"after\n")


def test_nuls_that_were_printed_are_no_gap(logs):
    (logs / "app.log").write_bytes(data := text("a", 0, 100) + bytes(600 * KIB) + b"after\n")
    assert_same(raw(logs), data)


@pytest.mark.parametrize(
    ("head", "is_text"),
    [
        (b"\n" + bytes(100) + b"after\n", True),
        (bytes(100) + b"after\n", True),
        (b"MAGIC" + bytes(100) + b"a record\n", False),
        (b"\0\0\0\x2aa record\n", False),
        (2 * (b"a record\n" + bytes(100)), False),
    ],
    ids=range(5),
)
def test_a_gap_too_short_to_skip_leaves_a_file_text(head, is_text):
    assert looks_like_text(head) is is_text
