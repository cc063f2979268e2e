"""Grafana Loki, by its push API."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from logsidecar.delivery.sink import Batch, Outage, Receipt, Sink
from logsidecar.delivery.sinks.common.http_client import (
    HttpClient,
    Response,
    ending_in,
    http_url,
    json_array,
)
from logsidecar.delivery.sinks.common.options import DEFAULT_SERVICE, REMOTE_BATCH_BYTES, origin
from logsidecar.delivery.sinks.loki.entries import Entries
from logsidecar.delivery.sinks.loki.stamps import Carry, distinct_stamps, part_twins
from logsidecar.records.encoding import dumps, epoch_ns
from logsidecar.records.model import Records
from logsidecar.settings import Settings, SinkSettings
from logsidecar.units import MIB

# Loki counts metadata too, and refuses for ever a push above its burst of 6 MB.
_PUSH_BYTES = 2 * MIB
_PARALLEL_PUSHES = 4
_LEVEL_AND_OFFSET_BYTES = 30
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

_Push = list[tuple[Records, list[int]]]


class LokiSink(Sink):
    batch_bytes = REMOTE_BATCH_BYTES

    def __init__(self, client: HttpClient, entries: Entries, restamp_after_s: float) -> None:
        self._client = client
        self._entries = entries
        self._restamp_after_ns = int(restamp_after_s * 1e9)
        self._carried: dict[str, Carry] = {}
        # Under a rate limit, a retry that began again at the first push might never end.
        self._batch: Batch | None = None
        self._refusals: dict[int, tuple[int, str]] = {}  # of each push that Loki has

    def position(self) -> dict[str, Carry]:
        return dict(self._carried)

    async def send(self, batch: Batch) -> Receipt:
        if batch != self._batch:
            self._batch, self._refusals = batch, {}
        pushes = enumerate(_pushes(self._stamped(batch)))
        failures: list[Exception] = []

        async def push_some() -> None:
            while not failures and (numbered := next(pushes, None)):
                number, push = numbered
                try:
                    if number not in self._refusals:
                        self._refusals[number] = await self._push(push)
                except Exception as error:
                    failures.append(error)

        await asyncio.gather(*(push_some() for _ in range(_PARALLEL_PUSHES)))
        if failures:
            raise failures[0]
        self._batch = None
        refusals = self._refusals.values()
        return Receipt(
            unnamed_refusals=sum(count for count, _ in refusals),
            unnamed_reason=next((reason for count, reason in refusals if count), ""),
        )

    async def check(self) -> None:
        await self._client.probe(b'{"streams":[]}', objection=b"stream")

    async def close(self) -> None:
        await self._client.close()

    def _stamped(self, batch: Batch) -> _Push:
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
        return stamped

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

    async def _push(self, push: _Push) -> tuple[int, str]:
        """Returns how many entries Loki refused, and why."""
        streams = chain.from_iterable(self._entries.streams(*each) for each in push)
        answer = await self._client.post(json_array(b'{"streams":', streams, b"}"))
        if refused := _refused_entries(answer):
            return min(refused, sum(len(run) for run, _ in push)), self._client.describe(answer)
        if answer.status == _INGESTION_BLOCKED or (
            answer.status == 400 and _ABOUT_CONFIGURATION.search(answer.body)
        ):
            raise Outage(self._client.describe(answer))
        self._client.raise_for_status(answer)
        return 0, ""


def _refused_entries(answer: Response) -> int:
    if answer.status != 400 or b"label names; limit" in answer.body:
        return 0
    return sum(int(total or like or 1) for total, like in _ABOUT_ENTRIES.findall(answer.body))


def _pushes(stamped: _Push) -> Iterator[_Push]:
    push: _Push = []
    room = _PUSH_BYTES
    for run, stamps in stamped:
        size = sum(map(len, run.messages)) + len(dumps(list(run.extras.values())))
        record_bytes = size // len(run) + len(dumps(run.common)) + _LEVEL_AND_OFFSET_BYTES
        start = 0
        while start < len(run):
            stop = min(len(run), start + max(1, room // record_bytes))
            push.append((run.slice(start, stop), stamps[start:stop]))
            room, start = room - (stop - start) * record_bytes, stop
            if room < record_bytes:
                yield push
                push, room = [], _PUSH_BYTES
    if push:
        yield push


def create(sink: SinkSettings, settings: Settings) -> Sink:
    url = ending_in(http_url(sink, "loki+http(s)://host[:port][/prefix]"), "/loki/api/v1/push")
    tenant = {"X-Scope-OrgID": sink.options["TENANT"]} if sink.options["TENANT"] else {}
    host = {} if "pod" in settings.labels else {"host": origin(settings).host}
    entries = Entries({"service_name": DEFAULT_SERVICE, **host, **settings.labels})
    restamp_after_s = sink.options["RESTAMP_AFTER"]
    return LokiSink(
        HttpClient(sink, url, "application/json", tenant),
        entries,
        _RESTAMP_AFTER_S if restamp_after_s is None else restamp_after_s,
    )
