"""The benchmark at a tiny scale, so that it keeps working. No figure of speed is asserted."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import chart, corpus, docs, receiver
from benchmarks.__main__ import PARTS
from benchmarks.bench import Bench
from benchmarks.parts.forwarding import Cost, best_of_each, forward
from benchmarks.peers import Job, start_logsidecar
from benchmarks.process import Failed, Process
from benchmarks.table import Table
from benchmarks.throttle import duty_cycle
from tests.support.sidecar import REPOSITORY, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def run_part(part, tmp_path):
    results = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", part, "--scale", "0.001", "--json", results]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if "is skipped" in done.stderr:
        pytest.skip(done.stderr)
    return {name: Table(**table) for name, table in json.loads(results.read_text()).items()}


@pytest.mark.parametrize("part", PARTS)
def test_each_part_gives_tables_that_have_a_place_in_the_docs(part, tmp_path):
    tables = run_part(part, tmp_path)
    assert tables[part].rows
    for table in tables.values():
        assert table.markdown() in docs.with_table(docs.PAGE.read_text(), table)
    if part == "rotation":
        name, written, lost, _ = tables[part].rows[0]
        assert name.startswith("logsidecar") and written and not lost


def test_a_tool_that_leaves_a_record_out_gets_no_figure(tmp_path, monkeypatch):
    logs = corpus.text(tmp_path / "logs", 160)
    path = corpus.worker_file(logs.directory, 3)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))

    def start(job, to, directory):
        sidecar = start_logsidecar(job, to, directory)
        wait_for(lambda: to.tally.total == logs.records - 1)
        monkeypatch.setattr(receiver, "_GIVE_UP_S", 0)
        return sidecar

    with pytest.raises(Failed, match="1 records never arrived"):
        forward(Bench(tmp_path, 1), Job(logs, parsed=True, gzip=True), start)


def test_a_peer_is_quoted_at_its_better_setting_of_those_that_deliver_everything():
    cheap, dear = Cost(1, 0, 0), Cost(2, 0, 0)
    assert best_of_each({"a": dear, "a, limited": cheap, "b": dear}) == {"a": cheap, "b": dear}
    assert best_of_each({"a": dear, "a, limited": None}) == {"a": dear}


def test_without_a_cgroup_a_busy_process_is_stopped_and_let_go_in_turn(tmp_path):
    with Process([sys.executable, "-c", "while 1: pass"], tmp_path) as busy, duty_cycle(busy, 0.1):
        for state in "TRT":
            wait_for(
                lambda state=state: f") {state} " in Path(f"/proc/{busy.pid}/stat").read_text()
            )


def test_the_charts_bars_are_in_proportion():
    columns = dict.fromkeys(["Rate", "logsidecar", "Fluent Bit", "rsyslog"], "{}")
    picture = ElementTree.fromstring(chart.bars(Table("", columns, [["a & b", 400, 100, None]])))
    _, ours, theirs = (each.get("width") for each in picture.findall("{*}rect"))
    assert int(ours) == 4 * int(theirs)
