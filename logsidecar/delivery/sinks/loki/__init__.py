"""Grafana Loki, by its push API."""

import asyncio
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request
from logsidecar.delivery.sinks.common.hosts import OwnHost, host_name
from logsidecar.delivery.sinks.common.http import Body, HttpSink, Response, ending_in, http_url
from logsidecar.delivery.sinks.common.options import DEFAULT_SERVICE, REMOTE_LIMITS
from logsidecar.delivery.sinks.common.stamps import Carry, Distinct, Window
from logsidecar.delivery.sinks.loki.entries import Entries, by_hour
from logsidecar.settings import Settings, SinkSettings
from logsidecar.units import KIB, MIB

# Loki takes seven days behind and ten minutes ahead.
_WINDOW = Window(behind_s=6 * 86400, ahead_s=9 * 60, step_s=12 * 3600)
_INGESTION_BLOCKED = 260
# Under 400, Loki has stored all but the entries that it names like this.
_ABOUT_ENTRIES = re.compile(
    rb"total ignored: (\d+)|(?:(\d+) errors like: )?"
    rb"(?:[Mm]ax entry size|entry for stream|stream '[^\n;]*?' has [^\n;]{0,9}structured metadata)"
)
# These hold for every record, and pass when Loki's configuration or LABELS is mended.
_ABOUT_CONFIGURATION = re.compile(rb"feature is disallowed|label name|label value|labels|blocked")
# From 1.5 MB/s Loki shards a stream, and again answers for the last shard alone. So where it has
# shown that it refuses some streams, pushes stay well below that rate for a while.
_ABOUT_A_STREAM = re.compile(rb"(?i)per stream rate limit|active stream limit")
_PACED_S, _PACED_BYTES_PER_S = 300, 600_000
_RATE_FORGOTTEN_S = 5  # by Loki's moving average, which counts refused bytes too


class _Push(NamedTuple):
    body: Body
    size: int
    parts: list[range]  # of the request


class LokiSink(HttpSink):
    # Loki counts metadata too, and passes a push on by gRPC, which takes 4 MiB.
    limits = _UNPACED = REMOTE_LIMITS._replace(request_bytes=2 * MIB, parallel_requests=4)
    _objection = b"stream"

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = http_url(sink, "loki+http(s)://host[:port][/prefix]")
        super().__init__(sink, ending_in(url, "/loki/api/v1/push"), "application/json")
        if sink.options.tenant:
            self._headers["X-Scope-OrgID"] = sink.options.tenant
        host = {} if "pod" in settings.labels else {"host": host_name(settings)}
        self._entries = Entries({"service_name": DEFAULT_SERVICE, **host, **settings.labels})
        self._own_host = OwnHost(settings)
        after_s = sink.options.restamp_after
        self._window = _WINDOW if after_s is None else _WINDOW._replace(behind_s=after_s)
        self._stamps = Distinct()
        self._sends_metadata = "*" not in (sink.options.omit or ())
        self._paced_until = self._next_push_at = 0.0

    async def position(self) -> dict[str, Carry]:
        return self._stamps.position()

    def prepare(self, batch: Batch) -> Batch:
        return self._stamps.spread(self._window.fit(batch))

    def encode(self, batch: Batch) -> Request:
        sent = self._own_host.left_out_of(batch)
        pushes = [
            _Push(*self.pack(self._entries.push(hour, sent, parts)), parts)
            for hour, parts in by_hour(batch).items()
        ]
        return Request(batch, pushes, sum(push.size for push in pushes))

    async def send(self, request: Request) -> Receipt:
        refused, reason = 0, ""
        for push in request.body:
            answer = await self._paced_post(push)
            if count := min(_refused_entries(answer), sum(map(len, push.parts))):
                refused, reason = refused + count, self.describe(answer)
            else:
                self._raise_unless_stored(answer)
                request.stored += push.parts
        if refused:
            request.stored.clear()  # the receipt speaks for the whole request
        return Receipt(unnamed_refusals=refused, unnamed_reason=reason)

    async def check(self, *, strictly: bool = False) -> None:
        await super().check(strictly=strictly)
        if self._sends_metadata and not strictly:
            answer = await self.post(self.pack(self._entries.probe(time.time_ns()))[0])
            if not _refused_entries(answer):
                self._raise_unless_stored(answer)

    def _body(self, batch: Batch) -> Iterable[bytes]:
        return [b'{"streams":[]}']

    async def _paced_post(self, push: _Push) -> Response:
        while (wait_s := self._next_push_at - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)
        if (now := time.monotonic()) < self._paced_until:
            self._next_push_at = now + push.size / _PACED_BYTES_PER_S
        else:
            self._limit_requests(self._UNPACED.request_bytes, self._UNPACED.parallel_requests)
        answer = await self.post(push.body)
        if answer.status == 429 and _ABOUT_A_STREAM.search(answer.body):
            if now >= self._paced_until:
                self._next_push_at = time.monotonic() + _RATE_FORGOTTEN_S
            self._paced_until = time.monotonic() + _PACED_S
            self._limit_requests(512 * KIB, 1)
        return answer

    def _limit_requests(self, size: int, at_once: int) -> None:
        self.limits = self.limits._replace(request_bytes=size, parallel_requests=at_once)

    def _raise_unless_stored(self, answer: Response) -> None:
        reason = self.describe(answer)
        if b"feature is disallowed" in answer.body:
            reason = f"Loki takes no structured metadata, and OMIT=* sends none: {reason}"
        misconfigured = answer.status == 400 and _ABOUT_CONFIGURATION.search(answer.body)
        if misconfigured or answer.status == _INGESTION_BLOCKED:
            raise Outage(reason)
        self.raise_for_status(answer)


def _refused_entries(answer: Response) -> int:
    if answer.status != 400 or b"label names; limit" in answer.body:
        return 0
    return sum(int(total or like or 1) for total, like in _ABOUT_ENTRIES.findall(answer.body))
