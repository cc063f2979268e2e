"""Grafana Loki, by its push API."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request
from logsidecar.delivery.sinks.common.http import (
    HttpSink,
    Response,
    ending_in,
    http_url,
    json_array,
)
from logsidecar.delivery.sinks.common.options import DEFAULT_SERVICE, REMOTE_LIMITS, host_name
from logsidecar.delivery.sinks.loki.entries import Entries
from logsidecar.delivery.sinks.loki.stamps import Carry, distinct_stamps, part_twins
from logsidecar.records import Records, epoch_ns
from logsidecar.settings import Settings, SinkSettings
from logsidecar.units import MIB

_RESTAMP_AFTER_S = 6 * 86400  # Loki takes seven days
_MAX_AHEAD_NS = 9 * 60 * 10**9  # Loki takes ten minutes
_SAME_PRESENT_NS = 12 * 3600 * 10**9
_MAX_CARRIED_STREAMS = 512
_INGESTION_BLOCKED = 260
# Under 400, Loki has stored all but the entries that it names like this.
_ABOUT_ENTRIES = re.compile(
    rb"total ignored: (\d+)|(?:(\d+) errors like: )?"
    rb"(?:Max entry size|entry for stream|stream '[^\n;]*?' has [^\n;]{0,9}structured metadata)"
)
# These hold for every record, and pass when Loki's configuration or LABELS is mended.
_ABOUT_CONFIGURATION = re.compile(rb"feature is disallowed|label name|label value|labels|blocked")


class LokiSink(HttpSink):
    # Loki counts metadata too, and refuses for ever a push above its burst of 6 MB.
    limits = REMOTE_LIMITS._replace(request_bytes=2 * MIB, parallel_requests=4)
    _objection = b"stream"

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = http_url(sink, "loki+http(s)://host[:port][/prefix]")
        super().__init__(sink, ending_in(url, "/loki/api/v1/push"), "application/json")
        if sink.options.tenant:
            self._headers["X-Scope-OrgID"] = sink.options.tenant
        host = {} if "pod" in settings.labels else {"host": host_name(settings)}
        self._entries = Entries({"service_name": DEFAULT_SERVICE, **host, **settings.labels})
        after_s = sink.options.restamp_after
        self._restamp_after_ns = int(1e9 * (_RESTAMP_AFTER_S if after_s is None else after_s))
        self._carried: dict[str, Carry] = {}

    async def position(self) -> dict[str, Carry]:
        return dict(self._carried)

    def _body(self, batch: Batch) -> Iterable[bytes]:
        streams = chain.from_iterable(
            self._entries.streams(records, list(batch.stamps[run.start : run.stop]))
            for records, run in batch.runs()
        )
        return json_array(b'{"streams":', streams, b"}")

    async def send(self, request: Request) -> Receipt:
        answer = await self.post(request.body)
        if refused := min(_refused_entries(answer), len(request.batch)):
            return Receipt(unnamed_refusals=refused, unnamed_reason=self.describe(answer))
        misconfigured = answer.status == 400 and _ABOUT_CONFIGURATION.search(answer.body)
        if misconfigured or answer.status == _INGESTION_BLOCKED:
            raise Outage(self.describe(answer))
        self.raise_for_status(answer)
        return Receipt()

    def prepare(self, batch: Batch) -> Batch:
        carried = dict(batch.position or {})
        # The same at each retry, until the batch itself grows too old for Loki.
        waited_ns = max(time.time_ns() - batch.created_ns, 0)
        now_ns = batch.created_ns + waited_ns - waited_ns % _SAME_PRESENT_NS
        stamped = []
        for run in filter(None, batch.records):
            stream = run.common["stream"]
            run, times_ns = self._within_accepted_times(run, now_ns)
            stamps, carry = distinct_stamps(stream, times_ns, run.offsets, carried)
            stamped.append((run, stamps))
            for memory in (carried, self._carried):
                memory.pop(stream, None)
                if carry:
                    memory[stream] = carry
        while len(self._carried) > _MAX_CARRIED_STREAMS:
            del self._carried[next(iter(self._carried))]
        if len({run.common["stream"] for run, _ in stamped}) > 1:
            part_twins([(stamps, run.messages) for run, stamps in stamped])
        all_stamps = [stamp for _, stamps in stamped for stamp in stamps]
        return replace(batch, records=[run for run, _ in stamped], stamps=all_stamps)

    def _within_accepted_times(self, run: Records, now_ns: int) -> tuple[Records, Sequence[int]]:
        times_ns = list(epoch_ns(run))
        oldest = now_ns - self._restamp_after_ns if self._restamp_after_ns else 0
        newest = now_ns + _MAX_AHEAD_NS
        if oldest <= min(times_ns) and max(times_ns) <= newest:
            return run, times_ns
        extras = dict(run.extras)
        for index, time_ns in enumerate(times_ns):
            if not oldest <= time_ns <= newest:
                times_ns[index] = now_ns
                extras[index] = {**extras.get(index, {}), "original_time": run.times[index]}
        return replace(run, extras=extras), times_ns


def _refused_entries(answer: Response) -> int:
    if answer.status != 400 or b"label names; limit" in answer.body:
        return 0
    return sum(int(total or like or 1) for total, like in _ABOUT_ENTRIES.findall(answer.body))
