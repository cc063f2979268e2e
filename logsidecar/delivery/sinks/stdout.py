"""The sidecar's standard output, and what a file shares with it."""

import os
import sys
from collections.abc import Iterable

from logsidecar.concurrency import Threads
from logsidecar.delivery.sink import Batch, LastingOutage, Outage, Receipt, Request, Sink
from logsidecar.delivery.sinks.common import options
from logsidecar.output import wants_colour, write_all
from logsidecar.settings import Settings, SinkSettings

STDOUT = 1
_PIPE_BYTES = 65536  # a longer write would block without showing its progress


class LineSink(Sink):
    """Writes one record a line, on this host."""

    def __init__(self, encode: options.Encoder) -> None:
        self._encode = encode
        self._thread = Threads(1, "sink")
        self._is_in_a_line = False

    def _write_to_pipe(self, fd: int, request: Request, parts: Iterable[bytes]) -> None:
        """Nothing can be taken back from a pipe, so a retry goes on where it stopped."""

        def wrote(size: int) -> None:
            request.written += size
            self._is_in_a_line = data[request.written - start - 1] != ord("\n")

        if self._is_in_a_line and not request.written:
            write_all(fd, b"\n")
        start = 0
        for data in parts:
            write_all(fd, data[request.written - start :], wrote, _PIPE_BYTES)
            start += len(data)


class DescriptorSink(LineSink):
    """The descriptor is shared with other processes, so it is never made non-blocking."""

    def __init__(self, descriptor: int, encode: options.Encoder) -> None:
        super().__init__(encode)
        self._descriptor = descriptor
        if os.isatty(descriptor):  # someone is watching
            self.limits = self.limits._replace(batch_wait_s=0)

    async def open(self) -> None:
        self.output_path = await self._thread.run(os.path.realpath, f"/dev/fd/{self._descriptor}")

    def encode(self, batch: Batch) -> Request:
        data = self._encode(batch.records)
        return Request(batch, data, len(data))

    async def send(self, request: Request) -> Receipt:
        await self.check()
        try:
            await self._thread.run(self._write_to_pipe, self._descriptor, request, [request.body])
        except OSError as error:
            kind = LastingOutage if isinstance(error, BrokenPipeError) else Outage
            raise kind(f"cannot write the output: {error.strerror}") from error
        return Receipt()

    async def check(self, *, strictly: bool = False) -> None:
        # Closed at start, its number now belongs to some other file of this process.
        if self._descriptor == STDOUT and sys.__stdout__ is None:
            raise LastingOutage("stdout is closed")


def create(sink: SinkSettings, settings: Settings) -> Sink:
    if sink.url not in ("stdout", "stdout://"):
        raise sink.invalid_url("stdout, with nothing after it")
    chosen = options.chosen_format(sink, "text", "json")
    encode = options.line_encoder(chosen, colour=wants_colour(STDOUT))
    return DescriptorSink(STDOUT, encode)
