"""What launchers, schedulers and shells say of how a process ended."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from logsidecar.records.formats import causes
from logsidecar.records.formats.causes import Cause

_WORDS = "|".join(causes.SIGNAL_WORDS)
_NUMBER = r"\d{1,9}"
_CANCELLED = rf"\*\*\* (?:JOB|STEP) (?P<name>{_NUMBER})\S{{0,20}} ON \S+ CANCELLED AT \S+ DUE TO "
_EVERYDAY_WORDS = ("Killed", "Aborted")
_MAX_TASKS = 1024
_SHELLS_SIGNALS = range(129, 144)


class Report(NamedTuple):
    """Each match holds one of the hints.

    The groups say how it ended: `status` (negative for a signal), `signal`, `words` or `summary`.
    And they say who: `pid`, `rank`, `ranks`, `local_rank`, `host` and `name`.
    """

    launcher: str
    hints: tuple[str, ...]
    pattern: str
    samples: tuple[str, ...]
    cause: Cause | None = None


REPORTS = (
    Report(
        "torchrun",
        ("failed (exitcode: ",),
        rf"failed \(exitcode: (?P<status>-?{_NUMBER})\) local_rank: (?P<local_rank>{_NUMBER})"
        rf" \(pid: (?P<pid>{_NUMBER})\)",
        ("E1229 17:59:04.898000 18 api.py:10] failed (exitcode: -9) local_rank: 1 (pid: 24) of",),
    ),
    Report(
        "torchrun's summary",
        ("Root Cause (first",),
        rf"  host +: (?P<host>\S{{1,255}})\n.{{0,40}}  rank +: (?P<rank>{_NUMBER})"
        rf" \(local_rank: (?P<local_rank>{_NUMBER})\)\n.{{0,40}}"
        rf"  exitcode +: (?P<status>-?{_NUMBER}) \(pid: (?P<pid>{_NUMBER})\)",
        ("Root Cause (first\n  host : n3\n  rank : 9 (local_rank: 1)\n  exitcode : 1 (pid: 24)",),
    ),
    Report(
        "srun",
        ("srun: error: ",),
        r"srun: error: (?P<host>\S{1,255}): tasks? (?P<ranks>[\d,-]{1,2000}): "
        rf"(?:(?P<words>{_WORDS})|Exited with exit code (?P<status>{_NUMBER}))",
        (
            "srun: error: node03: task 2: Segmentation fault (core dumped)",
            "srun: error: node03: tasks 0-1,3: Exited with exit code 1",
        ),
    ),
    Report(
        "srun",
        ("srun: error: ",),
        r"srun: error: (?P<host>\S{1,255}): tasks? (?P<ranks>[\d,-]{1,2000}): "
        r"(?P<summary>Out Of Memory)",
        ("srun: error: node03: task 2: Out Of Memory",),
        "out_of_memory",
    ),
    Report(
        "slurmstepd",
        ("oom_kill event", "oom-kill event"),
        r"error: (?P<summary>Detected \d+ oom[_-]kill event\S{0,3} in \S{0,60}\w)",
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=5012.0. Some of the step",),
        "out_of_memory",
    ),
    Report(
        "SLURM",
        (" CANCELLED AT ",),
        rf"{_CANCELLED}(?P<summary>TIME LIMIT)",
        ("error: *** JOB 44 ON n3 CANCELLED AT 2026-03-01T14:30:05 DUE TO TIME LIMIT ***",),
        "time_limit",
    ),
    Report(
        "SLURM",
        (" CANCELLED AT ",),
        rf"{_CANCELLED}(?P<summary>PREEMPTION|NODE FAILURE)",
        ("error: *** STEP 44.0 ON n3 CANCELLED AT 2026-03-01T14:30:05 DUE TO PREEMPTION ***",),
        "killed",
    ),
    Report(
        "mpirun",
        (" noticed that process rank ",),
        rf" noticed that process rank (?P<rank>{_NUMBER}) with PID \d+ on node"
        rf" (?P<host>\S{{1,255}}) exited on\ssignal (?P<signal>{_NUMBER})",
        ("mpirun noticed that process rank 1 with PID 0 on node n3 exited on signal 9 (Killed).",),
    ),
    Report(
        "the kernel",
        ("ut of memory: Kill",),
        rf"(?P<summary>[Oo]ut of memory): Killed process (?P<pid>{_NUMBER})"
        r" \((?P<name>[^)]{1,40})",
        ("[51.2] Memory cgroup out of memory: Killed process 412 (python) total-vm:9kB",),
        "out_of_memory",
    ),
    Report(
        "the shell",
        tuple(words for words in causes.SIGNAL_WORDS if words != "Terminated"),
        rf"^(?:\d{{1,5}}: |)(?:[^\s:]{{1,200}}+: line \d++: ++(?P<pid>{_NUMBER}) (?=[A-Z])|)"
        rf"(?P<words>(?!Terminated){_WORDS})(?:: \d++)?(?P<core> ++\(core dumped\))?"
        r"(?(pid) *+(?P<name>\S{0,40}(?: [\w./-]{1,60}\.py)?)|$)",
        ("run.sh: line 7:  3188 Killed                  python fit.py", "Bus error (core dumped)"),
    ),
    Report(
        "Ray",
        ("A worker died or was killed",),
        rf"^\(raylet.{{0,60}}\) A worker died or was killed.{{0,600}}"
        rf" Worker PID: (?P<pid>{_NUMBER}) Worker exit type: SYSTEM_ERROR",
        ("(raylet) A worker died or was killed. Worker PID: 5 Worker exit type: SYSTEM_ERROR",),
        "killed",
    ),
)
HINTS = tuple(dict.fromkeys(hint for each in REPORTS for hint in each.hints))
STOPS_THE_REST = re.compile(r"srun: (?:Terminating|Force Term|Job step aborted)|closing signal SIG")
NO_TRACE = "Ended from outside, and left no trace"


class End(NamedTuple):
    launcher: str
    cause: Cause
    summary: str
    who: dict[str, int | str]
    is_certain: bool  # unlike a bare `Killed`, which a program might print too


def of_status(status: int) -> tuple[Cause, str]:
    """A signal is negative, as Python gives it."""
    if status < 0:
        return of_signal(causes.signal_name(-status))
    if status in _SHELLS_SIGNALS:
        name = causes.signal_name(status - 128)
        return causes.of_signal(name), f"Exit status {status}, as a shell gives for {name}"
    return "exit", f"Exit status {status}"


def of_signal(name: str) -> tuple[Cause, str]:
    words = next((words for words, each in causes.SIGNAL_WORDS.items() if each == name), "Killed")
    return causes.of_signal(name), f"{words} ({name})"


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII | re.MULTILINE)


def ends_in(text: str) -> Iterator[End]:
    for report in REPORTS:
        if any(hint in text for hint in report.hints):
            for match in _compiled(report.pattern).finditer(text):
                yield from _ends(report, {k: v for k, v in match.groupdict().items() if v})


def _ends(report: Report, groups: dict[str, str]) -> Iterator[End]:
    if report.cause:
        said = groups.get("summary")
        cause, summary = (
            report.cause,
            f"{said.capitalize() if said.isupper() else said}, says {report.launcher}"
            if said
            else NO_TRACE,
        )
    elif "words" in groups:
        cause, summary = of_signal(causes.SIGNAL_WORDS[groups["words"]])
    else:
        cause, summary = of_status(int(groups.get("status") or f"-{groups['signal']}"))
    who: dict[str, int | str] = {key: groups[key] for key in ("host", "name") if key in groups}
    who |= {key: int(groups[key]) for key in ("pid", "rank", "local_rank") if key in groups}
    if report.launcher == "SLURM":
        who["name"] = f"job {who['name']}"
    is_bare = report.launcher == "the shell" and not groups.keys() & {"pid", "core"}
    is_certain = not (is_bare and groups["words"] in _EVERYDAY_WORDS)
    for rank in _ranks(groups["ranks"]) if "ranks" in groups else (None,):
        named = who if rank is None else who | {"rank": rank}
        yield End(report.launcher, cause, summary, named, is_certain)


def _ranks(text: str) -> list[int]:
    """As in `0-1,3`."""
    ranks: list[int] = []
    for first, last in re.findall(rf"({_NUMBER})(?:-({_NUMBER}))?", text):
        ranks += range(int(first), int(last or first) + 1)[: _MAX_TASKS - len(ranks)]
    return ranks
