"""Run by slurm.sh: examples/slurm.sbatch on two nodes, with two tasks each."""

import subprocess

from tests.support.sidecar import REPOSITORY, environment, read_ndjson, wait_for
from tests.support.writers import assert_same

TASKS_OF = {"n1": ("0", "1"), "n2": ("2", "3")}


def submit(directory, script, **settings):
    command = ["sbatch", "--wait", REPOSITORY / "examples/slurm.sbatch", "sh", "-c", script]
    env = environment({"TMPDIR": "/mnt"}, **settings)
    return subprocess.Popen(command, cwd=directory, env=env)


def said_by_task(directory):
    """Each line begins with its task's number."""
    said = {}
    for path in directory.glob("logs-*/*.ndjson"):
        for record in read_ndjson(path):
            task, _, rest = record["message"].partition(" ")
            assert task in TASKS_OF[record["node"]]
            said.setdefault(task, []).append(rest)
    return said


def test_every_task_is_forwarded_through_cuts_and_the_status_is_the_commands(tmp_path):
    script = 'seq -f "$SLURM_PROCID %.0f" 100000; exit 7'
    assert submit(tmp_path, script, rotate_bytes="128KiB").wait(300) == 7
    said = said_by_task(tmp_path)
    assert sorted(said) == list("0123")
    for each in said.values():
        assert_same(each, list(map(str, range(1, 100_001))))


def test_last_words_after_scancel_are_forwarded(tmp_path):
    script = """trap 'sleep 2; echo $SLURM_PROCID saved; exit' TERM
        echo $SLURM_PROCID began; while :; do sleep 600 & wait; done"""
    job = submit(tmp_path, script)
    wait_for(lambda: len(said_by_task(tmp_path)) == 4, "the tasks")
    subprocess.run(["scancel", "--me"], check=True)
    job.wait(300)
    expected = {task: ["began", "saved"] for task in "0123"}
    wait_for(lambda: said_by_task(tmp_path) == expected, "the last words")
