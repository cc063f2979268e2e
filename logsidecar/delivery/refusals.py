"""Records that a back end refused for good, set aside on disk with its reason."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from logsidecar.account import SinkTotals
from logsidecar.delivery.progress import Progress
from logsidecar.messages import Warnings
from logsidecar.records import dumps
from logsidecar.settings import Settings
from logsidecar.streams.refused import RefusedFiles

Row = dict[str, Any]


def count_refusals(progress: Progress, counts: SinkTotals) -> None:
    """Moves them from what `counts` has as delivered."""
    sizes = (len(row["message"].encode(errors="replace")) + 1 for row in _named(progress))
    counts.refused_bytes = min(sum(sizes), max(counts.delivered_bytes, 0))
    counts.refused_records = len(progress.refused) + progress.unnamed_refusals
    counts.delivered_bytes -= counts.refused_bytes
    counts.delivered_records = max(counts.delivered_records - counts.refused_records, 0)


def _named(progress: Progress) -> Iterator[Row]:
    for index, reason in sorted(progress.refused.items()):
        yield {**next(progress.batch.slice(index, index + 1).records[0].rows()), "reason": reason}


def _unnamed(progress: Progress) -> Iterator[Row]:
    """Any of the batch's records may be one of them."""
    if count := progress.unnamed_refusals:
        reason = f"one of a batch of which {count} were refused: {progress.unnamed_reason}"
        yield from ({**row, "reason": reason} for r in progress.batch.records for row in r.rows())


class Refusals:
    def __init__(self, settings: Settings, sink: str) -> None:
        self._files = RefusedFiles(settings.state_dir, sink)
        self._sink = sink
        self._compression = settings.compression
        self._warnings = Warnings(__name__)

    def set_aside(self, progress: Progress) -> None:
        """Holds one record at a time. Durable when it returns. Runs off the event loop."""
        rows = chain(_named(progress), _unnamed(progress))
        first = next(rows)
        self._files.add((dumps(row) + b"\n" for row in chain([first], rows)), self._compression)
        what = f"a record of {first['file']} ({first['reason']})"
        message = f"sink {self._sink} refused {what}; it is set aside in {self._files.pattern}"
        self._warnings.warn("refused", message)
