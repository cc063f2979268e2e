import os
import signal
from pathlib import Path

import pytest

from tests.records.decoding import WORKER, messages
from tests.records.trace_samples import CHAIN
from tests.support.sidecar import cli, read_ndjson, wait_for

MIB = 2**20


def test_a_ray_directory_needs_no_settings(logs, tmp_path):
    worker, out = logs / WORKER, tmp_path / "out.ndjson"
    worker.parent.mkdir(parents=True)
    failure = f"2026-12-25 02:20:00,910\tERROR a.py:1 -- failed\n{CHAIN}"
    worker.write_text(f":job_id:01000000\n:task_name:load\n{failure}\nno newline")
    result = cli("run", logs, "--once", sink=out.as_uri(), env={"TZ": "PST8"})
    assert result.returncode == 0, result.stderr
    trace, last = read_ndjson(out)
    assert (trace["message"], last["message"]) == (failure, "no newline")
    assert (trace["time"], trace["level"]) == ("2026-12-25T10:20:00.910000Z", "error")
    assert (trace["job_id"], trace["task_name"], trace["pid"]) == ("01000000", "load", 376)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_traces_and_markers_survive_cuts_and_a_restart(sidecars, logs, tmp_path, stop):
    worker, out, late = logs / WORKER, tmp_path / "out.ndjson", tmp_path / "late.ndjson"
    worker.parent.mkdir(parents=True)
    # Nearly every line is inside a trace, so wherever a cut or a chunk ends, it ends in one.
    traces = [f"ERROR:app:attempt {number}\n{CHAIN}" for number in range(16_000)]
    settings = {"rotate_bytes": "1MiB", "sink": out.as_uri()}
    worker.write_text(":job_id:01000000\n:task_name:load\n" + "\n".join(traces[:12_000]) + "\n")

    sidecar = sidecars.start(logs, **settings).ready()
    wait_for(lambda: b":task_name:" not in worker.read_bytes(), "the markers to be cut away")
    sidecar.stop(stop)
    with worker.open("a") as file:
        file.write("\n".join(traces[12_000:]) + "\n")
    result = cli("run", logs, "--once", sink_late=late.as_uri(), **settings)

    assert result.returncode == 0, result.stderr
    for records in (read_ndjson(out), read_ndjson(late)):
        assert messages(records) == traces
        assert {(r["job_id"], r["task_name"]) for r in records} == {("01000000", "load")}


def peak_memory_bytes(sidecar):
    status = Path(f"/proc/{sidecar.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads memory from /proc")
def test_a_huge_line_is_neither_held_in_memory_nor_holds_up_a_quiet_file(sidecars, logs, tmp_path):
    size, out = 200 * MIB, tmp_path / "out.ndjson"
    with (logs / "huge.log").open("wb") as file:
        file.writelines([b"x" * MIB] * (size // MIB))
    (logs / "quiet.log").write_text("hello\n")

    sidecar = sidecars.start(logs, sink=out.as_uri(), rotate_bytes=0).ready()
    wait_for(lambda: out.exists() and out.stat().st_size > size, "the huge line")
    assert peak_memory_bytes(sidecar) < size * 0.75
    assert sidecar.stop() == 0

    records = read_ndjson(out)
    assert messages(records).index("hello") < len(records) / 2
    assert sum(map(len, messages(records))) == size + len("hello")


def test_a_count_of_repeats_is_sent_on_time_and_only_to_the_sink_that_asked(
    sidecars, logs, tmp_path
):
    calm, full = tmp_path / "calm.ndjson", tmp_path / "full.ndjson"
    (logs / "app.log").write_text("stuck\n" * 1000)
    sidecars.start(logs, sink=calm.as_uri(), sink__repeats="1s", sink_full=full.as_uri())
    wait_for(lambda: len(read_ndjson(calm)) == 2 and len(read_ndjson(full)) == 1000, "the count")
    assert messages(read_ndjson(calm)) == ["stuck", "repeated 999 times: stuck"]


def test_a_count_of_repeats_survives_a_kill(sidecars, logs, tmp_path):
    out = tmp_path / "out.ndjson"
    settings = {"sink": out.as_uri(), "sink__repeats": "1h"}
    (logs / "app.log").write_text("stuck\n" * 1000)
    sidecar = sidecars.start(logs, **settings)
    wait_for(lambda: read_ndjson(out), "the first line")
    (logs / "other.log").write_text("a later batch\n")
    wait_for(lambda: len(read_ndjson(out)) == 2, "a later batch")
    sidecar.kill()
    assert cli("run", logs, "--once", **settings).returncode == 0
    assert messages(read_ndjson(out)) == ["stuck", "a later batch", "repeated 999 times: stuck"]
