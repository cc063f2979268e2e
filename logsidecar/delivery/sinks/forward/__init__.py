"""Fluentd's and Fluent Bit's Forward protocol, in its packed mode, with acknowledgements."""

import re
import struct
from collections.abc import Iterator

import msgpack

from logsidecar.delivery.sink import Batch, Receipt, Request, Sink
from logsidecar.delivery.sinks.common.bodies import pack
from logsidecar.delivery.sinks.common.options import DEFAULT_SERVICE, REMOTE_LIMITS, split_url
from logsidecar.delivery.sinks.forward.connection import ACCEPTED_URL, Connection
from logsidecar.records import Records, epoch_ns
from logsidecar.settings import Settings, SinkSettings
from logsidecar.units import MIB, NS_PER_S

# An array of two, whose first item is the protocol's time: an extension of 8 bytes and type 0.
_ENTRY_HEAD = struct.Struct(">3sII")
_BEFORE_TIME, _MAX_TIME_NS = b"\x92\xd7\x00", (2**32 - 1) * NS_PER_S


class ForwardSink(Sink):
    # Fluent Bit hangs up, without a word, above 6 MB after unzipping.
    limits = REMOTE_LIMITS._replace(request_bytes=2 * MIB)

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = split_url(sink, ACCEPTED_URL)
        self._tag = url.path.strip("/") or DEFAULT_SERVICE
        if url.query or not re.fullmatch(r"[\w.-]+", self._tag, re.ASCII):
            raise sink.invalid_url(ACCEPTED_URL)
        self._gzip = sink.options.compress != "none"
        self._connection = Connection(sink, url)

    async def open(self) -> None:
        await self._connection.security()

    def encode(self, batch: Batch) -> Request:
        runs = (b"".join(_entries(run)) for run in batch.records)
        return Request(batch, *pack(runs, gzip=self._gzip))

    async def send(self, request: Request) -> Receipt:
        options = {"size": len(request.batch), **({"compressed": "gzip"} if self._gzip else {})}
        await self._connection.send(self._tag, request.body, options)
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        """Fluent Bit hangs up on a packed message without entries, but takes an empty list."""
        await self._connection.send(self._tag, [], {})

    async def close(self) -> None:
        self._connection.close()


def _entries(run: Records) -> Iterator[bytes]:
    packed = msgpack.Packer(default=str).pack
    for time_ns, row in zip(epoch_ns(run), run.sent_rows(), strict=True):
        seconds, fraction = divmod(min(max(time_ns, 0), _MAX_TIME_NS), NS_PER_S)
        yield _ENTRY_HEAD.pack(_BEFORE_TIME, seconds, fraction) + packed(row)
