"""Any server that takes a POST of one record a line."""

from logsidecar.delivery.sink import Batch, Receipt, Sink
from logsidecar.delivery.sinks.common.http_client import HttpClient, http_url
from logsidecar.delivery.sinks.common.options import (
    REMOTE_BATCH_BYTES,
    Encoder,
    chosen_format,
    line_encoder,
)
from logsidecar.settings import Settings, SinkSettings

_CONTENT_TYPES = {"json": "application/x-ndjson", "text": "text/plain; charset=utf-8"}


class HttpSink(Sink):
    batch_bytes = REMOTE_BATCH_BYTES

    def __init__(self, client: HttpClient, encode: Encoder) -> None:
        self._client = client
        self._encode = encode

    async def send(self, batch: Batch) -> Receipt:
        answer = await self._client.post(self._encode([records]) for records in batch.records)
        self._client.raise_for_status(answer)
        return Receipt()

    async def check(self) -> None:
        await self._client.probe(b"")

    async def check_strictly(self) -> None:
        await self._client.probe(b"", objection=None)

    async def close(self) -> None:
        await self._client.close()


def create(sink: SinkSettings, settings: Settings) -> Sink:
    url = http_url(sink, "http(s)://host[:port][/path]")
    format_name = chosen_format(sink, "json", "text")
    return HttpSink(HttpClient(sink, url, _CONTENT_TYPES[format_name]), line_encoder(format_name))
