"""Records that a back end refused for good, set aside on disk with its reason."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from logsidecar.account import SinkTotals
from logsidecar.delivery.progress import Progress
from logsidecar.messages import Warnings
from logsidecar.output import append_whole
from logsidecar.records import dumps
from logsidecar.settings import Settings
from logsidecar.streams import files
from logsidecar.streams.format import REFUSED
from logsidecar.units import format_size

_SHARE_OF_BUDGET = 32

Row = dict[str, Any]


def count_refusals(progress: Progress, counts: SinkTotals) -> list[Row]:
    """Moves them from what `counts` has as delivered, and returns the records to set aside."""
    batch, unnamed = progress.batch, progress.unnamed_refusals
    rows = [
        {**next(batch.slice(index, index + 1).records[0].rows()), "reason": reason}
        for index, reason in sorted(progress.refused.items())
    ]
    refused_bytes = sum(len(row["message"].encode(errors="replace")) + 1 for row in rows)
    counts.refused_bytes = min(refused_bytes, max(counts.delivered_bytes, 0))
    counts.refused_records = len(rows) + unnamed
    counts.delivered_bytes -= counts.refused_bytes
    counts.delivered_records = max(counts.delivered_records - counts.refused_records, 0)
    if unnamed:  # any of the batch's records may be one of them
        reason = f"one of a batch of which {unnamed} were refused: {progress.unnamed_reason}"
        rows += [{**row, "reason": reason} for run in batch.records for row in run.rows()]
    return rows


class Refusals:
    def __init__(self, settings: Settings, sink: str) -> None:
        self.path = settings.state_dir / REFUSED / f"{sink}.ndjson"
        self._sink = sink
        may_drop = settings.when_full == "drop-oldest"
        self._max_bytes = settings.disk_bytes // _SHARE_OF_BUDGET if may_drop else 0
        self._warnings = Warnings(__name__)

    def set_aside(self, rows: Sequence[Row]) -> None:
        """Durable when it returns. Runs off the event loop."""
        self.path.parent.mkdir(exist_ok=True)
        self._make_room()
        with self.path.open("ab", buffering=0) as file:
            append_whole(file.fileno(), b"".join(dumps(row) + b"\n" for row in rows))
            files.sync(file.fileno())
        files.sync_directory(self.path.parent)
        what = f"a record of {rows[0]['file']} ({rows[0]['reason']})"
        message = f"sink {self._sink} refused {what}; it is set aside in {self.path}"
        self._warnings.warn("refused", message)

    def _make_room(self) -> None:
        older = self.path.with_suffix(".ndjson.1")
        with contextlib.suppress(FileNotFoundError):
            if 0 < self._max_bytes < self.path.stat().st_size:
                if older.exists():
                    size = format_size(older.stat().st_size)
                    message = f"dropped {size} of refused records, as WHEN_FULL is drop-oldest"
                    self._warnings.warn("dropped", message)
                os.replace(self.path, older)
