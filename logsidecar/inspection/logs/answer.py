"""Carries out `logs`: reads a place, and prints or exports what answers the query."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from logsidecar.inspection import CannotInspect
from logsidecar.inspection.logs import caveats, gaps, originals, record_view, scan, search, top
from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.logs.error_view import error_document, error_lines
from logsidecar.inspection.logs.errors import distinct_errors
from logsidecar.inspection.logs.hints import hints
from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.logs.ties import with_ties
from logsidecar.inspection.terminal import Terminal
from logsidecar.names import is_deaths_file
from logsidecar.records import Pipeline, dumps
from logsidecar.settings import Settings
from logsidecar.streams import Reader
from logsidecar.units import count_files, format_size

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Form:
    json: bool = False
    raw: bool = False
    errors: bool = False
    top: bool = False
    timestamps: bool = False
    follow: bool = False
    export: Path | None = None

    @property
    def of_files(self) -> bool:
        return bool(self.raw or self.export or self.top)


class Answer:
    def __init__(
        self, settings: Settings, place: Place, query: Query, form: Form, terminal: Terminal
    ) -> None:
        self._shown = query.tail
        query = dataclasses.replace(query, tail=None) if form.top else query
        query = with_ties(settings, place, query, of_files=form.of_files)
        self._settings = settings
        self._place = place
        self._query = query
        self._form = form
        self._terminal = terminal
        self._gaps = gaps.Gaps()
        self._scanner = scan.Scanner(Pipeline(settings), query, self._gaps)
        self._printer = record_view.RecordPrinter(
            terminal, query, as_json=form.json, times=form.timestamps
        )

    def give(self) -> bool:
        """False if nothing matched, or something could not be read."""
        if self._form.follow:
            self._follow()
        elif not self._once(self._place.readers(self._wants)):
            self._hint(self._query)
            return False
        return not (self._gaps.incomplete or self._place.unreadable)

    def _wants(self, reader: Reader) -> bool:
        """The sidecar's records of deaths are no file that anyone wrote."""
        is_hidden = self._form.of_files and is_deaths_file(reader.stream.file)
        if is_hidden and not any("deaths" in each.lower() for each in self._query.patterns):
            return False
        return self._scanner.filter.wants(reader)

    def _hint(self, query: Query) -> None:
        for hint in hints(self._settings, query, self._place.readers(), self._place.where):
            logger.info(hint)

    def _once(self, readers: Sequence[Reader]) -> bool:
        if self._form.export and self._query.picks_records:
            readers = [reader for reader in readers if any(search.search(self._scanner, [reader]))]
        if not readers:
            return False
        if self._form.export:
            self._export(readers, self._form.export)
        elif self._form.top:
            return self._list_top(readers)
        elif self._form.errors:
            self._list_errors(readers)
        elif self._form.raw and not self._query.picks_records:
            for reader in readers:
                self._copy(reader, 0)
        else:
            return bool(self._print(search.search(self._scanner, readers))) or self._query.tail == 0
        return True

    def _follow(self) -> None:
        wanted = self._wants
        if not self._place.readers(wanted):
            self._hint(dataclasses.replace(self._query, since_ns=None, until_ns=None))
            logger.info("waiting for a file that matches")
        if self._form.raw and not self._query.picks_records:
            copied: dict[Reader, int] = {}
            for readers in search.polled(self._place, wanted):
                copied = {reader: self._copy(reader, copied.get(reader, 0)) for reader in readers}
                self._terminal.stop_if_closed()
        for entries in search.follow(self._scanner, self._place):
            self._print(entries)
            self._terminal.stop_if_closed()

    def _copy(self, reader: Reader, start: int) -> int:
        for data in originals.original_bytes(reader, start, reader.end, self._gaps):
            self._terminal.write(data)
        return reader.end

    def _print(self, entries: Iterator[Entry]) -> int:
        if not self._form.raw:
            return self._printer.print(entries)
        written = map(self._terminal.write, originals.bytes_of_records(entries, self._gaps))
        return sum(1 for _ in written)

    def _list_errors(self, readers: Sequence[Reader]) -> None:
        errors = distinct_errors(search.search(self._scanner, readers))
        if expiry := caveats.about_expiry(self._query, self._place, readers):
            logger.warning(expiry)
        if advice := caveats.about_zone(self._scanner.pipeline, readers):
            logger.warning("; ".join(advice))
        if not errors:
            logger.info(f"no crash or error in {count_files(len(readers))}")
        elif self._form.json:
            self._terminal.write(b"".join(dumps(error_document(each)) + b"\n" for each in errors))
        else:
            self._terminal.print(list(error_lines(errors, self._terminal, self._settings.timezone)))

    def _list_top(self, readers: Sequence[Reader]) -> bool:
        counted = top.Top()
        for reader in readers:
            counted.count(reader, self._text_of(reader))
        if not counted.size or self._shown == 0:
            return bool(counted.size)
        if not (documents := counted.documents(self._shown)):
            logger.info(f"no line is repeated in {count_files(len(readers))}")
        elif self._form.json:
            self._terminal.write(b"".join(dumps(each) + b"\n" for each in documents))
        else:
            self._terminal.print(list(top.top_lines(documents, self._terminal)))
        return True

    def _text_of(self, reader: Reader) -> Iterator[bytes]:
        if not reader.seekable:
            return (f"{e.text}\n".encode() for e in search.search(self._scanner, [reader]))
        if self._query.picks_records:
            return originals.bytes_of_records(search.search(self._scanner, [reader]), self._gaps)
        return originals.original_bytes(reader, reader.oldest(), reader.end, self._gaps)

    def _export(self, readers: Sequence[Reader], directory: Path) -> None:
        watched = Path(self._place.where)
        if directory.resolve().is_relative_to(watched) and any(reader.seen for reader in readers):
            problem = f"a sidecar would forward what is exported into {watched}"
            raise CannotInspect(f"{problem}; choose another directory")
        size = originals.export(readers, directory, self._gaps)
        logger.info(f"exported {count_files(len(readers))}, {format_size(size)}, to {directory}")
