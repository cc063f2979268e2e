"""Bytes in, records out."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

from logsidecar import ray
from logsidecar.boms import utf16_encoding
from logsidecar.names import StreamName, is_deaths_file
from logsidecar.records import filters, omission, ray_fields, told_deaths, utf16
from logsidecar.records.assembly import assemble
from logsidecar.records.clock import Clock, time_text
from logsidecar.records.fields import default_host, stream_fields
from logsidecar.records.grammars import FirstLines, Stamps, Traces
from logsidecar.records.grouping import Grouped, Grouper
from logsidecar.records.lines import Lines, split_lines
from logsidecar.records.markers import Change, take_markers
from logsidecar.records.model import CHUNK_BYTES, Context, Decoded, Marks, Parse, Records, Timing
from logsidecar.records.patterns import Allowance, UserPattern, reading
from logsidecar.records.redaction import redactor
from logsidecar.settings import PREFIX, Settings, SinkOptions, SinkSettings
from logsidecar.signatures import is_compressed

# An offset, the bytes from there on, and their time marks.
Bytes = tuple[int, bytes, Marks]
_COMPRESSED = {"compressed": True}


class Pipeline:
    """Decodes streams for one sink. It keeps nothing between calls: that is the context's job."""

    def __init__(self, settings: Settings, sink: SinkSettings | None = None) -> None:
        sink = sink or SinkSettings("default", "", SinkOptions())
        self.settings, self.sink = settings, sink
        self._options = sink.options
        self._filters = filters.has_filters(self._options)
        self._patterns = filters.patterns_of(sink)
        self._redactor = redactor(sink)
        self._parse = _mode_or_pattern(settings.parse, "PARSE")
        multiline = _mode_or_pattern(settings.multiline, "MULTILINE")
        self._grammar: Traces | FirstLines | None = None
        self._grammar_of_stamped: Stamps | None = None
        if isinstance(multiline, UserPattern):
            self._grammar = FirstLines(multiline)
        elif multiline == "auto":
            custom = None if isinstance(self._parse, str) else self._parse
            self._grammar = Traces(custom)
            self._grammar_of_stamped = Stamps(custom)
        chosen = (self._parse, multiline, *self._patterns.values())
        self.has_user_patterns = bool(sink.options.redact_pattern) or any(
            isinstance(each, UserPattern) for each in chosen
        )

    @cached_property
    def likeness(self) -> Hashable | None:
        """Pipelines that have the same one decode logs alike. None if counts or time have a say."""
        if self._filters or self.has_user_patterns:
            return None
        settings, options = self.settings, self._options
        labels = tuple((settings.labels or {}).items())
        shaping = bool(options.redact), options.omit, bool(options.keep_json)
        return settings.parse, settings.multiline, settings.timezone, labels, shaping

    def wants(self, file: str) -> bool:
        include, exclude = self._options.include, self._options.exclude
        if exclude and exclude.match(file):
            return False
        return not include or bool(include.match(file))

    def context_at(self, head: bytes, markers: Mapping[str, str]) -> Context:
        """For starting in mid-stream, given the stream's first bytes and the markers in force."""
        if is_compressed(head):
            return _COMPRESSED
        return _without_empty({"encoding": utf16_encoding(head), "markers": dict(markers)})

    def decode(
        self,
        stream: StreamName,
        chunk: Bytes,
        context: Context,
        timing: Timing,
        allowance: Allowance | None = None,
        without_copies: filters.WithoutCopies | None = None,
    ) -> Decoded:
        """A pure function of its arguments, so that a replay gives the same records.

        Raises OutOfTime where a user's pattern would overdraw the allowance.
        """
        offset, data, marks = chunk
        if context == _COMPRESSED or (offset == 0 and is_compressed(data)):
            return Decoded([], offset + len(data), _COMPRESSED, filtered_bytes=len(data))
        if len(data) > CHUNK_BYTES:
            chunk, timing = (offset, data[:CHUNK_BYTES], marks), _with_more_to_come(timing)
        with reading(stream.file, allowance):
            decoded = self._decode(stream, chunk, context, timing, without_copies)
            if decoded.end == offset and len(data) >= CHUNK_BYTES:
                # No more bytes will be offered until some are taken.
                return self._decode(stream, chunk, context, timing, without_copies, hold=False)
        return decoded

    def notice(
        self, stream: StreamName, offset: int, time_ns: int, message: str, **fields: Any
    ) -> Records:
        """A record of logsidecar's own, in the stream that it is about."""
        extras = {0: {"notice": True, "fields": fields}}
        message = message.encode(errors="backslashreplace").decode()
        common = self._common(stream, {})
        run = Records(common, [offset], [message], [time_text(time_ns)], ["warning"], extras)
        return self._as_sent(run)

    def _decode(
        self,
        stream: StreamName,
        chunk: Bytes,
        context: Context,
        timing: Timing,
        without_copies: filters.WithoutCopies | None,
        hold: bool = True,
    ) -> Decoded:
        offset, data, marks = chunk
        after = dict(context)
        if offset == 0:
            after["encoding"] = utf16_encoding(data)
        lines = _split(data, offset, after, timing)
        if not hold and lines.end == offset:
            lines = _split(data, offset, after, timing._replace(final=True))
        if lines.full:
            timing = _with_more_to_come(timing)
        markers = context.get("markers", {}) if ray.has_markers(stream.first_path) else {}
        changes = take_markers(lines, markers) if ray.has_markers(stream.first_path) else []

        grouped = Grouped(len(lines.texts))
        is_stamped = ray.stamps_every_record(f"{stream.root}/{stream.file}")
        grammar = (is_stamped and self._grammar_of_stamped) or self._grammar
        if grammar and not is_deaths_file(stream.file):
            waiting = timing if hold else timing._replace(final=True)
            grouped = Grouper(grammar, lines, offset, waiting).group(context.get("group", {}))
        after["group"] = grouped.state
        if grouped.count == len(lines.texts):
            end, wake_after_s, after["line"] = lines.end, lines.wake_after_s, lines.state
        else:
            end, wake_after_s = lines.offsets[grouped.count], grouped.wake_after_s
            after["line"] = context.get("line") if end == offset else None
        changes = [(-1, markers), *(change for change in changes if change[0] < end)]
        after["markers"] = changes[-1][1]

        clock = Clock(self.settings.timezone, context.get("clock", {}))
        marks = marks or [(offset, timing.now_ns)]
        parse, split, whole = self._parse, context.get("split", {}), bool(self._options.keep_json)
        if is_own := is_deaths_file(stream.file):
            parse, whole = "auto", False
        records, after["split"] = assemble(lines, grouped, marks, parse, clock, split, whole)
        after["clock"] = clock.state
        if parse != "off" and (component := stream_fields(stream).get("component")):
            ray_fields.add_ids(records, lines, component)

        decoded = Decoded([], end, {}, wake_after_s)
        patterns = self._patterns
        if is_own:
            has_patterns = bool(self._options.drop or self._options.redact_pattern)
            told_deaths.before_redaction(records, self._redactor, has_patterns=has_patterns)
            # DROP withholds a death's text, and never the death.
            patterns = {name: each for name, each in patterns.items() if name != "DROP"}
        if self._redactor:
            self._redactor.redact(records, whole)
        after["filters"] = None
        if self._filters or without_copies or "filters" in context:
            state = context.get("filters", {})
            filtered = filters.apply_filters(
                self._options, patterns, records, end, state, timing, without_copies
            )
            records, after["filters"] = filtered.records, filtered.state
            _note_filtered(decoded, filtered)
        if is_own:
            told_deaths.as_notices(records, self._options.exclude, self._patterns.get("DROP"))
        decoded.records = self._runs(stream, records, changes)
        decoded.context = _without_empty(after)
        return decoded

    def _runs(self, stream: StreamName, records: Records, changes: list[Change]) -> list[Records]:
        """Divides the records where the markers change."""
        stops = [bisect_right(records.offsets, at) for at, _ in changes[1:]] + [len(records)]
        runs, start = [], 0
        for (_, markers), stop in zip(changes, stops, strict=True):
            if stop > start:
                run = records if stop - start == len(records) else records.slice(start, stop)
                run.common = self._common(stream, markers)
                runs.append(self._as_sent(run))
                start = stop
        return runs

    def _as_sent(self, run: Records) -> Records:
        return omission.without(self._options.omit, run) if self._options.omit else run

    def _common(self, stream: StreamName, markers: Mapping[str, str]) -> dict[str, Any]:
        marked = ray.marker_fields(markers)
        if self._redactor:
            marked = self._redactor.value(marked)
        labels = self.settings.labels or {}
        return {**default_host(stream), **labels, **stream_fields(stream), **marked}


def _note_filtered(decoded: Decoded, filtered: filters.Filtered) -> None:
    waits = [wait for wait in (decoded.wake_after_s, filtered.wake_after_s) if wait is not None]
    decoded.wake_after_s = min(waits, default=None)
    decoded.filtered_records = filtered.left_out_records
    decoded.filtered_bytes = filtered.left_out_bytes


def _mode_or_pattern(value: str | re.Pattern[str], name: str) -> Parse:
    if isinstance(value, str):
        return value
    return UserPattern(value, PREFIX + name, "counts as not matching")


def _split(data: bytes, offset: int, context: Context, timing: Timing) -> Lines:
    state = context.get("line", {})
    if encoding := context.get("encoding"):
        return utf16.split_utf16_lines(data, offset, state, timing, encoding)
    return split_lines(data, offset, state, timing)


def _with_more_to_come(timing: Timing) -> Timing:
    return Timing(timing.now_ns, silent_s=0, held_s=0, final=False)


def _without_empty(context: Context) -> Context:
    return {key: value for key, value in context.items() if value}
