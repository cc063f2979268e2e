"""START as a time or a duration."""

import json
import os
import time

import pytest

from tests.inspection.support import append, archive, moment, output, ray_logs, stamped
from tests.inspection.support import messages as shown
from tests.support.sidecar import cli, messages


@pytest.mark.parametrize("second", [-10, 1, 4321, 19_999, 30_000])
def test_a_new_sink_gets_what_logs_shows_since_then(logs, sink, second):
    lines = (stamped(n, f"step {n}") + f"plain {n}\n" * (n % 3 == 0) for n in range(20_000))
    (ray_logs(logs) / "a.log").write_text(text := "".join(lines))
    archive(logs)
    start = moment(second).isoformat()
    archive(logs, sink_new=sink.as_uri(), sink_new__start=start)
    assert messages(sink) == (shown(logs, "--since", start) if second < 20_000 else [])
    status = json.loads(output("status", logs, "--json"))
    [new] = (each for each in status["sinks"] if each["name"] == "new")
    assert new["skipped_bytes"] + new["delivered_bytes"] == len(text)


def test_a_duration_goes_by_when_plain_lines_were_written_and_counts_once(logs, sink):
    for name, age_s in (("old", 7200), ("recent", 60)):
        (logs / f"{name}.log").write_text(f"{name}\n")
        os.utime(logs / f"{name}.log", (time.time() - age_s,) * 2)
    archive(logs, sink=sink.as_uri(), sink__start="1h")
    append(logs / "old.log", stamped(0, "late"))
    archive(logs, sink=sink.as_uri(), sink__start="1h")
    assert [each.split()[-1] for each in messages(sink)] == ["recent", "late"]


def test_removed_files_of_before_then_are_passed_over(logs, sink):
    for name, age_s in (("old", 7200), ("recent", 60)):
        for number in range(3):
            (path := ray_logs(logs) / f"{name}-{number}.out").write_text(f"{name}\n" * 40_000)
            os.utime(path, (time.time() - age_s,) * 2)
    archive(logs)
    for path in logs.rglob("*.out"):
        path.unlink()
    archive(logs)
    archive(logs, sink_new=sink.as_uri(), sink_new__start="1h")
    assert {each for each in messages(sink) if not each.startswith("logsidecar")} == {"recent"}


def test_a_wrong_value_names_the_forms(logs):
    done = cli("run", logs, "--once", sink__start="soon")
    assert (done.returncode, "oldest, now, a duration" in done.stderr) == (2, True)
