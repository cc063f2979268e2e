"""Splunk's HTTP Event Collector. An event is the JSON record, so it is never blank."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode

from logsidecar.delivery.sink import Batch, Outage, Receipt, Rejected, Request
from logsidecar.delivery.sinks.common.hosts import OwnHost, host_name
from logsidecar.delivery.sinks.common.http import HttpSink, Response, ending_in, http_url
from logsidecar.delivery.sinks.common.options import DEFAULT_SERVICE, REMOTE_LIMITS
from logsidecar.records import dumps, epoch_ns, json_objects
from logsidecar.settings import Settings, SinkSettings

_COLLECTOR = "/services/collector"
_METADATA = ("host", "index", "source", "sourcetype")
_ACCEPTED_CODES = (0, 24, 25)  # the last two warn that a queue is filling
_NO_DATA = 5
_ABOUT_AN_EVENT = (6, 12, 13, 15)
_ACK_TIMEOUT_S = 300
_FIRST_POLL_S, _LONGEST_POLL_S = 0.05, 5.0


class SplunkSink(HttpSink):
    limits = REMOTE_LIMITS._replace(request_bytes=1_000_000)  # of old servers, and of Splunk Cloud
    _token_header = "Authorization", "Splunk {}"
    _keeps_cookies = True  # an ack is known only to the server that a load balancer chose

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = http_url(sink, "splunk+http(s)://host[:port][?index=name]")
        query = dict(parse_qsl(url.query))
        self._metadata = {"host": host_name(settings)}
        self._metadata |= {name: query.pop(name) for name in _METADATA if name in query}
        url = url._replace(path=url.path.partition(_COLLECTOR)[0], query=urlencode(query))
        super().__init__(sink, ending_in(url, f"{_COLLECTOR}/event"), "application/json")
        self._own_host = OwnHost(settings)
        self._ack_url = ending_in(url, f"{_COLLECTOR}/ack")
        self._ack_timeout_s = sink.options.timeout or _ACK_TIMEOUT_S
        self._headers["X-Splunk-Request-Channel"] = str(uuid.uuid4())

    def _body(self, batch: Batch) -> Iterator[bytes]:
        for run in self._own_host.left_out_of(batch).records:
            source = run.sent_common.get("file", DEFAULT_SERVICE)
            head = dumps({"source": source, **self._metadata})[:-1]
            events = zip(epoch_ns(run), json_objects(run), strict=True)
            form = b'%b,"time":%.6f,"event":%b}\n'
            yield b"".join([form % (head, max(ns, 0) / 1e9, event) for ns, event in events])

    async def send(self, request: Request) -> Receipt:
        said = self._accepted(await self.post(request.body))
        if isinstance(ack := said.get("ackId", said.get("ackID")), int):
            await self._wait_until_indexed(ack)
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        """An index is looked at only if a request names it, which it can without an event."""
        body = [dumps(self._metadata)] if "index" in self._metadata else []
        answer = await self.post(self.pack(body)[0])
        if answer.json().get("code") not in (_NO_DATA, *_ABOUT_AN_EVENT):
            self._accepted(answer)

    def _accepted(self, answer: Response) -> dict[str, Any]:
        said = answer.json()
        if answer.status == 400 and said.get("code") in _ABOUT_AN_EVENT:
            raise Rejected(self.describe(answer))
        if answer.status not in (400, 422):
            self.raise_for_status(answer)
        if answer.status >= 300 or said.get("code") not in _ACCEPTED_CODES:
            raise Outage(self.describe(answer))
        return said

    async def _wait_until_indexed(self, ack: int) -> None:
        deadline, pause_s = time.monotonic() + self._ack_timeout_s, _FIRST_POLL_S
        while time.monotonic() < deadline:
            await asyncio.sleep(pause_s)
            answer = await self.request("POST", self._ack_url, dumps({"acks": [ack]}), {})
            if answer.json().get("acks") == {str(ack): True}:
                return
            if answer.status not in (200, 429, 503):
                raise Outage(f"asking for an acknowledgement gave {self.describe(answer)}")
            pause_s = min(1.5 * pause_s, _LONGEST_POLL_S)
        raise Outage(f"Splunk did not acknowledge a request in {self._ack_timeout_s:g}s")
