"""The estimate by which a batch's growth is bounded."""

import json
import tracemalloc

import orjson
import pytest

from logsidecar.delivery.sizing import memory_bytes
from tests.delivery.sinks.support.direct import records


@pytest.mark.parametrize(
    "line",
    [
        {"message": ""},
        {"message": "😀" + "x" * 5000},
        {"message": "m", **{f"key{number}": f"value{number}" for number in range(12)}},
        {"message": "m", "nested": [[]] * 300},
    ],
    ids=["blank", "wide", "flat", "nested"],
)
def test_the_estimate_is_near_what_records_take(line):
    encoded = json.dumps(line)
    orjson.loads(encoded)  # it keeps a buffer from its first call on
    tracemalloc.start()
    try:
        rows = [orjson.loads(encoded) for _ in range(500)]
        run = records(row.pop("message") for row in rows)
        run.extras = {index: {"fields": row} for index, row in enumerate(rows) if row}
        del rows
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.8 * taken < memory_bytes([run]) < 5 * taken
