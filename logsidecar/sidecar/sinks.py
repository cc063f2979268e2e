"""Creates, opens and closes sinks, which outlive any one state directory."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from logsidecar.delivery.sink import Outage, Sink
from logsidecar.delivery.sinks import InvalidSink, create_sink
from logsidecar.globs import Globs
from logsidecar.settings import Settings, SettingsError, SinkOptions, SinkSettings

log = logging.getLogger(__name__)

_OPEN_S = 5
_CLOSE_S = 0.25


class OpenedSink(NamedTuple):
    settings: SinkSettings
    sink: Sink
    problem: str = ""  # why it cannot be set up yet

    def without(self, is_left_out: Callable[[str], bool]) -> "OpenedSink":
        """As if its EXCLUDE also matched these files."""
        chosen = self.settings
        options = replace(chosen.options, exclude=_Wider(chosen.options.exclude, is_left_out))
        return self._replace(settings=replace(chosen, options=options))


class _Wider(Globs):
    def __init__(self, globs: Globs | None, also_matches: Callable[[str], bool]) -> None:
        super().__init__()
        self._globs, self._also_matches = globs, also_matches

    def __bool__(self) -> bool:
        return True

    def match(self, path: str) -> bool:
        return self._also_matches(path) or bool(self._globs and self._globs.match(path))


async def open_sink(
    chosen: SinkSettings, settings: Settings, *, must_work: bool = False
) -> OpenedSink:
    """Raises SettingsError, unless WHEN_SINK_INVALID makes an outage of it, as a stall always is.

    One that `must_work` gets neither allowance.
    """
    try:
        sink = create_sink(chosen, settings)
    except SettingsError as error:
        sink = InvalidSink(chosen, str(error))
        sink.output_path = _output_path(chosen, settings)
    await asyncio.sleep(0)  # other sinks' imports must not count as this one's time
    opening = asyncio.create_task(sink.open())
    await asyncio.wait([opening], timeout=_OPEN_S)
    if opening.cancel():
        problem = f"its files gave no answer in {_OPEN_S}s"
        refusal = must_work and f"{chosen.variable()}: {problem}"
    elif isinstance(outage := opening.exception(), Outage):
        problem = str(outage)
        refusal = (must_work or settings.when_sink_invalid == "exit") and problem
    else:
        opening.result()
        return OpenedSink(chosen, sink)
    if refusal:
        await close_sinks([OpenedSink(chosen, sink)])
        raise SettingsError(refusal)
    log.error("sink %s cannot be set up, which counts as an outage: %s", chosen.name, problem)
    return OpenedSink(chosen, sink, problem)


def _output_path(invalid: SinkSettings, settings: Settings) -> str | None:
    """What a file sink has written must not be tailed while its options are wrong."""
    if invalid.scheme == "file":
        with contextlib.suppress(SettingsError):
            bare = SinkSettings(invalid.name, invalid.url, SinkOptions())
            return create_sink(bare, settings).output_path
    return None


async def close_sinks(sinks: Iterable[OpenedSink]) -> None:
    if closing := [asyncio.create_task(each.sink.close()) for each in sinks]:
        await asyncio.wait(closing, timeout=_CLOSE_S)
