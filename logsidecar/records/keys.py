"""Reads message, time, level and trace ids from keys: those of JSON, logfmt or named groups."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from logsidecar.records.clock import Clock
from logsidecar.records.levels import levels_of
from logsidecar.records.lines import without_colours
from logsidecar.records.model import Records

# The usual names, best first.
MESSAGE_KEYS = ("message", "msg", "@message", "event", "log", "text", "body", "Message")
TIME_KEYS = ("timestamp_ns", "time", "timestamp", "@timestamp", "ts", "created", "asctime")
LEVEL_KEYS = ("level", "levelname", "severity", "lvl", "log.level", "loglevel", "severity_text")
TRACE_KEYS = ("trace_id", "traceId", "traceID", "trace.id", "otelTraceID")
SPAN_KEYS = ("span_id", "spanId", "spanID", "span.id", "otelSpanID")


class Keyed:
    """The keys and values of some records, by index. It works on one key of all of them at once."""

    def __init__(self, records: Records, objects: dict[int, dict[str, Any]]) -> None:
        self._records = records
        self._objects = objects
        self._present = set().union(*objects.values())

    def take_messages(self, prefixes: Mapping[int, str]) -> None:
        """A line's prefix stays before its message, as it names the writer."""
        messages, objects = self._records.messages, self._objects
        for key in self._among(MESSAGE_KEYS):
            rest = {}
            for index, fields in objects.items():
                if type(text := fields.get(key)) is str:
                    del fields[key]
                    text = without_colours(text) if "\x1b" in text else text
                    messages[index] = prefixes[index] + text if index in prefixes else text
                else:
                    rest[index] = fields
            objects = rest

    def keep_as_fields(self) -> None:
        self._records.extras |= {at: {"fields": each} for at, each in self._objects.items() if each}

    def read(self, clock: Clock) -> None:
        if "record" in self._present:
            own = {at: read for at, each in self._objects.items() if (read := _of_loguru(each))}
            Keyed(self._records, own).read(clock)
        times, levels, objects = self._records.times, self._records.levels, self._objects
        for key in self._among(TIME_KEYS):
            values = [fields.get(key) for fields in objects.values()]
            found = clock.read(values, [times[index] for index in objects])
            objects = _fill(times, objects, found)
        objects = self._objects
        for key in self._among(LEVEL_KEYS):
            found = levels_of([each.get(key) for each in objects.values()])
            objects = _fill(levels, objects, found)
        for name, keys in (("trace_id", TRACE_KEYS), ("span_id", SPAN_KEYS)):
            for key in self._among(keys):
                for index, fields in self._objects.items():
                    if type(value := fields.get(key)) is str and value.strip("0"):
                        self._records.extras.setdefault(index, {}).setdefault(name, value)

    def _among(self, keys: Iterable[str]) -> Iterator[str]:
        return filter(self._present.__contains__, keys)


def _of_loguru(fields: dict[str, Any]) -> dict[str, Any] | None:
    try:
        record = fields["record"]
        return {"time": record["time"]["timestamp"], "level": record["level"]["name"]}
    except (LookupError, TypeError):
        return None


def _fill(
    column: list[Any], objects: dict[int, dict[str, Any]], found: list[str | None]
) -> dict[int, dict[str, Any]]:
    """Returns the objects for which nothing was found."""
    if len(found) == len(column) and all(found):
        column[:] = found
        return {}
    rest = {}
    for index, value in zip(objects, found, strict=True):
        if value:
            column[index] = value
        else:
            rest[index] = objects[index]
    return rest
