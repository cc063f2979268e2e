"""A sink that cannot be set up, where the user would rather have an outage than an exit."""

from typing import Any

from logsidecar.delivery.sink import Batch, LastingOutage, Receipt, Sink
from logsidecar.delivery.sinks import create_sink
from logsidecar.settings import Settings, SettingsError, SinkSettings


class UnreadySink(Sink):
    """Keeps trying, as a Secret that is mounted late brings the missing file."""

    def __init__(self, sink: SinkSettings, settings: Settings, problem: str) -> None:
        self._settings = sink, settings
        self._real: Sink | None = None
        self.problem = problem

    def _set_up(self) -> Sink:
        try:
            self._real = self._real or create_sink(*self._settings)
        except SettingsError as error:
            raise LastingOutage(f"it cannot be set up: {error}") from None
        if self._real.raw:
            raise LastingOutage("it can be set up now; restart the sidecar")
        return self._real

    async def send(self, batch: Batch) -> Receipt:
        return await self._set_up().send(batch)

    async def check(self) -> None:
        await self._set_up().check()

    def position(self) -> Any:
        return self._real and self._real.position()

    async def close(self) -> None:
        if self._real:
            await self._real.close()
