"""Runs a sidecar for a long time among faults, and checks every line and what levels off.

Writers of every kind keep the budget turning over, and thousands of files die during outages. One
sink takes everything. Another takes only `.err` files, has a pattern that backtracks, and is down
most of the time. In the first half the sidecar is killed or stopped every few seconds; in the
second it is left running, so that a leak would show. Exits 1 if a check fails.
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.cgroups import memory_cgroup
from benchmarks.soak import Actor
from benchmarks.soak.back_end import TIMEOUT_S, BackEnd
from benchmarks.soak.figures import Figures
from benchmarks.soak.supervisor import Supervisor
from benchmarks.soak.workload import BACKTRACKING_PATTERN, Workload
from logsidecar.units import MIB
from tests.support.sidecar import LOGSIDECAR
from tests.support.volumes import mounted

_SETTINGS = {
    "rotate_bytes": "1MiB",
    "max_files": 1000,
    "remove_finished": "true",
    "finished_after": "2s",
    "sink__timeout": TIMEOUT_S,
    "sink_errors__timeout": TIMEOUT_S,
    "sink_errors__include": "*.err",
    "sink_errors__drop": BACKTRACKING_PATTERN,
}
_CHURN_FILES = 3000
_MAX_OVER_BUDGET_S = 30
_LEVELS_OFF_AFTER_MINUTES = 20


def play(leader: Actor, others: list[Actor]) -> None:
    """Until the leader ends."""
    due = dict.fromkeys([leader, *others], 0.0)
    try:
        while leader in due:
            actor = min(due, key=due.__getitem__)
            time.sleep(max(due[actor] - time.monotonic(), 0))
            if (wait_s := next(actor, None)) is None:
                del due[actor]
            else:
                due[actor] = time.monotonic() + wait_s
    finally:
        for actor in due:
            actor.close()


def churn_in_outages(workload: Workload, back_end: BackEnd) -> Actor:
    while True:
        if back_end.outage:
            yield from workload.churn(_CHURN_FILES)
            yield 60
        yield 1


class Soak:
    def __init__(self, scratch: Path, given: argparse.Namespace, stack: contextlib.ExitStack):
        self._given, self._chance = given, random.Random(given.seed)
        self._cgroup = self._volume = None
        logs = sidecars_logs = scratch / "logs"
        program = LOGSIDECAR
        if given.filesystem:
            self._volume = volume = stack.enter_context(mounted(given.filesystem, scratch))
            logs, sidecars_logs, program = (
                volume.seen / "logs",
                volume.path / "logs",
                volume.program,
            )
        if given.memory_mib:
            self._cgroup = stack.enter_context(memory_cgroup(given.memory_mib * MIB, given.cgroup))
            program = (*self._cgroup.enter, *program)
        self._all, self._errors = stack.enter_context(BackEnd()), stack.enter_context(BackEnd())
        self._workload = Workload(logs, given.lines_per_second, self._chance)
        self._figures = Figures(logs, given.budget_mib * MIB, self._cgroup)
        self._supervisor = Supervisor(
            scratch,
            [self._all, self._errors],
            program=program,
            env={"TZ": "UTC"},  # which also makes it a process of its own, and no fork
            dir=sidecars_logs,
            disk_bytes=given.budget_mib * MIB,
            sink=self._all.url,
            sink_errors=self._errors.url,
            **_SETTINGS,
        )

    def run(self) -> None:
        supervisor, workload, chance = self._supervisor, self._workload, self._chance
        seconds = self._given.minutes * 60
        try:
            supervisor.start().ready()
            half_time = time.monotonic() + seconds / 2
            actors = [
                *workload.actors(self._all.next.__getitem__),
                self._all.outages(chance, up_s=min(80, seconds / 6), down_s=min(40, seconds / 8)),
                self._errors.outages(chance, up_s=40, down_s=min(240, seconds / 2)),
                churn_in_outages(workload, self._all),
                supervisor.watch(),
                supervisor.restarts(chance, half_time, workload, self._volume),
            ]
            play(self._figures.sample(supervisor, seconds), actors)
            supervisor.finish(lambda: not self._lost())
        finally:
            supervisor.kill()

    def _lost(self) -> dict[str, int]:
        counts = self._workload.counts
        lost = self._errors.lost({name: counts[name] for name in self._workload.in_err_files})
        return self._all.lost(counts) | {f"{name} at errors": n for name, n in lost.items()}

    def report(self, elapsed_s: float) -> list[str]:
        """Returns the checks that failed."""
        supervisor, figures, counts = self._supervisor, self._figures, self._workload.counts
        back_ends, lost, used = (self._all, self._errors), self._lost(), os.times()
        oom_kills = self._cgroup.oom_kills if self._cgroup else None
        said = "".join(run.stderr for run in supervisor.runs)
        sidecars_s = used.children_user + used.children_system
        results = {
            "lines": counts.total(),
            "files": len(counts),
            "lines lost": sum(map(abs, lost.values())),
            "lines repeated": sum(each.repeats for each in back_ends),
            "lines that came early": sum(each.early for each in back_ends),
            "restarts": len(supervisor.runs) - 1,
            "OOM kills": oom_kills if self._cgroup else "no cgroup",
            "peak resident MiB": round(figures.peak("resident"), 1),
            "peak volume MiB": f"{figures.peak('volume'):.1f} of {self._given.budget_mib}",
            "longest time over the budget": f"{figures.longest_over_budget_s:.0f} s",
            "MiB of segments deleted": round(figures.deleted_bytes / MIB),
            "cores for the sidecar": f"{sidecars_s / elapsed_s:.2f}",
            "cores for the rest": f"{(used.user + used.system) / elapsed_s:.2f}",
        }
        events = sum((each.events for each in (supervisor, self._workload, *back_ends)), Counter())
        warnings = Counter(
            re.sub(r"\S*[\d/]\S*", "_", each)[:110] for each in re.findall("warning: (.*)", said)
        )
        for title, rows in {"Results": results, "Events": events, "Warnings": warnings}.items():
            print(f"\n{title}", *(f"  {key}: {value}" for key, value in rows.items()), sep="\n")
        checks = {
            f"lines were lost: {list(lost.items())[:10]}": not lost,
            "the sidecar was killed for its memory": not oom_kills,
            "the sidecar printed a traceback": "Traceback" not in said,
            "it stayed over the budget": figures.longest_over_budget_s <= _MAX_OVER_BUDGET_S,
        }
        if self._given.minutes >= _LEVELS_OFF_AFTER_MINUTES:
            checks |= {f"{column} kept growing": False for column in figures.still_growing()}
            checks["the archive never turned over"] = (
                figures.deleted_bytes > figures.peak("archive") * MIB
            )
        else:
            print(f"\nWhat levels off is judged in runs of {_LEVELS_OFF_AFTER_MINUTES} minutes.")
        wrong = [each for part in (supervisor, *back_ends) for each in part.wrong[:10]]
        return wrong + [failure for failure, passed in checks.items() if not passed]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--lines-per-second", type=int, default=5000)
    parser.add_argument("--budget-mib", type=int, default=64, help="DISK_BYTES")
    parser.add_argument("--memory-mib", type=int, help="run the sidecar in a cgroup of this size")
    parser.add_argument(
        "--cgroup", type=Path, help="make it beneath this one; version 2 needs one with no process"
    )
    parser.add_argument(
        "--filesystem",
        choices=["ext4", "tmpfs"],
        help="mount one for the logs, as root; ext4 is also filled before some starts",
    )
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    scratch, began = Path(tempfile.mkdtemp(prefix="logsidecar-soak-")), time.monotonic()
    with contextlib.ExitStack() as stack:
        soak = Soak(scratch, given, stack)
        soak.run()
        failures = soak.report(time.monotonic() - began)
    if failures:
        print(*(f"FAILED: {failure}" for failure in failures), sep="\n")
        sys.exit(f"what each run of the sidecar said is in {scratch}")
    shutil.rmtree(scratch)
    print("every check passed")


if __name__ == "__main__":
    main()
