"""The sidecar's standard output."""

import os
import sys
from pathlib import Path

from logsidecar.delivery.sink import Batch, LastingOutage, Outage, Receipt, Sink
from logsidecar.delivery.sinks.common.options import (
    Encoder,
    chosen_format,
    invalid_url,
    line_encoder,
)
from logsidecar.delivery.sinks.common.pipes import ResumingWriter, WriterThread
from logsidecar.settings import Settings, SinkSettings

STDOUT = 1


class DescriptorSink(Sink):
    """The descriptor is shared with other processes, so it is never made non-blocking."""

    def __init__(self, descriptor: int, encode: Encoder) -> None:
        self._descriptor = descriptor
        self._writer = ResumingWriter(encode)
        self._thread = WriterThread()
        if os.path.isfile(target := os.path.realpath(f"/dev/fd/{descriptor}")):
            self.output_path = Path(target)

    @property
    def bytes_taken(self) -> int:
        return self._writer.written

    async def send(self, batch: Batch) -> Receipt:
        await self.check()
        try:
            await self._thread.run(lambda: self._writer.write(self._descriptor, batch))
        except OSError as error:
            kind = LastingOutage if isinstance(error, BrokenPipeError) else Outage
            raise kind(f"cannot write the output: {error.strerror}") from error
        self._writer.forget()
        return Receipt()

    async def check(self) -> None:
        # Closed at start, its number now belongs to some other file of this process.
        if self._descriptor == STDOUT and sys.__stdout__ is None:
            raise LastingOutage("stdout is closed")

    async def close(self) -> None:
        self._thread.close()


def create(sink: SinkSettings, settings: Settings) -> Sink:
    if sink.url not in ("stdout", "stdout://"):
        raise invalid_url(sink, "stdout, with nothing after it")
    colour = os.isatty(STDOUT) and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    return DescriptorSink(STDOUT, line_encoder(chosen_format(sink, "text", "json"), colour=colour))
