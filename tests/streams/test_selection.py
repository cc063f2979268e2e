"""What is passed over, and that the user hears of it."""

import bz2
import gzip
import json
import lzma

import pytest

from tests.support.sidecar import cli, messages, read_ndjson, wait_for
from tests.support.writers import append, text

SESSION = "session_2026-01-01_00-00-00_000000_1"


def test_a_symlink_that_is_passed_over_is_named_once(sidecars, logs, sink, tmp_path):
    append(tmp_path / "elsewhere/app.log", b"outside\n")
    (logs / "linked.log").symlink_to(tmp_path / "elsewhere/app.log")
    (logs / "runs").symlink_to(tmp_path / "elsewhere")
    (logs / "notes.txt").symlink_to(tmp_path / "elsewhere/app.log")
    sidecar = sidecars.start(logs, sink=sink.as_uri()).ready()
    append(logs / "new.log", b"inside\n")
    wait_for(lambda: messages(sink) == ["inside"])
    assert sidecar.stop() == 0
    for said in (sidecar.stderr, cli("check", logs).stdout, cli("logs", dir=logs).stderr):
        named = [said.replace(str(tmp_path), "").count(n) for n in ("linked.log", "runs", "notes")]
        assert named == [1, 1, 0], said


def test_rays_link_to_its_latest_session_is_no_news(logs):
    append(logs / SESSION / "logs/raylet.out", b"hello\n")
    (logs / "session_latest").symlink_to(logs / SESSION)
    assert "session_latest" not in cli("run", logs, "--once").stderr


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_is_not_sent_as_text(logs, sink, compress):
    data = compress(text("packed", 0, 30_000))
    append(logs / "app.log", b"plain\n")
    said = ""
    for part in (data[:100], data[100:]):
        append(logs / "old.log", part)
        said += cli("run", logs, "--once", sink=sink.as_uri()).stderr
    assert said.count("old.log is compressed") == 1
    assert messages(sink) == ["plain"]
    for args in ((), ("--tail", 5)):
        shown = cli("logs", "--json", *args, dir=logs).stdout.splitlines()
        assert list(map(json.loads, shown)) == read_ndjson(sink)
    (totals,) = json.loads(cli("status", "--json", dir=logs).stdout)["sinks"]
    assert (totals["filtered_bytes"], totals["unaccounted_bytes"]) == (len(data), 0)


def test_text_that_begins_like_a_compressed_file_is_sent(logs, sink):
    append(logs / "app.log", b"BZh9 is how it starts\n")
    cli("run", logs, "--once", sink=sink.as_uri())
    assert messages(sink) == ["BZh9 is how it starts"]


def test_a_file_sink_hides_only_its_own_file_and_its_backups(logs, tmp_path):
    others = ["out-worker.log", "out.log", "out.err", "out-1.log", "output.log"]
    for name in (*others, "out.1", "out-20261226", "out.2.gz"):
        append(logs / name, f"{name}\n".encode())
    (tmp_path / "link").symlink_to(logs)
    for _ in range(2):
        cli("run", logs, "--once", include="*", sink=(tmp_path / "link/out").as_uri())
    assert sorted(messages(logs / "out")) == sorted(others)
