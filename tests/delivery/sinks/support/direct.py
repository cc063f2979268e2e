"""Drives one sink in this process, with batches made by hand."""

import asyncio
import time
from datetime import UTC, datetime
from itertools import accumulate

from logsidecar.account import SinkTotals
from logsidecar.delivery.progress import Progress
from logsidecar.delivery.retrying import Backoff
from logsidecar.delivery.sender import Sender
from logsidecar.delivery.sink import Batch, Outage, Receipt, Rejected
from logsidecar.delivery.sinks import create_sink
from logsidecar.records.model import Records
from logsidecar.settings import SettingsError, load_settings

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
        self.totals = SinkTotals()
        self._sender = Sender(self.sink, Backoff("default", self.totals))
        self._progress = {}  # of batches whose last attempt failed
        try:
            self.run(self.sink.open())
        except Outage as outage:
            self.close()
            raise SettingsError(str(outage)) from None

    def batch(self, *runs, excerpts=()):
        return Batch(runs, time.time_ns(), excerpts, self.run(self.sink.position()))

    def request(self, *runs):
        """One request, as it is. Raises whatever the sink does."""
        return self.run(self.sink.send(self.sink.encode(self.sink.prepare(self.batch(*runs)))))

    def send(self, *runs):
        """Takes records, or one batch. It splits as delivery does, but does not retry."""
        batch = runs[0] if isinstance(runs[0], Batch) else self.batch(*runs)
        _, progress = self._progress.setdefault(id(batch), (batch, Progress(batch)))
        progress.extend(self.sink.prepare(batch))
        whole = range(len(batch))
        while True:
            sent = self.run(self._sender.attempt(progress, whole))
            if sent.rejection is not None:
                raise Rejected(sent.rejection)
            if sent.stop == whole.stop:
                del self._progress[id(batch)]
                return Receipt(progress.refused, progress.unnamed_refusals, progress.unnamed_reason)

    def deliver(self, *runs):
        """With retries and the search for refused records. Returns the progress."""
        progress = Progress(self.batch(*runs))
        self.run(self._sender.deliver(progress, lambda _: None, lambda _: None))
        return progress

    def check(self):
        self.run(self.sink.check())

    def close(self):
        self.run(self.sink.close())
        self._runner.close()
