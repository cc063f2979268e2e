"""Sends again what a sink has set aside, and forgets what it then accepts."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from logsidecar.delivery.progress import Progress
from logsidecar.delivery.sink import Batch
from logsidecar.names import is_deaths_file
from logsidecar.records import Records, dumps, omission
from logsidecar.records.redaction import redactor
from logsidecar.sending.courier import Courier, Tally, courier
from logsidecar.settings import Settings, SinkSettings
from logsidecar.streams import files
from logsidecar.streams.refused import DAMAGE, RefusedFiles, rows_in
from logsidecar.units import MIB

logger = logging.getLogger(__name__)

_BATCH_BYTES = MIB  # as JSON
_COLUMNS = ("offset", "message", "time", "level")
_NOT_COMMON = {
    *_COLUMNS,
    *("fields", "trace_id", "span_id", "request_id", "part", "continued", "notice"),
    *("original_time", "reason"),
}

Row = dict[str, Any]


class RefusedSending:
    def __init__(self, sink: SinkSettings, settings: Settings, *, forgets: bool) -> None:
        self.tally = Tally()
        self.files = RefusedFiles(settings.state_dir, sink.name)
        self.has_failed = False  # to read or to change a file
        self._sink = sink
        self._settings = settings
        self._forgets = forgets
        self._redactor = redactor(sink)

    async def run(self, show: Callable[[int], None]) -> None:
        """`show` is told how many bytes are left. Raises GaveUp."""
        if not self.files.paths():
            return
        async with courier(self._sink, self._settings) as bearer:
            paths = self.files.settled_paths()
            for index, path in enumerate(paths):
                show(sum(map(_size, paths[index:])))
                try:
                    with path.open("rb") as file:
                        await self._send_file(bearer, path, file)
                except FileNotFoundError:
                    continue  # the disk budget has deleted it
                except (OSError, KeyError, TypeError, *DAMAGE) as error:
                    self.has_failed = True
                    logger.error("%s stays as it is: %s", path, files.reason(error))
            show(0)

    async def _send_file(self, bearer: Courier, path: Path, file: IO[bytes]) -> None:
        accepted = bytearray()  # for each record that has been tried
        try:
            for rows in _in_batches(rows_in(path, file)):
                position = await bearer.sink.position()
                progress = Progress(Batch(list(self._runs(rows)), time.time_ns(), (), position))
                progress.needs_proof = False  # what is refused stays where it is
                try:
                    await bearer.deliver(progress)
                finally:
                    self.tally.add(progress)
                    accepted += _accepted(progress)
        finally:
            if self._forgets and any(accepted):
                self.files.keep_only(path, file, lambda at: accepted[at : at + 1] != b"\1")

    def _runs(self, rows: Iterable[Row]) -> Iterator[Records]:
        """The filters have let them through once. Redaction and OMIT may be newer."""
        options = self._sink.options
        for common, alike in groupby(rows, key=self._common):
            members = list(alike)
            offsets, messages, times, levels = ([r.get(c) for r in members] for c in _COLUMNS)
            placed = {*common, *_COLUMNS, "reason"}
            own = ({k: v for k, v in row.items() if k not in placed} for row in members)
            extras = {index: extra for index, extra in enumerate(own) if extra}
            columns: list[Any] = [offsets, messages, times, levels, extras]
            run = Records(common, *columns)
            if self._redactor:
                self._redactor.redact(run, bool(options.keep_json))
                names = common.keys() & {"actor_name", "task_name"}
                run.common = common | {name: self._redactor.text(common[name]) for name in names}
            yield omission.without(options.omit, run) if options.omit else run

    def _common(self, row: Row) -> Row:
        """Redaction passes over these, and a death's keys quote the logs."""
        if is_deaths_file(row["file"]):
            return {
                k: row[k] for k in ("host", *self._settings.labels, "file", "stream") if k in row
            }
        return {key: value for key, value in row.items() if key not in _NOT_COMMON}


def _in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + len(dumps(row))) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _accepted(progress: Progress) -> bytearray:
    """1 for each record that the back end is known to have."""
    count = len(progress.batch)
    flags = bytearray(b"\0" if progress.unnamed_refusals else b"\1") * count
    for part in progress.left_in(range(count)):
        flags[part.start : part.stop] = bytes(len(part))
    for index in progress.refused:
        flags[index] = 0
    return flags


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
