"""Kafka. A record is one JSON message, keyed by its stream, so a file stays in one partition."""

import asyncio
import re
import time
from collections import defaultdict
from typing import NamedTuple

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from logsidecar.delivery.sink import Batch, Receipt, Request, Sink
from logsidecar.delivery.sinks.common.options import REMOTE_LIMITS, split_url
from logsidecar.delivery.sinks.kafka.connection import ACCEPTED_URL, Connection
from logsidecar.records import ndjson
from logsidecar.settings import Settings, SinkSettings
from logsidecar.units import MIB

# Brokers take 1 MB at a time, counted after compression.
_REQUEST_BYTES = {"gzip": 8 * MIB, "none": 900_000}
_MESSAGE_OVERHEAD_BYTES = 12


class _Run(NamedTuple):
    key: bytes
    lines: bytes
    indexes: range  # in the request


class KafkaSink(Sink):
    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url = split_url(sink, ACCEPTED_URL)
        self._topic = url.path.strip("/")
        if url.query or not re.fullmatch(r"(?!\.\.?$)[\w.-]{1,249}", self._topic, re.ASCII):
            raise sink.invalid_url(ACCEPTED_URL)
        request_bytes = _REQUEST_BYTES[sink.options.compress or "gzip"]
        self.limits = REMOTE_LIMITS._replace(request_bytes=request_bytes)
        self._connection = Connection(sink, url)

    async def open(self) -> None:
        await self._connection.security()

    def encode(self, batch: Batch) -> Request:
        runs = [_Run(r.common["stream"].encode(), ndjson([r]), run) for r, run in batch.runs()]
        overhead = sum(len(run.indexes) * (len(run.key) + _MESSAGE_OVERHEAD_BYTES) for run in runs)
        return Request(batch, runs, overhead + sum(len(run.lines) for run in runs))

    async def send(self, request: Request) -> Receipt:
        """One message set to each partition, of which some may be stored and others not."""
        async with self._connection.producer() as producer:
            partitions = sorted(await producer.partitions_for(self._topic))
            sets: dict[int, list[_Run]] = defaultdict(list)
            for run in request.body:
                sets[DefaultPartitioner()(run.key, partitions, [])].append(run)
            sends = (self._send_set(producer, request, *each) for each in sets.items())
            for error in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
                raise error
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        async with self._connection.producer() as producer:
            await producer.partitions_for(self._topic)

    async def close(self) -> None:
        await self._connection.close()

    async def _send_set(
        self, producer: AIOKafkaProducer, request: Request, partition: int, runs: list[_Run]
    ) -> None:
        # Stamped with the present: retention would delete an old backlog on arrival.
        messages, now_ms = producer.create_batch(), time.time_ns() // 10**6
        for run in runs:
            for value in run.lines.splitlines():
                messages.append(timestamp=now_ms, key=run.key, value=value)
        await (await producer.send_batch(messages, self._topic, partition=partition))
        request.stored += [run.indexes for run in runs]
