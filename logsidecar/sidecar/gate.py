"""Stops a sink's traffic where nothing has to be sent twice."""

import asyncio
from collections.abc import Callable
from typing import Any

from logsidecar.delivery.sink import Batch, Limits, Receipt, Request, Sink


class Gate(Sink):
    """Passes each call on. One that it holds never returns, and waits to be cancelled."""

    def __init__(self, sink: Sink, holds_requests: Callable[[], bool]) -> None:
        self.raw, self.splits_itself = sink.raw, sink.splits_itself
        self.holds_batches = False
        self.is_holding = False
        self.requests = 0  # that are under way
        self._sink, self._holds_requests = sink, holds_requests

    @property
    def limits(self) -> Limits:  # type: ignore[override]
        return self._sink.limits

    async def position(self) -> Any:
        """It is asked for just before a new batch is in flight."""
        position = await self._sink.position()
        if self.holds_batches:
            await self._hold()
        return position

    async def send(self, request: Request) -> Receipt:
        if self._holds_requests():
            await self._hold()
        self.requests += 1
        try:
            return await self._sink.send(request)
        finally:
            self.requests -= 1

    async def _hold(self) -> None:
        self.is_holding = True
        await asyncio.Future()

    async def open(self) -> None:
        await self._sink.open()

    def prepare(self, batch: Batch) -> Batch:
        return self._sink.prepare(batch)

    def encode(self, batch: Batch) -> Request:
        return self._sink.encode(batch)

    async def check(self, *, strictly: bool = False) -> None:
        await self._sink.check(strictly=strictly)
