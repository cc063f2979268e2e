"""Drives one sink in this process, with batches made by hand."""

import asyncio
import time
from datetime import UTC, datetime
from itertools import accumulate

from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sinks import create_sink
from logsidecar.records.model import Records
from logsidecar.settings import load_settings

# Two records of one shape, and between them one of another.
MIXED_EXTRAS = {
    0: {"task_name": "u", "fields": {"job_id": "01", "n": 1, "flag": 1, "s": "x"}},
    1: {"fields": {"job_id": "02"}},
    2: {"task_name": "v", "fields": {"job_id": "01", "n": 2, "flag": True, "s": "y"}},
}


def rfc3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def records(messages, *, stream="s1", start=0, at=None, level=None, extras=None, **common):
    """`at` is one time in seconds for all, or a list of them."""
    messages = list(messages)
    offsets = list(accumulate((len(m.encode()) + 1 for m in messages), initial=start))[:-1]
    at = time.time() if at is None else at
    times = list(map(rfc3339, at)) if isinstance(at, list) else [rfc3339(at)] * len(messages)
    common = {"file": f"{stream}.log", "stream": stream, **common}
    return Records(common, offsets, messages, times, [level] * len(messages), extras or {})


class Driver:
    def __init__(self, url, labels="", **options):
        variables = {f"LOGSIDECAR_SINK__{name.upper()}": str(v) for name, v in options.items()}
        settings = load_settings({"LOGSIDECAR_SINK": url, "LOGSIDECAR_LABELS": labels, **variables})
        self.sink = create_sink(settings.sinks[0], settings)
        self._runner = asyncio.Runner()
        self.run = self._runner.run

    def batch(self, *runs, excerpts=()):
        return Batch(runs, time.time_ns(), excerpts, self.sink.position())

    def send(self, *runs):
        """Takes records, or one batch."""
        batch = runs[0] if isinstance(runs[0], Batch) else self.batch(*runs)
        return self.run(self.sink.send(batch))

    def check(self):
        self.run(self.sink.check())

    def close(self):
        self.run(self.sink.close())
        self._runner.close()
