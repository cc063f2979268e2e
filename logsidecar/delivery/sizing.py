"""What records weigh before they are encoded, by which requests and batches are bounded."""

import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from logsidecar.delivery.sink import Batch
from logsidecar.records import Records, dumps
from logsidecar.units import MIB

# Each encoded record repeats its run's common fields. Ray's usual ones, on as many records as a
# batch can have, stay within this many times BATCH_BYTES.
_REPEATED_PER_BYTE = 6
_MOST_ESCAPED = 3  # a character of two bytes may be spelled in six
# What Python needs for a run, a record, a parsed list, and parsed fields by their size as JSON.
_RUN_BYTES, _RECORD_BYTES, _CONTAINER_BYTES, _PARSED_PER_BYTE = 1000, 200, 64, 8


def count_fitting(runs: Sequence[Records], batch_bytes: int) -> int:
    """How many of the first records may be encoded at once. One always may."""
    count = _count_within_repeated(runs, _REPEATED_PER_BYTE * max(batch_bytes, MIB))
    if sum(map(_span, filter(None, runs))) > batch_bytes:
        sizes = (_text_bytes(run, index) for run in runs for index in range(len(run)))
        within = takewhile(lambda total: total <= batch_bytes, accumulate(sizes))
        count = min(len(list(within)), count)
    return max(count, 1)


def fitting_parts(batch: Batch, batch_bytes: int) -> Iterator[Batch]:
    while size := len(batch):
        count = count_fitting(batch.records, batch_bytes)
        yield batch.slice(0, count)
        batch = batch.slice(count, size)


def memory_bytes(runs: Sequence[Records]) -> int:
    """An estimate of what it takes to hold them."""
    return sum(
        _RUN_BYTES
        + _RECORD_BYTES * len(run)
        + sum(map(sys.getsizeof, run.messages))
        + _parsed_bytes(dumps(list(run.extras.values())))
        for run in runs
    )


def _parsed_bytes(json: bytes) -> int:
    return _PARSED_PER_BYTE * len(json) + _CONTAINER_BYTES * (json.count(b"[") + json.count(b"{"))


def _count_within_repeated(runs: Sequence[Records], room: int) -> int:
    count = 0
    for run in runs:
        common = dumps(run.common)
        each = len(common) * (1 if common.isascii() else _MOST_ESCAPED)
        if each * len(run) > room:
            return count + room // each
        count, room = count + len(run), room - each * len(run)
    return count


def _span(run: Records) -> int:
    """The run's text and what was filtered out of it, found without a look at each record."""
    return run.offsets[-1] - run.offsets[0] + _text_bytes(run, len(run) - 1)


def _text_bytes(run: Records, index: int) -> int:
    message, extra = run.messages[index], run.extras.get(index)
    size = len(message if message.isascii() else message.encode(errors="replace"))
    return size + 1 + (len(dumps(extra)) if extra else 0)
