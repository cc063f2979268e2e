"""Records as lines for people: a short prefix that names the worker, then the message."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from logsidecar.globs import without_backup_number
from logsidecar.records.model import Records

# Control characters, other line separators, surrogates, and those that reorder the text shown.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SAFE_ASCII = b"\t\n" + bytes(range(0x20, 0x7F))
_PREFIX_COLOURS = (36, 32, 35, 34, 96, 92, 95, 94)  # red and yellow are kept for levels
_LEVEL_COLOURS = {"warning": "33", "error": "31", "fatal": "1;31"}
_MAX_LABEL_CHARS = 40
_TRACE_FIELDS = ("exc_text", "exc_info", "exception", "stack_trace", "stacktrace", "stack")


def printable(text: str) -> str:
    """Spells out every character that could drive a terminal. Tabs and newlines stay."""
    if text.isascii() and not text.encode().translate(None, _SAFE_ASCII):
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def label(fields: Mapping[str, Any]) -> str:
    """A short name for the writer of a record."""
    file = without_backup_number(str(fields.get("file", "")))
    writer = fields.get("actor_name") or fields.get("task_name") or fields.get("name")
    if "pid" in fields and (writer := writer or fields.get("component")):
        name = f"{writer} {fields['pid']}"
    else:
        name = file.rpartition("/")[2] if "session" in fields else file
        name = name.removesuffix(".log")
    name = printable(name).replace("\n", "\\n").replace("\t", "\\t")
    if len(name) > _MAX_LABEL_CHARS:
        half = _MAX_LABEL_CHARS // 2
        return f"{name[: half - 1]}…{name[-half:]}"
    return name


class TextFormatter:
    """Prefixes are padded to the widest so far, so that messages line up."""

    def __init__(self, colour: bool, times: bool = False) -> None:
        self._colour = colour
        self._times = times
        self._width = 0

    def format(self, records: Sequence[Records]) -> str:
        labels = [label(run.common) for run in records]
        self._width = max([self._width, *map(len, labels)])
        return "".join(map(self._format_run, records, map(self._prefix, labels)))

    def _prefix(self, name: str) -> str:
        prefix = f"{name:{self._width}} |"
        if not self._colour:
            return prefix + " "
        colour = _PREFIX_COLOURS[zlib.crc32(name.encode()) % len(_PREFIX_COLOURS)]
        return f"\x1b[{colour}m{prefix}\x1b[0m "

    def _format_run(self, run: Records, prefix: str) -> str:
        messages = list(run.messages)
        for index, extra in run.extras.items():
            messages[index] = with_details(messages[index], extra)
            if extra.get("continued"):  # a group's part ends in the newline before the next part
                messages[index] = messages[index].removesuffix("\n")
        if not (self._colour or self._times):
            return _prefixed("\n".join(messages), prefix, "") if messages else ""
        lines = []
        for time, level, message in zip(run.times, run.levels, messages, strict=True):
            start = f"{prefix}{time} " if self._times else prefix
            if self._colour and level in _LEVEL_COLOURS:
                lines.append(_prefixed(message, f"{start}\x1b[{_LEVEL_COLOURS[level]}m", "\x1b[0m"))
            else:
                lines.append(_prefixed(message, start, ""))
        return "".join(lines)


def _prefixed(text: str, before: str, after: str) -> str:
    return before + printable(text).replace("\n", f"{after}\n{before}") + after + "\n"


def with_details(message: str, extra: Mapping[str, Any]) -> str:
    """A JSON line keeps its trace under a key of its own, and a reader wants to see it."""
    if extra.get("notice"):
        return f"[logsidecar] {message}"
    fields = extra.get("fields") or {}
    for key in _TRACE_FIELDS:
        trace = fields.get(key)
        if isinstance(trace, str) and trace and trace not in message:
            return f"{message}\n{trace.rstrip()}"
    return message
