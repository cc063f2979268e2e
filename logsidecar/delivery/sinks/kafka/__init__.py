"""Kafka. A record is one JSON message, keyed by its stream, so a file stays in one partition."""

import asyncio
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from logsidecar.delivery.sink import Batch, Receipt, Sink, TooLarge
from logsidecar.delivery.sinks.common.options import REMOTE_BATCH_BYTES, invalid_url, split_url
from logsidecar.delivery.sinks.kafka.connection import ACCEPTED_URL, TOO_LARGE, Connection
from logsidecar.records.encoding import ndjson
from logsidecar.records.model import Records
from logsidecar.settings import Settings, SinkSettings
from logsidecar.units import MIB

# Brokers take 1 MB at a time, counted after compression. What is too large is tried in halves.
_MESSAGE_SET_BYTES = {"gzip": 8 * MIB, "none": 900_000}
_KEEP_SMALL_S = 300


class _Run(NamedTuple):
    first: int  # its index in the batch
    records: Records


@dataclass
class _Progress:
    """So that a retry repeats nothing that some partition has already acknowledged."""

    batch: Batch | None = None
    done: dict[int, int] = field(default_factory=dict)  # how many of a run, by its `first`
    refused: dict[int, str] = field(default_factory=dict)


class KafkaSink(Sink):
    batch_bytes = REMOTE_BATCH_BYTES

    def __init__(self, connection: Connection, topic: str, set_bytes: int) -> None:
        self._connection = connection
        self._topic = topic
        self._usual_set_bytes = self._set_bytes = set_bytes
        self._shrunk_at = 0.0
        self._progress = _Progress()

    async def send(self, batch: Batch) -> Receipt:
        if batch != self._progress.batch:
            self._progress = _Progress(batch)
        if time.monotonic() - self._shrunk_at > _KEEP_SMALL_S:
            self._set_bytes = self._usual_set_bytes
        more = True
        while more:
            try:
                async with self._connection.producer() as producer:
                    more = await self._send_round(producer, batch)
            except TooLarge:
                continue  # `_send_set` has made the next attempt smaller
        refused, self._progress = self._progress.refused, _Progress()
        return Receipt(refused)

    async def check(self) -> None:
        async with self._connection.producer() as producer:
            await producer.partitions_for(self._topic)

    async def close(self) -> None:
        await self._connection.close()

    async def _send_round(self, producer: AIOKafkaProducer, batch: Batch) -> bool:
        """One message set to each partition. Returns whether there was anything to send."""
        partitions = sorted(await producer.partitions_for(self._topic))
        waiting: dict[int, list[_Run]] = defaultdict(list)
        first = 0
        for records in batch.records:
            if self._progress.done.get(first, 0) < len(records):
                key = records.common["stream"].encode()
                waiting[DefaultPartitioner()(key, partitions, [])].append(_Run(first, records))
            first += len(records)
        sends = (self._send_set(producer, *each) for each in waiting.items())
        for outcome in await asyncio.gather(*sends, return_exceptions=True):
            if outcome:
                raise outcome
        return bool(waiting)

    async def _send_set(self, producer: AIOKafkaProducer, partition: int, runs: list[_Run]) -> None:
        messages, room = producer.create_batch(), self._set_bytes
        done: dict[int, int] = {}
        append, now_ms = messages.append, time.time_ns() // 10**6
        for first, records in runs:
            key, position = records.common["stream"].encode(), self._progress.done.get(first, 0)
            for value in ndjson([records]).splitlines()[position:]:
                if (room := room - len(value) - len(key) - 12) < 0 and done:
                    break
                # Stamped with the present: retention would delete an old backlog on arrival.
                append(timestamp=now_ms, key=key, value=value)
                done[first] = position = position + 1
            if room < 0:
                break
        size = messages.size()
        try:
            await (await producer.send_batch(messages, self._topic, partition=partition))
        except TOO_LARGE as error:
            if messages.record_count() > 1:
                self._set_bytes = min(self._set_bytes, size // 2)
                self._shrunk_at = time.monotonic()
                raise
            ((first, position),) = done.items()
            self._progress.refused[first + position - 1] = f"{error.message}: {size} bytes"
            self._progress.done |= done
            raise
        self._progress.done |= done


def create(sink: SinkSettings, settings: Settings) -> Sink:
    url = split_url(sink, ACCEPTED_URL)
    topic = url.path.strip("/")
    if url.query or not re.fullmatch(r"(?!\.\.?$)[\w.-]{1,249}", topic, re.ASCII):
        raise invalid_url(sink, ACCEPTED_URL)
    set_bytes = _MESSAGE_SET_BYTES[sink.options["COMPRESS"] or "gzip"]
    return KafkaSink(Connection(sink, url), topic, set_bytes)
