"""`why` on plain files: one process's, torchrun's and SLURM's.

The files in torchrun/ are what a real torchrun wrote, with three ranks over Gloo.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from logsidecar.records.formats import causes, launchers
from tests.deaths.support import SEGFAULT, STOPPED_RANKS, TIMEOUT, brief, traceback, why
from tests.inspection.support import on_a_terminal, output
from tests.support.sidecar import LOGSIDECAR, cli, environment

TORCHRUN = Path(__file__).parent / "torchrun"


@pytest.fixture
def found(logs):
    def in_one_file(text, *keys):
        (logs / "job.log").write_text(text)
        return brief(why(logs), *keys)

    return in_one_file


@pytest.mark.parametrize(
    ("name", "cause", "summary", "followers"),
    [
        ("raise.log", "exception", "ValueError: loss is nan", [0, 2]),
        ("kill.log", "killed", "Killed (SIGKILL); the kernel's OOM killer", [0, 2]),
        ("segv", "segfault", "Segmentation fault", [0, 2]),
        ("tee", "exception", "ValueError: loss is nan", [0, 2]),
    ],
)
def test_the_rank_that_failed_first_comes_first(logs, name, cause, summary, followers):
    source = TORCHRUN / name
    (shutil.copytree if source.is_dir() else shutil.copy)(source, logs / name)
    first, *others = why(logs)
    assert (first["cause"], first["rank"], first["follower"]) == (cause, 1, False)
    assert first["summary"].startswith(summary)
    assert "rank 1 step 2" in first["last_lines"]
    assert sorted(each.get("rank", 9) for each in others) == [*followers, 9]
    assert all(each["follower"] for each in others)


def test_ranks_that_fail_alike_are_one_entry(logs):
    shutil.copy(TORCHRUN / "all.log", logs)
    text = output("why", logs)
    assert "exception 3x  all ranks 0, 1, 2 (pids" in text
    assert "KeyError: 'labels'  at train.py:9 in step" in text


def test_when_ranks_only_time_out_one_stands_for_all(found):
    deaths = found((TORCHRUN / "hang.log").read_text(), "follower")
    assert deaths[0] == ("collective_timeout", False)
    assert sorted(deaths[1:]) == [("collective_timeout", True), ("exit", True), ("killed", True)]


def test_traces_that_run_into_each_other(found):
    ranks = [
        [f"[rank{r}]: {line}" for line in traceback(f"KeyError: {r}").splitlines()] for r in (0, 1)
    ]
    text = "".join(f"{a}\n{b}\n" for a, b in zip(*ranks, strict=True))
    assert found(text, "rank", "summary", "place") == [
        ("exception", rank, f"KeyError: {rank}", "main.py:9 in fit") for rank in (0, 1)
    ]


def test_a_file_for_each_rank(logs):
    for rank in (0, 1, 3):
        (logs / f"rank{rank}.log").write_text("step 7\n" + TIMEOUT.format(rank=rank))
    (logs / "rank2.log").write_text(traceback("torch.OutOfMemoryError: CUDA out of memory."))
    os.utime(logs / "rank2.log", (time.time() - 600,) * 2)
    (logs / "last-week.log").write_text(SEGFAULT.format(at=int(time.time()) - 600_000))
    assert brief(why(logs), "follows") == [
        ("segfault", None),
        ("gpu_out_of_memory", None),
        *[("collective_timeout", "rank2")] * 3,
    ]


SLURM = {
    "memory": (
        "slurmstepd: error: Detected 1 oom_kill event in StepId=5012.0. Some have been killed.\n"
        "srun: error: node03: task 2: Out Of Memory\nsrun: Terminating StepId=5012.0\n"
        "srun: error: node02: tasks 0-1: Terminated\n",
        [("out_of_memory", 2, False), ("killed", 0, True), ("killed", 1, True)],
    ),
    "memory, without srun": (
        "/var/spool/job1/slurm_script: line 9:  412 Killed                  python fit.py\n"
        "slurmstepd: error: Detected 1 oom-kill event(s) in step 1.batch cgroup.\n",
        [("out_of_memory", None, False)],
    ),
    "time": (
        "slurmstepd: error: *** JOB 44 ON n3 CANCELLED AT 2026-03-01T14:30 DUE TO TIME LIMIT ***\n"
        "srun: Job step aborted: Waiting up to 32 seconds for job step to finish.\n"
        "slurmstepd: error: *** STEP 44.0 ON n3 CANCELLED AT 2026-03-01T14:30 DUE TO TIME LIMIT\n",
        [("time_limit", None, False)],
    ),
    "the step is ended": (
        "srun: error: n1: task 2: Bus error\nsrun: Terminating StepId=7.0\n"
        "srun: error: n1: tasks 0-1: Killed\n",
        [("segfault", 2, False), ("killed", 0, True), ("killed", 1, True)],
    ),
    "hundreds of ranks": (
        "".join(f"{r}: {e}\n" for r in range(320) for e in traceback("KeyError: 1").splitlines())
        + "srun: error: n1: tasks 0-319: Exited with exit code 1\n",
        [("exception", rank, False) for rank in range(320)],
    ),
    "a segfault at shutdown": (
        "done\nsrun: error: node03: task 1: Segmentation fault (core dumped)\n",
        [("segfault", 1, False)],
    ),
    "labelled": (
        "".join(f"1: {line}\n" for line in traceback("KeyError: 1").splitlines())
        + "0: step 9\nsrun: error: node03: task 1: Exited with exit code 1\n",
        [("exception", 1, False)],
    ),
    "scancel": ("slurmstepd: error: *** JOB 44 ON n3 CANCELLED AT 2026-03-01T14:30:05 ***\n", []),
}


@pytest.mark.parametrize("story", SLURM)
def test_slurm(found, story):
    text, expected = SLURM[story]
    assert found("epoch 7\n" + text, "rank", "follower") == expected


@pytest.mark.parametrize("story", STOPPED_RANKS)
def test_the_cause_is_found_among_thousands_of_stopped_ranks(found, story):
    deaths = found(STOPPED_RANKS[story], "rank")
    assert [each for each in deaths if each[0] != "killed"] == [("out_of_memory", 4096)]
    assert len(deaths) == 1000


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        *(("Segmentation fault", "segfault"), ("Bus error", "segfault")),
        *(("Illegal instruction", "abort"), ("Floating point exception", "abort")),
    ],
)
def test_dash_names_only_the_signal(found, words, cause):
    assert found(f"{words}\nrestarting\n" * 3) == [(cause,)] * 3


def test_sruns_report_joins_the_tasks_own_file(logs):
    (logs / "task-n3-77.err").write_text(SEGFAULT.format(at=int(time.time())))
    (logs / "slurm-1.out").write_text(SLURM["a segfault at shutdown"][0])
    assert brief(why(logs), "rank", "pid", "place") == [("segfault", 1, 77, "zoo.py:15 in step")]


@pytest.mark.parametrize(
    "text",
    [
        traceback("ValueError: x") + "recovered\n",
        traceback("ValueError: x", "handle"),
        "2026-03-01 14:30:05,120 ERROR skipping\n" + traceback("ValueError: x"),
        "Exception in thread Thread-1:\n" + traceback("ValueError: x", "_bootstrap_inner"),
        traceback("KeyboardInterrupt"),
        "2026-03-01 14:30:05,120 CRITICAL CUDA out of memory, so halving the batch\n",
        "Killed 3 idle workers\nAborted!\ntest_segv: Segmentation fault is expected\n",
        "Check failed: 3 of 9 rows\nnext\n",
        "2026-03-01 14:30:05,120 ERROR Check failed: disk usage above 80%\n",
        "status\nKilled\nAborted\nDone\n",
        "Timeout (0:00:05)!\nThread 0x7f (most recent call first):\n"
        '  File "/app/a.py", line 3 in wait\n',
        "*** SIGTERM received at time=1772375405 on cpu 0 ***\nPC: @ 0x7f  (unknown)  wait\n",
    ],
)
def test_no_death(found, text):
    assert found("start\n" + text) == []


def test_a_traceback_is_no_death_while_its_writer_lives(logs):
    with (logs / "a.log").open("w") as file:
        print(traceback("ValueError: x"), file=file, flush=True)
        assert why(logs) == []
    assert brief(why(logs)) == [("exception",)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (traceback("MemoryError"), "out_of_memory"),
        (traceback("KeyError: 1") + "wandb: Synced 4 files\n", "exception"),
        (traceback("KeyError: 1") + "terminate called without an active exception\n", "exception"),
        (
            '  File "/app/a.py", line 1\n    def\n       ^\nSyntaxError: invalid syntax\n',
            "exception",
        ),
        (traceback("OSError: no such model.") + "If it is private, pass a token\n", "exception"),
        ("Killed\n", "killed"),
        ("free(): invalid pointer\n", "abort"),
        ("free(): invalid pointer\nAborted (core dumped)\n", "abort"),
        ("memory allocation of 4096 bytes failed\n", "out_of_memory"),
        ("thread 'main' panicked at src/main.rs:2:5:\nno shard\nnote: run with\n", "exception"),
        ("panic: no shard\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:3 +0x1\n", "exception"),
        (
            'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space\n'
            "\tat Fit.main(Fit.java:3)\n",
            "out_of_memory",
        ),
        (
            "Process Process-1:\n" + traceback("OSError: x", "_bootstrap") + "the parent goes on\n",
            "exception",
        ),
    ],
)
def test_one_death(found, text, cause):
    assert found("start\n" + text) == [(cause,)]


@pytest.mark.parametrize("crash", [traceback("OSError: no model"), SEGFAULT])
def test_a_container_that_keeps_restarting(found, logs, crash):
    assert len(found("".join(f"start\n{crash.format(at=10**9 + n)}" for n in range(3)))) == 3
    assert " 3x  job\n" in output("why", logs)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "  \n").encode(),
    ],
)
@pytest.mark.parametrize("name", ["kill.log", "raise.log"])
def test_files_as_people_save_them(found, logs, name, saved):
    text = (TORCHRUN / name).read_text()
    expected = found(text, "pid", "summary", "last_lines")
    (logs / "job.log").write_bytes(saved(text))
    assert brief(why(logs), "pid", "summary", "last_lines") == expected


def test_log_text_stays_text(logs):
    (logs / "a\x1b[2J.log").write_text("\x1b]0;title\x07\n" + traceback("KeyError: \x07\u202e"))
    shown = on_a_terminal("why", logs, NO_COLOR="1")
    assert "KeyError" in shown
    assert not set(shown) & set("\x1b\x07\u202e")
    assert max(map(len, shown.splitlines())) <= 80


def test_a_flood_of_deaths_is_cut_short_and_says_so(logs):
    (logs / "a.log").write_text("run.sh: line 1: 7 Killed  fit\n" * 50_000)
    result = cli("why", logs, "--json")
    assert len(result.stdout.splitlines()) == 1000
    assert "only the latest 1,000 deaths" in result.stderr


def python(code):
    return sys.executable, "-c", code


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (python("print('last'); 1 / 0"), ("exception", "ZeroDivisionError")),
        (python("import ctypes; print('last'); ctypes.string_at(0)"), ("segfault", "Segmentation")),
        (python("import os; print('last'); os.abort()"), ("abort", "Aborted")),
        (("sh", "-c", "echo last; kill -9 $$"), ("killed", "Killed (SIGKILL); the kernel")),
        (("sh", "-c", "echo last; exit 3"), ("exit", "Exit status 3")),
        (python("import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()"), None),
    ],
)
@pytest.mark.parametrize("deaths", [True, False])
def test_run_records_how_its_command_ended(logs, command, expected, deaths):
    cli("run", logs, "--", *command, deaths=deaths)
    found = why(logs)
    assert [(each["cause"], each["last_lines"]) for each in found] == (
        [(expected[0], ["last"])] if expected else []
    )
    assert all(each["summary"].startswith(expected[1]) and each["pid"] for each in found)


@pytest.mark.parametrize(("lines", "status"), [(0, 3), (100, "'no config'")])
def test_a_handled_traceback_is_not_the_cause(logs, lines, status):
    code = "import sys, traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"
    code += f"sys.stderr.write('step\\n' * {lines}); sys.exit({status})"
    cli("run", logs, "--", *python(code))
    assert brief(why(logs)) == [("exit",)]


def test_a_syntax_error_has_its_place(found):
    text = '  File "/app/a.py", line 1\n    def\n       ^\nSyntaxError: invalid syntax\n'
    assert found(text, "summary", "place") == [
        ("exception", "SyntaxError: invalid syntax", "a.py:1")
    ]


def test_other_statuses_are_other_entries(logs):
    for status in (4, 5):
        cli("run", logs, "--", "sh", "-c", f"exit {status}")
    assert output("why", logs).count("Exit status") == 2


def test_a_command_that_was_asked_to_stop_did_not_die(sidecars, logs):
    sidecar = sidecars.start(logs, "--", "sh", "-c", "echo ready; exec sleep 60").ready()
    assert sidecar.stop() == 143
    assert why(logs) == []


def test_exec(logs):
    code = "import ctypes, faulthandler; faulthandler.enable(); print('last'); ctypes.string_at(0)"
    process = subprocess.Popen(
        [*LOGSIDECAR, "exec", logs, "fit", "--", *python(code)], env=environment()
    )
    process.wait()
    assert brief(why(logs), "pid", "last_lines") == [("segfault", process.pid, ["last"])]


@pytest.mark.parametrize("report", launchers.REPORTS, ids=lambda each: each.launcher)
def test_each_report_reads_its_samples(report):
    for sample in report.samples:
        assert {each.launcher for each in launchers.ends_in(sample)} == {report.launcher}


@pytest.mark.parametrize("row", causes.NAMED, ids=lambda each: each.cause)
def test_each_cause_reads_its_samples(row):
    assert {causes.named_in(each) for each in row.samples} == {row.cause}
