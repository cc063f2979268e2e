"""Several files tell of one death, and each knows a part."""

from collections.abc import Mapping
from typing import Any

from logsidecar.deaths.model import Dating, Death, Weight
from logsidecar.units import NS_PER_S

IDS = ("pid", "rank", "local_rank")
_ZONE_STEP_NS = 900 * NS_PER_S
_SAME_EVENT_NS = 20 * NS_PER_S
_REPORTED_WITHIN_NS = 60 * NS_PER_S
_MAX_EVIDENCE = 6
# What a status may stand for, beside itself.
_MAY_MEAN = {
    "exit": ("exception", "out_of_memory", "gpu_out_of_memory", "collective_timeout"),
    "abort": ("exception", "out_of_memory", "gpu_out_of_memory", "collective_timeout"),
    "killed": ("out_of_memory",),
}


def _pairs(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """A rank is compared with a local one only where nothing better can be."""
    if not (one and other):
        return []
    pairs = [(one[key], other[key]) for key in IDS if key in one and key in other]
    ranks = [each.get("rank", each.get("local_rank")) for each in (one, other)]
    return pairs or ([] if None in ranks else [(ranks[0], ranks[1])])


def conflict(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return any(mine != theirs for mine, theirs in _pairs(one, other))


def agree(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return bool(_pairs(one, other)) and not conflict(one, other)


def causes_agree(one: Death, other: Death) -> bool:
    weaker, stronger = sorted((one, other), key=lambda each: each.weight)
    if weaker.weight == Weight.ENDED or weaker.cause == stronger.cause:
        return True
    # One that has begun to die of an exception may still be stopped by its launcher.
    if "SIGTERM" in weaker.headline:
        return stronger.weight == Weight.OWN_WORDS
    return stronger.cause in _MAY_MEAN.get(weaker.cause, ())


def are_near(one: Death, other: Death, before_ns: int, after_ns: int) -> bool:
    """Whether `other` is at most so much earlier or later.

    A stamp and the time of a copied file cannot be compared, so then the files' times count too.
    """
    gaps = [other.time_ns - one.time_ns]
    if Dating.WRITING in (one.dating, other.dating) and one.dating != other.dating:
        gaps.append(other.written_ns - one.written_ns)
    return any(-before_ns <= gap <= after_ns for gap in gaps)


def likeness(one: Death, other: Death) -> int:
    """0 unless they are the same death. Among several, the highest is."""
    if one.owner or other.owner:
        is_of_the_cluster = "/" not in one.owner or "submission_id" in one.writer
        node = one.writer.get("node_id")
        is_same = one.owner == other.owner and (is_of_the_cluster or one.pod == other.pod)
        return 3 * (is_same or bool(node and node == other.writer.get("node_id")))
    is_alike = one.headline == other.headline and one.place == other.place
    if any(mine.stream == theirs.stream for mine in one.evidence for theirs in other.evidence):
        # Offsets differ where an upload was redacted.
        is_moved = is_alike and one.written_ns == other.written_ns and one.is_told != other.is_told
        if not (is_moved or any(each in other.evidence for each in one.evidence)):
            return 0
        is_namesake = (one.name, one.rank) == (other.name, other.rank)
        is_same = (
            agree(one.writer, other.writer) or is_namesake or (is_alike and _both_spoke(one, other))
        )
        return 3 * (is_same and not conflict(one.writer, other.writer))
    if one.is_reported == other.is_reported or conflict(one.writer, other.writer):
        return 0
    if not are_near(one, other, _REPORTED_WITHIN_NS, _REPORTED_WITHIN_NS):
        return 0
    if agree(one.writer, other.writer):
        return 2 * (is_alike or (causes_agree(one, other) and not _both_spoke(one, other)))
    has_no_words = not _both_spoke(one, other)
    reported = one if one.is_reported else other
    return int(has_no_words and reported.rank is not None and causes_agree(one, other))


def _both_spoke(one: Death, other: Death) -> bool:
    return one.weight == other.weight == Weight.OWN_WORDS


def absorb(death: Death, other: Death) -> None:
    if other.weight > death.weight:
        death.cause, death.headline, death.weight = other.cause, other.headline, other.weight
        death.blame, (first, second) = other.blame, (other, death)
    else:
        first, second = death, other
    death.place = first.place or second.place
    death.first_line = first.first_line or second.first_line
    death.last_lines = max(first.last_lines, second.last_lines, key=len)
    by_stream = {each.stream: each for each in (*second.evidence, *first.evidence)}
    # In whatever order they were found. Backwards, Ray's names put a worker's files first.
    main = by_stream.pop(first.evidence[0].stream)
    death.evidence = [main, *sorted(by_stream.values(), reverse=True)][:_MAX_EVIDENCE]
    death.writer = second.writer | first.writer
    death.is_reported |= other.is_reported
    death.is_told |= other.is_told
    _date(death, other)


def _date(death: Death, other: Death) -> None:
    """Ray's stamps have milliseconds and no zone, and its epoch times have whole seconds."""
    best, worse = sorted((death, other), key=_dating, reverse=True)
    time_ns, skew_ns = best.time_ns, best.skew_ns
    if (worse.dating, _dating(best)) == (Dating.LOCAL, (Dating.EPOCH, False)):
        apart_ns = best.time_ns - worse.time_ns
        zones_ns = round(apart_ns / _ZONE_STEP_NS) * _ZONE_STEP_NS
        if abs(apart_ns - zones_ns) < _SAME_EVENT_NS:
            time_ns, skew_ns = worse.time_ns + zones_ns, (worse.skew_ns or 0) + zones_ns
    death.time_ns, death.dating, death.skew_ns = time_ns, best.dating, skew_ns


def _dating(death: Death) -> tuple[Dating, bool]:
    return death.dating, death.skew_ns is not None


class Known:
    """Deaths, each once."""

    def __init__(self) -> None:
        self.deaths: dict[Death, None] = {}
        self._by_key: dict[object, list[Death]] = {}

    def same_as(self, death: Death) -> Death | None:
        others = [each for key in _keys(death) for each in self._by_key.get(key, ())[-_COMPARED:]]
        best = max(reversed(others), key=lambda each: likeness(each, death), default=None)
        return best if best and likeness(best, death) else None

    def add(self, death: Death) -> Death:
        """Returns the one that stands for it from now on."""
        if known := self.same_as(death):
            self.remove(known)
            absorb(known, death)
            death = known
        self.deaths[death] = None
        for key in _keys(death):
            self._by_key.setdefault(key, []).append(death)
        return death

    def remove(self, death: Death) -> None:
        del self.deaths[death]
        for key in _keys(death):
            if death in (alike := self._by_key.get(key, [])):
                alike.remove(death)
            if not alike:
                self._by_key.pop(key, None)


_COMPARED = 50


def _keys(death: Death) -> list[object]:
    """Two that are the same share one of these."""
    if death.owner:
        return [death.owner, *filter(None, [death.writer.get("node_id")])]
    return [(death.pod,), (death.pod, death.rank), *death.evidence]
