"""Datadog's log intake. An entry is the JSON record, with Datadog's own names before it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request
from logsidecar.delivery.sinks.common.bodies import json_array, with_fields_as_text
from logsidecar.delivery.sinks.common.hosts import OwnHost, host_name
from logsidecar.delivery.sinks.common.http import HttpSink, ending_in, http_url
from logsidecar.delivery.sinks.common.options import DEFAULT_SERVICE, REMOTE_LIMITS
from logsidecar.delivery.sinks.common.stamps import MILLISECOND_NS, Window
from logsidecar.records import Records, dumps, json_objects
from logsidecar.settings import Settings, SinkSettings
from logsidecar.settings.values import LEVELS

# Datadog drops, after a 202, what is 18 hours old or two hours ahead.
_WINDOW = Window(behind_s=17 * 3600, ahead_s=110 * 60, step_s=30 * 60)
_STATUS: dict[str | None, bytes] = {level: b'"status":"%b",' % level.encode() for level in LEVELS}
_STATUS[None] = b""
# A label of such a name would be read as one of these, so it goes only as a tag.
_RESERVED = ("ddsource", "ddtags", "hostname", "service", "status", "timestamp", "date")
_MAX_FIELDS = 200  # an entry may have 256 attributes


class DatadogSink(HttpSink):
    limits = REMOTE_LIMITS._replace(request_bytes=4_500_000, request_records=1000)
    _token_header = "DD-API-KEY", "{}"

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = http_url(sink, "datadog+https://http-intake.logs.SITE")
        super().__init__(sink, ending_in(url, "/api/v2/logs"), "application/json")
        labels = settings.labels
        tags = (re.sub(r"[,\s]", "_", f"{key}:{value}") for key, value in labels.items())
        head = {
            "ddsource": labels.get("ddsource", DEFAULT_SERVICE),
            "service": labels.get("service") or labels.get("service_name", DEFAULT_SERVICE),
            "hostname": labels.get("hostname") or labels.get("node") or host_name(settings),
            "ddtags": ",".join(tags),
        }
        self._own_host = OwnHost(settings)
        self._head = dumps(head)[:-1]

    def prepare(self, batch: Batch) -> Batch:
        return _WINDOW.fit(batch)

    def _body(self, batch: Batch) -> Iterable[bytes]:
        runs = self._own_host.left_out_of(batch).stamped_runs()
        return json_array(b"", (self._entries(*each) for each in runs), b"")

    def _entries(self, run: Records, stamps: Sequence[int]) -> bytes:
        common = {name: value for name, value in run.common.items() if name not in _RESERVED}
        run = with_fields_as_text(replace(run, common=common), above=_MAX_FIELDS)
        rows = zip(stamps, run.levels, json_objects(run), strict=True)
        return b",".join(
            b'%b,"timestamp":%d,%b%b' % (self._head, ns // MILLISECOND_NS, _STATUS[level], row[1:])
            for ns, level, row in rows
        )

    async def send(self, request: Request) -> Receipt:
        answer = await self.post(request.body)
        self.raise_for_status(answer)
        if answer.status != 202 and answer.body.strip() not in (b"", b"{}"):
            raise Outage(f"not an answer of Datadog's intake: {self.describe(answer)}")
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        await self.send(self.encode(Batch([], 0)))
