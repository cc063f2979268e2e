"""Gets batches to one sink with the sidecar's own sender, and gives up when nothing moves."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from logsidecar.account import SinkTotals
from logsidecar.delivery.progress import Progress
from logsidecar.delivery.retrying import Backoff
from logsidecar.delivery.sender import More, Sender
from logsidecar.delivery.sink import LastingOutage, Outage, Sink
from logsidecar.delivery.sinks import create_sink
from logsidecar.settings import Settings, SettingsError, SinkSettings

_LOOK_EVERY_S = 0.1
_MAX_NAMED = 10


class GaveUp(Exception):
    """The message says why."""


@dataclass(slots=True)
class Tally:
    accepted: int = 0
    refused: int = 0
    refusals: list[str] = field(default_factory=list)  # the first few

    def add(self, progress: Progress) -> None:
        """Of a batch that is through, or never will be."""
        refused = len(progress.refused) + progress.unnamed_refusals
        self.accepted += len(progress.batch) - left_of(progress) - refused
        self.refused += refused
        for reason in _reasons(progress):
            if len(self.refusals) >= _MAX_NAMED:
                break
            self.refusals.append(reason)


def left_of(progress: Progress) -> int:
    return sum(map(len, progress.left_in(range(len(progress.batch)))))


def _reasons(progress: Progress) -> Iterator[str]:
    for index, reason in sorted(progress.refused.items()):
        [run] = progress.batch.slice(index, index + 1).records
        yield f"{run.common['file']}, offset {run.offsets[0]}: {reason}"
    if progress.unnamed_refusals:
        yield f"{progress.unnamed_refusals:,} that it did not name: {progress.unnamed_reason}"


class Courier:
    def __init__(self, sink: Sink, name: str, patience_s: float) -> None:
        self.sink = sink
        self._patience_s = patience_s
        self._totals = SinkTotals()
        self._backoff = Backoff(name, self._totals)
        self._backoff.hurry()
        self._sender = Sender(sink, self._backoff)

    async def deliver(self, progress: Progress, extend: More = lambda _: None) -> None:
        """Raises GaveUp once the sink has failed for DRAIN_TIMEOUT and taken nothing."""
        task = asyncio.create_task(self._sender.deliver(progress, extend, lambda _: None))
        seen = self._sender.activity, len(progress.refused)
        failures, failing_since = self._totals.failures, None
        try:
            while not (await asyncio.wait([task], timeout=_LOOK_EVERY_S))[0]:
                if seen != (seen := (self._sender.activity, len(progress.refused))):
                    failures, failing_since = self._totals.failures, None
                elif self._totals.failures > failures:
                    failing_since = failing_since or time.monotonic()
                    if time.monotonic() - failing_since >= self._patience_s:
                        waited = f"it has taken nothing for {self._patience_s:g}s (DRAIN_TIMEOUT)"
                        raise GaveUp(f"{waited}: {self._totals.last_error}")
            task.result()
        except LastingOutage as outage:
            raise GaveUp(str(outage)) from None
        finally:
            task.cancel()
            await asyncio.wait([task])
            progress.settle_blame()  # or a refused request beside a hung one would pass for sent


@contextlib.asynccontextmanager
async def courier(chosen: SinkSettings, settings: Settings) -> AsyncIterator[Courier]:
    """Raises SettingsError."""
    sink = create_sink(chosen, settings)
    sink.is_guest = True
    try:
        try:
            await sink.open()
        except Outage as outage:
            raise SettingsError(str(outage)) from None
        yield Courier(sink, chosen.name, settings.drain_timeout)
    finally:
        await sink.close()
