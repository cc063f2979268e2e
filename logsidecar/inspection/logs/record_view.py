"""Records as text or as JSON."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.terminal import Terminal, plain
from logsidecar.records import Records, ndjson
from logsidecar.records.text import TextFormatter
from logsidecar.streams import Reader

# Few enough that a batch of the longest records is still small.
_BATCH_RECORDS = 256


class RecordPrinter:
    def __init__(self, terminal: Terminal, query: Query, *, as_json: bool, times: bool) -> None:
        self._terminal = terminal
        self._as_json = as_json
        self._in_groups = bool(query.before or query.after)  # parted as grep parts them
        may_be_slow = (query.grep or query.level) and query.tail is None
        self._batch = 1 if may_be_slow and terminal.is_tty else _BATCH_RECORDS
        self._formatter = TextFormatter(terminal.colour, times)
        self._last: tuple[Reader, int] | None = None
        self._pod_width = 0

    def print(self, entries: Iterator[Entry]) -> int:
        """Returns how many there were."""
        count = 0
        while batch := list(islice(entries, self._batch)):
            count += len(batch)
            if self._as_json:
                self._terminal.write(ndjson(list(_runs(batch))))
            else:
                self._terminal.write(self._text(batch).encode(errors="backslashreplace"))
        return count

    def _text(self, batch: list[Entry]) -> str:
        if not (self._in_groups or batch[0].reader.pod):
            return self._formatter.format(list(_runs(batch)))
        # An empty run prints nothing, but widens the prefixes.
        self._formatter.format([run.slice(0, 0) for run in _runs(batch)])
        self._pod_width = max(self._pod_width, *(len(_pod(entry.reader)) for entry in batch))
        return "".join(map(self._one, batch))

    def _one(self, entry: Entry) -> str:
        text = self._formatter.format(list(_runs([entry])))
        if entry.reader.pod:
            pod = f"{_pod(entry.reader):{self._pod_width}} "
            text = pod + text[:-1].replace("\n", f"\n{pod}") + "\n"
        if self._in_groups and self._last not in (None, (entry.reader, entry.offset)):
            text = f"--\n{text}"
        self._last = entry.reader, entry.end
        return text


def _pod(reader: Reader) -> str:
    return plain(reader.pod.rpartition("/")[2])


def _runs(entries: Iterable[Entry]) -> Iterator[Records]:
    for _, group in groupby(entries, key=lambda entry: id(entry.run)):
        members = list(group)
        reader, run, rows = members[0].reader, members[0].run, [entry.row for entry in members]
        extras = {at: run.extras[row] for at, row in enumerate(rows) if row in run.extras}
        for at, entry in enumerate(members):
            if entry.is_context:
                extras[at] = {**entry.extra, "context": True}
        origin = {"pod": reader.pod.rpartition("/")[2], **reader.labels} if reader.pod else {}
        columns: list[list[Any]] = [run.offsets, run.messages, run.times, run.levels]
        offsets, messages, times, levels = ([each[row] for row in rows] for each in columns)
        common = origin | dict(run.common) if origin else run.common
        yield Records(common, offsets, messages, times, levels, extras)
