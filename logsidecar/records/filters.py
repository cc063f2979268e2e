"""Applies one sink's choice of records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise, repeat
from typing import Any, NamedTuple

from logsidecar.records.levels import RANKS
from logsidecar.records.model import Context, Records, Timing
from logsidecar.records.patterns import GaveUp, UserPattern
from logsidecar.records.storms import RateLimit, Repeats, Row
from logsidecar.settings import SinkOptions, SinkSettings

# Given rows and the state that it last gave, it gives those that are no copies, and its new state.
WithoutCopies = Callable[[list[Row], Context], tuple[list[Row], Context]]


class Filtered(NamedTuple):
    records: Records
    state: Context
    wake_after_s: float | None
    left_out_records: int
    left_out_bytes: int


def has_filters(options: SinkOptions) -> bool:
    return any((options.level, options.match, options.drop, options.repeats, options.rate_limit))


def patterns_of(sink: SinkSettings) -> dict[str, UserPattern]:
    chosen = {"MATCH": sink.options.match, "DROP": sink.options.drop}
    return {
        name: UserPattern(pattern, sink.variable(name), "is sent")
        for name, pattern in chosen.items()
        if pattern
    }


def apply_filters(
    options: SinkOptions,
    patterns: Mapping[str, UserPattern],
    records: Records,
    end: int,
    state: Context,
    timing: Timing,
    without_copies: WithoutCopies | None = None,
) -> Filtered:
    """`end` is the offset after the last record."""
    extras = map(records.extras.get, range(len(records)))
    columns = (records.offsets, records.messages, records.times, records.levels, extras)
    # As `Row._make`, without a call of Python's for each.
    given = rows = list(map(tuple.__new__, repeat(Row), zip(*columns, strict=True)))
    if level := options.level:
        rows = [row for row in rows if RANKS[row.level] >= RANKS[level]]
    verdicts = {}
    for name, pattern in patterns.items():
        rows, verdicts[name] = _matching(rows, pattern, name == "MATCH", state.get(name, True))
    places = state.get("DEDUPLICATE", {})
    if without_copies:
        rows, places = without_copies(rows, places)
    counters: dict[str, Repeats | RateLimit] = {}
    if options.repeats:
        counters["REPEATS"] = Repeats(options.repeats, state.get("REPEATS", {}), timing)
    if options.rate_limit:
        counters["RATE_LIMIT"] = RateLimit(options.rate_limit, state.get("RATE_LIMIT", {}), timing)
    for counter in counters.values():
        rows = list(counter.filter(rows))
    rows = [*_untold(options, state, timing), *rows]

    left, sizes = records, []
    if rows != given:
        left = _as_records(records.common, rows)
        sent = {row.offset for row in rows if not (row.extra and row.extra.get("notice"))}
        spans = pairwise([*records.offsets, end])
        sizes = [stop - start for start, stop in spans if start not in sent]
    waits = [each.wake_after_s for each in counters.values() if each.wake_after_s is not None]
    after: dict[str, Any] = {name: each.state for name, each in counters.items()}
    after |= {name: False for name, kept_last in verdicts.items() if not kept_last}
    after |= {"DEDUPLICATE": places} if places else {}
    return Filtered(left, after, min(waits, default=None), len(sizes), sum(sizes))


def _untold(options: SinkOptions, state: Context, timing: Timing) -> Iterator[Row]:
    """The counts that a filter still held when it was turned off."""
    at_once = timing._replace(final=True)
    if "REPEATS" in state and not options.repeats:
        yield from Repeats(0, state["REPEATS"], at_once).filter([])
    if "RATE_LIMIT" in state and not options.rate_limit:
        yield from RateLimit(0, state["RATE_LIMIT"], at_once).filter([])


def _matching(
    rows: Iterable[Row], pattern: UserPattern, wanted: bool, keep: bool
) -> tuple[list[Row], bool]:
    """The later parts of a split record share the fate of its first. `keep` carries it over."""
    kept = []
    for row in rows:
        if not row.extra or row.extra.get("part", 1) == 1:
            try:
                keep = bool(pattern.search(row.message)) == wanted
            except GaveUp:
                keep = True
        if keep:
            kept.append(row)
    return kept, keep


def _as_records(common: Mapping[str, Any], rows: list[Row]) -> Records:
    offsets, messages = [row.offset for row in rows], [row.message for row in rows]
    times, levels = [row.time for row in rows], [row.level for row in rows]
    extras = {index: row.extra for index, row in enumerate(rows) if row.extra}
    return Records(common, offsets, messages, times, levels, extras)
