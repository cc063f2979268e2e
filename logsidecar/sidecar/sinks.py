"""Creates and opens sinks, which outlive any one state directory."""

import asyncio
import logging
from typing import NamedTuple

from logsidecar.delivery.sink import Outage, Sink
from logsidecar.delivery.sinks import InvalidSink, create_sink
from logsidecar.settings import Settings, SettingsError, SinkSettings

log = logging.getLogger(__name__)

_OPEN_S = 5


class OpenedSink(NamedTuple):
    settings: SinkSettings
    sink: Sink
    problem: str = ""  # why it cannot be set up yet


async def open_sink(chosen: SinkSettings, settings: Settings) -> OpenedSink:
    """Raises SettingsError, unless WHEN_SINK_INVALID makes an outage of it. A stall always is."""
    try:
        sink = create_sink(chosen, settings)
    except SettingsError as error:
        sink = InvalidSink(str(error))
    await asyncio.sleep(0)  # other sinks' imports must not count as this one's time
    opening = asyncio.create_task(sink.open())
    await asyncio.wait([opening], timeout=_OPEN_S)
    if opening.cancel():
        problem = f"its files gave no answer in {_OPEN_S}s"
    elif isinstance(outage := opening.exception(), Outage):
        if settings.when_sink_invalid == "exit":
            raise SettingsError(str(outage))
        problem = str(outage)
    else:
        opening.result()
        return OpenedSink(chosen, sink)
    log.error("sink %s cannot be set up, which counts as an outage: %s", chosen.name, problem)
    return OpenedSink(chosen, sink, problem)
