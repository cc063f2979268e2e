"""All that is delivered under one sink's name, through each change of its settings."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from logsidecar.delivery.forwarder import Forwarder
from logsidecar.delivery.sink import Outage
from logsidecar.delivery.sinks import InvalidSink
from logsidecar.settings import SinkSettings
from logsidecar.sidecar.gate import Gate
from logsidecar.sidecar.sinks import OpenedSink, close_sinks
from logsidecar.streams import Store

_POLL_S = 0.02
# How long a back end that is being left may take over its last batch.
_LEAVING_S = 5


class Route:
    """A forwarder is made for one set of settings. Its successor takes over between two batches.

    A failing sink may never finish its batch, so that is handed over between two requests.
    """

    def __init__(self, store: Store, opened: OpenedSink, gives_way: Callable[[], bool]) -> None:
        self.name = opened.settings.name
        self.wanted: OpenedSink | None = opened
        self._store, self._gives_way = store, gives_way
        self._saved = store.catalog.sink_document(self.name)
        self._totals = store.catalog.sinks[self.name]
        self._goals: Mapping[str, int] | None = None
        self._changed = asyncio.Event()
        self._former: list[OpenedSink] = []
        self._decoding = store.as_now(), opened.settings
        self._begin(opened)

    def change_to(self, opened: OpenedSink | None) -> None:
        """With None, `run` returns."""
        self._former += filter(None, [self.wanted])
        self.wanted, self._gate.holds_batches = opened, True
        self._changed.set()

    def drain(self, goals: Mapping[str, int]) -> None:
        self._goals = goals
        self.forwarder.drain(goals)

    async def run(self) -> None:
        """Returns once it is drained, or cannot be, or is no longer wanted."""
        while True:
            await self._forward()
            has_finished_old_batch = self._gate.holds_batches and not self._saved.get("in_flight")
            if not (self._changed.is_set() or has_finished_old_batch):
                return
            await self._close_former()
            if not self.wanted:
                return
            self._begin(self.wanted)

    def _begin(self, opened: OpenedSink) -> None:
        self._url = opened.settings.url
        self._changed.clear()
        in_flight, scheme = self._saved.get("in_flight"), opened.settings.scheme
        if not isinstance(opened.sink, InvalidSink):
            if in_flight and self._saved.get("scheme", scheme) != scheme:
                in_flight["position"] = None  # only a sink of its own kind can read it
            self._saved["scheme"] = scheme
        self._gate = Gate(opened.sink, self._fails_and_is_replaced)
        # Which records of a batch are through is known by their count, so the rest of it has to be
        # decoded and filtered as its first part was. Settings with a problem have sent no part.
        store, former = self._decoding
        self._gate.holds_batches = bool(in_flight and in_flight.get("through"))
        if self._gate.holds_batches and not former.problem:
            self._decoding = store, _redacting_as(opened.settings, former)
        else:
            self._decoding = self._store.as_now(), opened.settings
        self.forwarder = Forwarder(*self._decoding, self._gate, self._gives_way)
        self.forwarder.is_open = not opened.problem
        if opened.problem:
            self.forwarder.backoff.note(Outage(opened.problem))
        if self._goals is not None:
            self.forwarder.drain(self._goals)

    def _fails_and_is_replaced(self) -> bool:
        return self._totals.failing and self._changed.is_set()

    async def _forward(self) -> None:
        tasks = asyncio.create_task(self.forwarder.run()), asyncio.create_task(self._time_to_go())
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for task in done:
            task.result()

    async def _time_to_go(self) -> None:
        if not self._gate.holds_batches:
            await self._changed.wait()
        staying_at = time.monotonic()
        while self._saved.get("in_flight"):
            gate = self._gate
            if not gate.requests and (gate.is_holding or self._fails_and_is_replaced()):
                return
            if self.wanted and self.wanted.settings.url == self._url:
                staying_at = time.monotonic()
            elif time.monotonic() - staying_at > _LEAVING_S:
                return
            await asyncio.sleep(_POLL_S)

    async def _close_former(self) -> None:
        while self._former:
            await close_sinks([self._former.pop()])


def _redacting_as(new: SinkSettings, former: SinkSettings) -> SinkSettings:
    """What the user now keeps from the back end must not reach it in the rest of a batch."""
    hiding = {name: getattr(new.options, name) for name in ("redact", "redact_pattern", "omit")}
    return replace(former, options=replace(former.options, **hiding))
