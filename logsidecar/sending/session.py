"""One run of `send`: its progress bar, its signals, what it says at the end and its exit status."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from logsidecar.delivery import sinks
from logsidecar.exits import FAILURE, INTERRUPTED, SUCCESS, UNDELIVERED
from logsidecar.inspection import CannotInspect
from logsidecar.inspection.logs import caveats
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.logs.hints import hints
from logsidecar.inspection.logs.query import Filter, Query
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.logs.ties import with_ties
from logsidecar.inspection.places.volume import Volume
from logsidecar.messages import StderrHandler
from logsidecar.records import Pipeline
from logsidecar.sending import outputs
from logsidecar.sending.courier import GaveUp, Tally
from logsidecar.sending.logs import LogSending, Outcome
from logsidecar.sending.origins import origins, settings_of_volume
from logsidecar.sending.parcels import can_tell_copies
from logsidecar.sending.refused import RefusedSending
from logsidecar.settings import Settings, SinkSettings
from logsidecar.sidecar.progress_bar import progress_bar
from logsidecar.streams import Missing, Reader
from logsidecar.streams.state import tables
from logsidecar.units import count_files, format_size

logger = logging.getLogger(__name__)

_Work = Callable[[Callable[[int], None]], Coroutine[Any, Any, None]]


class _Unsent(Gaps):
    """Bytes that expire before their turn were selected too."""

    def note(self, reader: Reader, offset: int, missing: Missing) -> None:
        super().note(reader, offset, missing)
        self.incomplete = True


class Session:
    def __init__(self, settings: Settings, messages: StderrHandler) -> None:
        """`settings` has only the sinks to send to."""
        self._settings = settings
        self._messages = messages
        self._statuses = {SUCCESS}
        # Each origin has a sink of its own, which would repeat the warnings about its options.
        said: set[str] = set()
        sinks.logger.addFilter(lambda record: _is_new(said, record.getMessage()))
        for sink in settings.sinks:
            sinks.create_sink(sink, settings)  # a mistake is told before a bucket is listed

    @property
    def status(self) -> int:
        return max(self._statuses)

    def send_logs(self, place: Place, query: Query, *, is_here: bool) -> None:
        settings, gaps = self._settings, _Unsent()
        if hasattr(place, "patience_s"):  # a bucket, whose class only its extra can import
            place.patience_s = settings.drain_timeout
        query = with_ties(settings, place, query)
        readers = outputs.without_outputs(place, settings.sinks, place.readers(Filter(query).wants))
        for reader in readers:
            reader.finish_line()
        found = origins(settings, place, readers, is_here=is_here)
        if found and (zone := caveats.about_zone(Pipeline(found[0].settings), found[0].readers)):
            logger.warning("; ".join(zone))
        if readers and (expiry := caveats.about_expiry(query, place, readers)):
            logger.warning(expiry)
        for sink in settings.sinks:
            if sink.options.deduplicate and not can_tell_copies(query):
                option = sink.variable("DEDUPLICATE")
                logger.info("%s is off, as these selectors may pass over an original", option)
            sending = LogSending(sink, found, query, gaps)
            is_whole = self._run(sink, sending.run)
            if is_whole and _is_empty(sending.outcome):
                self._tell_of_nothing(place, query, sink, is_excluded=not sending.outcome.wanted)
            else:
                self._tell_of_logs(sink, sending.outcome)
            if INTERRUPTED in self._statuses:
                break
        if gaps.incomplete or place.unreadable:
            logger.error("some of the logs could not be read, and were not sent")
            self._statuses.add(FAILURE)

    def send_refused(self, volume: Volume) -> None:
        settings = settings_of_volume(self._settings, volume)
        urls = volume.state.read(tables.meta).get("sinks", {})
        for sink in settings.sinks:
            # A copy that goes elsewhere, such as to a terminal, is no delivery.
            is_theirs = urls.get(sink.name) == sink.shown_url
            sending = RefusedSending(sink, settings, forgets=is_theirs)
            if not sending.files.paths():
                logger.info("sink %s has set nothing aside in %s", sink.name, settings.state_dir)
                continue
            self._run(sink, sending.run)
            logger.info("sink %s accepted %s", sink.name, _records(sending.tally.accepted))
            self._tell_of_refusals(sink, sending.tally)
            if not is_theirs:
                theirs = urls.get(sink.name, "a sink that the sidecar no longer has")
                logger.warning("nothing is forgotten, as they are meant for %s", theirs)
            if sending.files.paths():
                logger.info("what is still set aside is in %s", sending.files.pattern)
            if sending.has_failed:
                self._statuses.add(FAILURE)
            if INTERRUPTED in self._statuses:
                break

    def _run(self, sink: SinkSettings, work: _Work) -> bool:
        """False if it was cut short."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        try:
            shown = replace(self._settings, once=True, sinks=(sink,))
            with progress_bar(shown, self._messages) as show:
                asyncio.run(work(lambda left: show({sink.name: left})))
            return True
        except GaveUp as reason:
            logger.error("gave up on sink %s, as %s", sink.name, reason)
            self._statuses.add(UNDELIVERED)
        except CannotInspect as error:
            logger.error("%s", error)
            self._statuses.add(FAILURE)
        except KeyboardInterrupt:
            self._statuses.add(INTERRUPTED)
        return False

    def _tell_of_nothing(
        self, place: Place, query: Query, sink: SinkSettings, *, is_excluded: bool
    ) -> None:
        self._statuses.add(FAILURE)
        if is_excluded and place.readers(Filter(query).wants):
            logger.info("sink %s takes none of these files; see its INCLUDE and EXCLUDE", sink.name)
            return
        for hint in hints(self._settings, query, place.readers(), place.where):
            logger.info(hint)

    def _tell_of_logs(self, sink: SinkSettings, outcome: Outcome) -> None:
        raw_bytes, accepted = outcome.raw_bytes, outcome.tally.accepted
        sent = format_size(raw_bytes) if raw_bytes else _records(accepted)
        files = f" of {count_files(len(outcome.files))}" if outcome.files else ""
        logger.info("sent %s%s to %s", sent, files, sink.shown_url)
        if outcome.left_out:
            logger.info("the sink's filters left out %s", _records(outcome.left_out))
        self._tell_of_refusals(sink, outcome.tally)
        if outcome.spans:
            reader, (offset, _) = next(iter(outcome.spans.items()))
            rest = f"up to {format_size(outcome.unsent_bytes)} of {count_files(len(outcome.spans))}"
            logger.error("not sent: %s, beginning at offset %d of %s", rest, offset, reader.name)

    def _tell_of_refusals(self, sink: SinkSettings, tally: Tally) -> None:
        if tally.refused:
            self._statuses.add(UNDELIVERED)
            logger.error("sink %s refused %s", sink.name, _records(tally.refused))
        for refusal in tally.refusals:
            logger.info("  %s", refusal)


def _interrupt(*_: object) -> None:
    """At once, since reading a large file that has no match leaves the event loop no turn."""
    raise KeyboardInterrupt


def _is_empty(outcome: Outcome) -> bool:
    return not (outcome.files or outcome.left_out)


def _is_new(said: set[str], message: str) -> bool:
    is_new = message not in said
    said.add(message)
    return is_new


def _records(count: int) -> str:
    return "1 record" if count == 1 else f"{count:,} records"
