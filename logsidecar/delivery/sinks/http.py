"""Any server that takes a POST of one record a line."""

from collections.abc import Iterable

from logsidecar.delivery.sink import Batch, Receipt, Request
from logsidecar.delivery.sinks.common.http import HttpSink, http_url
from logsidecar.delivery.sinks.common.options import chosen_format, line_encoder
from logsidecar.settings import Settings, SinkSettings

_CONTENT_TYPES = {"json": "application/x-ndjson", "text": "text/plain; charset=utf-8"}


class WebhookSink(HttpSink):
    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = http_url(sink, "http(s)://host[:port][/path]")
        format_name = chosen_format(sink, "json", "text")
        super().__init__(sink, url, _CONTENT_TYPES[format_name])
        self._encode = line_encoder(format_name)

    def _body(self, batch: Batch) -> Iterable[bytes]:
        return (self._encode([records]) for records in batch.records)

    async def send(self, request: Request) -> Receipt:
        self.raise_for_status(await self.post(request.body))
        return Receipt()
