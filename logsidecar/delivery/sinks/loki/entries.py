"""Records as the body of a Loki push, within Loki's default limits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sinks.common.bodies import json_array
from logsidecar.records import Records, dumps

_HOUR_NS = 3600 * 10**9
# Each a little under Loki's own limit, since it adds labels and metadata too.
_MAX_LABELS = 12
_MAX_LABEL_BYTES = 1024
_MAX_LINE_BYTES = 250_000
_MAX_METADATA_BYTES = 48_000
_MAX_METADATA_PAIRS = 120
_OWN_NAMES = frozenset(("hour", "level", "offset", "line_part"))

_Entry = tuple[str, str, dict[str, str]]  # stamp, line, metadata


class _Column(NamedTuple):
    key: str
    is_users: bool  # from `fields`, so it never replaces what the sidecar knows
    values: Sequence[Any]  # only one, if the records all have the same
    kind: type | None  # of all the values, if they are of one type


@lru_cache(maxsize=1024)
def label_name(name: str) -> str:
    """Loki's names are those of Prometheus, and it keeps `__` for itself."""
    name = re.sub(r"[\W_]+", "_", name[:128], flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"key_{name}".rstrip("_")


def by_hour(batch: Batch) -> dict[int, list[range]]:
    """The indexes of the records that are stamped in each hour since the epoch."""
    stamps = batch.stamps
    if stamps and (hour := min(stamps) // _HOUR_NS) == max(stamps) // _HOUR_NS:
        return {hour: [range(len(stamps))]}
    hours, start = defaultdict(list), 0
    for hour, alike in groupby(stamp // _HOUR_NS for stamp in stamps):
        hours[hour].append(range(start, start := start + len(list(alike))))
    return hours


class Entries:
    """What is the same for the whole sidecar is a label. All else is structured metadata."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._labels: dict[str, str] = {}
        self._labelled: set[tuple[str, str]] = set()
        for key, value in labels.items():
            name = label_name(key)
            free = name not in self._labels and name not in _OWN_NAMES
            if free and len(self._labels) < _MAX_LABELS and len(value.encode()) <= _MAX_LABEL_BYTES:
                self._labels[name] = value
                self._labelled.add((key, value))

    def push(self, hour: int, batch: Batch, parts: Sequence[range]) -> Iterator[bytes]:
        """A body with one item, as Loki answers only for the last item of a push.

        Loki refuses what is an hour behind the newest entry with the same labels. With the hour
        as a label, nothing ever is, in whatever order files are sent.
        """
        return self._item(hour, (self._values(*each) for each in batch.stamped_runs(parts)))

    def probe(self, now_ns: int) -> Iterator[bytes]:
        """An entry that passes every test but Loki's last two, on the amount of metadata."""
        metadata = {f"check_{number}": "x" * 250 for number in range(300)}
        return self._item(now_ns // _HOUR_NS, [dumps((str(now_ns), "logsidecar check", metadata))])

    def _item(self, hour: int, values: Iterable[bytes]) -> Iterator[bytes]:
        name = datetime.fromtimestamp(hour * 3600, UTC).strftime("%Y-%m-%dT%H")
        before = b'{"streams":[{"stream":%b,"values":' % dumps(self._labels | {"hour": name})
        return json_array(before, values, b"}]}")

    def _values(self, run: Records, stamps: Sequence[int]) -> bytes:
        entries = self._entries(run, stamps)
        if max(map(len, map(itemgetter(1), entries))) > _MAX_LINE_BYTES // 4:
            entries = [part for entry in entries for part in _within_line_limit(entry)]
        return dumps([entry[:2] for entry in entries] if "*" in run.omitted else entries)[1:-1]

    def _entries(self, run: Records, stamps: Sequence[int]) -> list[_Entry]:
        common: dict[str, str] = {}
        for key, value in run.common.items():
            if (key, value) not in self._labelled and run.sends(key):
                common[self._free_name(key, common)] = _text(value)
        shared, lines = [common] * len(run), list(run.messages)
        for indexes, columns in _extra_columns(run):
            for index, pairs in zip(indexes, self._metadata(common, columns, indexes), strict=True):
                if pairs is None:
                    lines[index] = dumps({"message": lines[index], **run.extras[index]}).decode()
                else:
                    shared[index] = pairs
        metadata = [
            {**pairs, "offset": offset, "level": level} if level else {**pairs, "offset": offset}
            for pairs, offset, level in zip(shared, map(str, run.offsets), run.levels, strict=True)
        ]
        for pairs in () if run.sends("offset") else metadata:
            del pairs["offset"]
        return list(zip(map(str, stamps), lines, metadata, strict=True))

    def _metadata(
        self, common: dict[str, str], columns: list[_Column], indexes: list[int]
    ) -> Sequence[dict[str, str] | None]:
        """For each record. None where it would be too much, so that the line must take it."""
        if len(common) + len(columns) > _MAX_METADATA_PAIRS:
            return [None] * len(indexes)
        same, varying = dict(common), {}
        for column in columns:
            texts = _texts(column)
            if len(texts) == 1 and same.get(column.key) == texts[0]:
                continue
            name = self._free_name(column.key, same if column.is_users else {})
            same[name] = texts[0]
            if len(texts) > 1:
                varying[name] = texts
        metadata = [same.copy() for _ in indexes]
        for name, texts in varying.items():
            for pairs, text in zip(metadata, texts, strict=True):
                pairs[name] = text
        at_most = _size(same) + sum(4 * max(map(len, texts)) for texts in varying.values())
        if at_most <= _MAX_METADATA_BYTES:
            return metadata
        return [pairs if _size(pairs) <= _MAX_METADATA_BYTES else None for pairs in metadata]

    def _free_name(self, key: str, taken: Mapping[str, str]) -> str:
        name = label_name(key)
        while name in taken or name in self._labels or name in _OWN_NAMES:
            name = f"fields_{name}"
        return name


def _extra_columns(run: Records) -> Iterator[tuple[list[int], list[_Column]]]:
    """For each set of records that have the same keys: their indexes, and their columns."""
    shapes: dict[tuple[tuple[str, ...], ...], list[int]] = defaultdict(list)
    for index, extra in run.extras.items():
        shapes[tuple(extra), tuple(extra.get("fields") or ())].append(index)
    for (own_keys, users_keys), indexes in shapes.items():
        extras = list(map(run.extras.__getitem__, indexes))
        own_keys = tuple(key for key in own_keys if key != "fields")
        columns = [_column(key, False, [extra[key] for extra in extras]) for key in own_keys]
        if users_keys:
            by_key = zip(*(extra["fields"].values() for extra in extras), strict=True)
            columns += map(_column, users_keys, [True] * len(users_keys), by_key)
        yield indexes, columns


def _column(key: str, is_users: bool, values: Sequence[Any]) -> _Column:
    kinds = set(map(type, values))
    kind = kinds.pop() if len(kinds) == 1 else None
    # Equality would take 1 for true, also inside a list.
    if kind in (str, int, bool) and values.count(values[0]) == len(values):
        values = values[:1]
    return _Column(key, is_users, values, kind)


def _size(pairs: Mapping[str, str]) -> int:
    return len("".join([*pairs, *pairs.values()]).encode())


def _texts(column: _Column) -> Sequence[str]:
    if column.kind is str:
        return column.values
    return list(map(str if column.kind in (int, float) else _text, column.values))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def _within_line_limit(entry: _Entry) -> Iterator[_Entry]:
    """Loki drops a line that is too long, so it goes as several."""
    stamp, line, metadata = entry
    if len(rest := line.encode()) <= _MAX_LINE_BYTES:
        yield entry
        return
    number = 0
    while rest:
        part = rest[:_MAX_LINE_BYTES].decode(errors="ignore")  # less a split character
        yield str(int(stamp) + number), part, metadata | {"line_part": str(number + 1)}
        rest, number = rest[len(part.encode()) :], number + 1
