"""A flag that a command accepts and does not use."""

import pytest

from tests.support.sidecar import cli


@pytest.fixture(autouse=True)
def a_line(logs):
    (logs / "app.log").write_text("hello\n")


def test_logs_with_a_sink_points_to_send(logs, receiver):
    result = cli("logs", logs, "--sink", receiver.url)
    assert (result.returncode, "hello" in result.stdout, receiver.requests) == (0, True, [])
    [warning] = result.stderr.splitlines()
    assert "--sink has no effect on `logs`" in warning and "logsidecar send" in warning


@pytest.mark.parametrize(
    ("args", "unused"),
    [
        (["logs", "--rotate-bytes=1MiB", "--timezone=UTC"], ["--rotate-bytes"]),
        (["logs", "--sink--level=error"], ["--sink--level"]),
        (["status", "--once", "--include=*.log"], ["--once"]),
        (["status", "--parse=off"], ["--parse"]),
        (["send", "--sink=stdout", "--sink--level=info", "--max-age=1h"], ["--max-age"]),
        (["check", "--rotate-bytes=1MiB", "--sink=stdout"], []),
        (["run", "--once", "--linger=1s"], ["--linger"]),
        (["run", "--once", "--merge"], ["--merge"]),
        (["run", "--done-file=done", "--max-age=1h", "--", "true"], ["--done-file"]),
    ],
)
def test_only_flags_that_do_nothing_get_a_warning(logs, args, unused):
    said = cli(args[0], logs, *args[1:], disk_bytes="1GiB").stderr.splitlines()
    assert [line.split()[2] for line in said if "has no effect" in line] == unused


def test_a_bucket_is_read_with_its_sinks_options(logs):
    result = cli("logs", "--from", logs.as_uri(), "--sink--timeout=5s", "--sink--level=error")
    assert [line.split()[2] for line in result.stderr.splitlines() if "no effect" in line] == [
        "--sink--level"
    ]
