"""The extra fields of records by column, for sinks that must convert each value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from logsidecar.records.model import Records


class Column(NamedTuple):
    key: str
    is_users: bool  # from `fields`, so it never replaces what the sidecar knows
    values: Sequence[Any]  # only one, if the records all have the same
    kind: type | None  # of all the values, if they are of one type


def extra_columns(run: Records) -> Iterator[tuple[list[int], list[Column]]]:
    """For each set of records that have the same keys: their indexes, and their columns."""
    shapes: dict[tuple[tuple[str, ...], ...], list[int]] = defaultdict(list)
    for index, extra in run.extras.items():
        shapes[tuple(extra), tuple(extra.get("fields") or ())].append(index)
    for (own_keys, users_keys), indexes in shapes.items():
        extras = list(map(run.extras.__getitem__, indexes))
        columns = [
            _column(key, False, [extra[key] for extra in extras])
            for key in own_keys
            if key != "fields"
        ]
        if users_keys:
            by_key = zip(*(extra["fields"].values() for extra in extras), strict=True)
            columns += map(_column, users_keys, [True] * len(users_keys), by_key)
        yield indexes, columns


def _column(key: str, is_users: bool, values: Sequence[Any]) -> Column:
    kinds = set(map(type, values))
    kind = kinds.pop() if len(kinds) == 1 else None
    # Equality would take 1 for true, also inside a list.
    if kind in (str, int, bool) and values.count(values[0]) == len(values):
        values = values[:1]
    return Column(key, is_users, values, kind)
