"""Drives a pipeline as delivery does, with a clock that the test moves."""

import json

from logsidecar.names import StreamName
from logsidecar.records.encoding import ndjson
from logsidecar.records.model import CHUNK_BYTES, Timing
from logsidecar.records.pipeline import Pipeline
from logsidecar.settings import load_settings

WRITTEN = "2026-12-25T12:00:00.000000Z"
WRITTEN_NS = 1_798_200_000 * 10**9
SESSION = "session_2026-12-25_02-19-18_265342_7"
WORKER_ID = "3d24a33a4071095b7fcbb791d31f00e2baa9dae84e91e495d0adef33"
WORKER = f"{SESSION}/logs/worker-{WORKER_ID}-ffffffff-376.out"


class Follower:
    """Settings are given as `parse="off"`, and a sink's options as `sink__level="error"`."""

    def __init__(self, file="app.log", written_ns=WRITTEN_NS, **settings):
        flags = {name.upper(): str(value) for name, value in settings.items()}
        loaded = load_settings({}, {"TIMEZONE": "UTC", "SINK": "stdout"} | flags)
        self.pipeline = Pipeline(loaded, loaded.sinks[0])
        self.source = StreamName("s1", file, "/tmp/ray")
        self.marks = [(0, written_ns)]
        self.offset, self.pending, self.context = 0, b"", {}
        self.now_s = self.grew_s = self.held_since_s = 0
        self.wake_after_s = None
        self.filtered_records = self.filtered_bytes = 0

    def write(self, data):
        if not self.pending:
            self.held_since_s = self.now_s
        self.pending += data.encode() if isinstance(data, str) else data
        self.grew_s = self.now_s
        return self._decode(final=False)

    def wait(self, seconds):
        """Decodes again only when the pipeline has asked for it."""
        records, until_s = [], self.now_s + seconds
        while self.wake_after_s is not None and self.now_s + self.wake_after_s <= until_s:
            self.now_s += self.wake_after_s + 0.001
            records += self._decode(final=False)
        if self.wake_after_s is not None:
            self.wake_after_s -= max(until_s - self.now_s, 0)
        self.now_s = max(until_s, self.now_s)
        return records

    def finish(self):
        records = self._decode(final=True)
        assert not self.pending
        return records

    def _decode(self, final):
        records = []
        while True:
            data, more = self.pending[:CHUNK_BYTES], len(self.pending) > CHUNK_BYTES
            timing = Timing(
                WRITTEN_NS + round(self.now_s * 1e9),
                silent_s=0 if more else self.now_s - self.grew_s,
                held_s=self.now_s - self.held_since_s,
                final=final and not more,
            )
            decoded = self.pipeline.decode(
                self.source, (self.offset, data, self.marks), self.context, timing
            )
            records += self._take(decoded)
            consumed = decoded.end - self.offset
            assert consumed or len(data) < CHUNK_BYTES
            self.offset, self.pending = decoded.end, self.pending[consumed:]
            if consumed:
                self.held_since_s = self.now_s
            if not (consumed and self.pending):
                return records

    def _take(self, decoded):
        self.context = json.loads(json.dumps(decoded.context))  # as after a restart
        self.wake_after_s = decoded.wake_after_s
        self.filtered_records += decoded.filtered_records
        self.filtered_bytes += decoded.filtered_bytes
        records = [json.loads(line) for line in ndjson(decoded.records).decode().splitlines()]
        assert records == [row for run in decoded.records for row in run.sent_rows()]
        return records


def decode(data, **settings):
    follower = Follower(**settings)
    return follower.write(data) + follower.finish()


def messages(records):
    return [record["message"] for record in records]
