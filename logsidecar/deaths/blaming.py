"""Which deaths an earlier one explains."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from logsidecar.deaths.merging import are_near
from logsidecar.deaths.model import Dating, Death
from logsidecar.units import NS_PER_S

# A peer notices at once, while a launcher takes its time to report.
_REPORTED_LATER_NS = 30 * NS_PER_S
_CANDIDATES = 300  # on either side


def find_leaders(deaths: Iterable[Death], among: Iterable[Death]) -> None:
    """`among` includes `deaths`."""
    by_time = sorted(among, key=lambda each: each.time_ns)
    roots = [each for each in by_time if not each.blame]
    for death in sorted(deaths, key=lambda each: each.time_ns):
        if not death.blame:
            continue
        leaders = [each for each in _around(roots, death) if _explains(each, death)]
        if not leaders:
            # When all ranks time out, the first stands for them.
            others = (each for each in _around(by_time, death) if each.blame and each is not death)
            leaders = [e for e in others if _may_lead(e, death) and _explains(e, death)]
        leader = min(leaders, key=lambda each: _distance(each, death), default=None)
        while leader and leader.leader:
            leader = leader.leader
        death.leader = None if leader is death else leader


def _around(by_time: list[Death], death: Death) -> list[Death]:
    first = bisect_left(by_time, death.time_ns, key=lambda each: each.time_ns)
    last = bisect_right(by_time, death.time_ns, key=lambda each: each.time_ns)
    return by_time[max(first - _CANDIDATES, 0) : min(last, first + _CANDIDATES) + _CANDIDATES]


def _may_lead(other: Death, death: Death) -> bool:
    def turn(each: Death) -> tuple[bool, bool, int, int]:
        is_parent = bool(each.blame and each.blame.whom == "child")
        return is_parent, each.cause == "killed", each.time_ns, each.evidence[0].offset

    return turn(other) < turn(death)


def _distance(leader: Death, death: Death) -> tuple[bool, int, int]:
    """Of those that died together, the first. A restart makes a new start."""
    apart_s = abs(death.time_ns - leader.time_ns) // NS_PER_S
    is_elsewhere = leader.evidence[0].stream != death.evidence[0].stream
    if not is_elsewhere and Dating.WRITING in (leader.dating, death.dating):
        return is_elsewhere, apart_s, abs(death.evidence[0].offset - leader.evidence[0].offset)
    return is_elsewhere, apart_s, leader.time_ns


def _explains(leader: Death, death: Death) -> bool:
    blame, mine, theirs = death.blame, death.writer, leader.writer
    assert blame
    if not are_near(death, leader, blame.within_s * NS_PER_S, _REPORTED_LATER_NS):
        return False
    if mine.get("session") != theirs.get("session"):
        return False
    if any(key in mine and theirs.get(key, mine[key]) != mine[key] for key in _JOB):
        return False
    if blame.pid:
        return theirs.get("pid") == blame.pid or theirs.get("component") == "raylet"
    if {each.stream for each in leader.evidence} & {each.stream for each in death.evidence[:1]}:
        return True
    if blame.whom == "child":
        is_rays = "session" in mine and theirs.get("component") != "job_driver"
        return is_rays or (leader.rank is not None and mine.get("name") == "torchrun")
    are_ranks = None not in (leader.rank, death.rank)
    return are_ranks or leader.cause == "time_limit" or _kind(leader) == _kind(death)


_JOB = ("job_id", "submission_id")


def _kind(death: Death) -> str:
    """Peers run the same code, under names that differ in numbers alone."""
    if "session" in death.writer or "name" in death.writer:
        return re.sub(r"\d+", "", death.name)
    return re.sub(r"\d+", "", death.evidence[0].file.rpartition(".")[0])
