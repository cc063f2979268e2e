"""Prints a command's files as they grow, beside whichever sidecar cuts them."""

import codecs
import contextlib
import dataclasses
import logging
import threading
from collections import defaultdict
from collections.abc import Callable

from logsidecar.decoding import Decoder
from logsidecar.delivery.sinks.common import options
from logsidecar.delivery.sinks.stdout import STDOUT
from logsidecar.globs import Globs
from logsidecar.inspection import CannotInspect
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.output import wants_colour, write_all
from logsidecar.records import CHUNK_BYTES, Pipeline
from logsidecar.records.text import printable
from logsidecar.settings import Settings, SinkSettings
from logsidecar.streams import Cursor, Missing, NewerFormat, Reader

log = logging.getLogger(__name__)

_POLL_S = 0.03

# Prints what follows a cursor, and gives the next. The flag says that nothing more will come.
_Step = Callable[[Reader, Cursor, bool], Cursor | Missing]


def echo(
    settings: Settings, sink: SinkSettings | None, names: list[str], ended: threading.Event
) -> None:
    """As that stdout sink would; with none, as it is written, so that a prompt shows at once."""
    step = _as_records(settings, sink) if sink else _as_written()
    try:
        only_these = dataclasses.replace(settings, include=Globs(names), exclude=None)
        with contextlib.closing(Volume(only_these)) as volume:
            _follow(volume, names, step, ended)
    except BrokenPipeError:
        return
    except (CannotInspect, NewerFormat, OSError) as error:
        log.error("cannot show the command's output, which is in %s: %s", settings.dir, error)


def _follow(volume: Volume, names: list[str], step: _Step, ended: threading.Event) -> None:
    readers: list[VolumeReader] = []
    cursors: defaultdict[Reader, Cursor] = defaultdict(lambda: Cursor(0, None, 0))
    is_last = False
    while not is_last:
        is_last = ended.wait(_POLL_S)
        for reader in readers:
            reader.refresh()
        # A file that is truncated, as by `>/dev/stderr`, goes on as another stream.
        if sum(not reader.finished for reader in readers) < len(names):
            readers = volume.readers(lambda reader: reader.stream.file in names)
            readers.sort(key=lambda reader: names.index(reader.stream.file))
        for reader in readers:
            cursors[reader] = _catch_up(reader, cursors[reader], step, is_last)


def _catch_up(reader: Reader, cursor: Cursor, step: _Step, is_last: bool) -> Cursor:
    while cursor.offset < reader.end or cursor.waiting:
        after = step(reader, cursor, is_last)
        if isinstance(after, Missing):
            size = after.end - cursor.offset
            log.warning("%d bytes of %s cannot be shown: %s", size, reader.name, after.reason)
            after = Cursor(after.end, None, 0)
        if after.offset == cursor.offset:
            return after
        cursor = after
    return cursor


def _as_records(settings: Settings, sink: SinkSettings) -> _Step:
    decoder = Decoder(Pipeline(settings, sink))
    chosen = options.chosen_format(sink, "text", "json")
    encode = options.line_encoder(chosen, colour=wants_colour(STDOUT))

    def step(reader: Reader, cursor: Cursor, is_last: bool) -> Cursor | Missing:
        if not decoder.pipeline.wants(reader.stream.file):
            return Cursor(reader.end, None, 0)
        found = decoder.step(reader, cursor, reader.end, CHUNK_BYTES, final=is_last)
        if isinstance(found, Missing):
            return found
        decoded = found.decoded
        write_all(STDOUT, encode(decoded.records))
        return Cursor(decoded.end, decoded.context, 0, decoded.wake_after_s is not None)

    return step


def _as_written() -> _Step:
    decoders: defaultdict[Reader, codecs.IncrementalDecoder] = defaultdict(
        lambda: codecs.getincrementaldecoder("utf-8")("backslashreplace")
    )

    def step(reader: Reader, cursor: Cursor, is_last: bool) -> Cursor | Missing:
        chunk = reader.read(cursor.offset, min(reader.end - cursor.offset, CHUNK_BYTES))
        if isinstance(chunk, Missing):
            return chunk
        # A progress bar needs its carriage returns, which drive nothing but their own line.
        parts = decoders[reader].decode(chunk.data).split("\r")
        write_all(STDOUT, "\r".join(map(printable, parts)).encode())
        return Cursor(cursor.offset + len(chunk.data), None, 0)

    return step
