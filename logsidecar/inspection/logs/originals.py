"""Gives back the bytes that were written: as one run, or as files under their old names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from logsidecar.inspection import CannotInspect
from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.inspection.places.place import Log
from logsidecar.streams.model import Missing
from logsidecar.units import MIB


def original_bytes(log: Log, start: int, stop: int, gaps: Gaps) -> Iterator[bytes]:
    for offset, found in log.chunks(start, stop):
        if isinstance(found, Missing):
            gaps.note(log, offset, found)
        else:
            yield found.data


def bytes_of_records(entries: Iterable[Entry], gaps: Gaps) -> Iterator[bytes]:
    log, start, end = None, 0, 0
    for entry in entries:
        if entry.log is not log or entry.offset != end or end - start > MIB:
            if log:
                yield from original_bytes(log, start, end, gaps)
            log, start = entry.log, entry.offset
        end = entry.end
    if log:
        yield from original_bytes(log, start, end, gaps)


def export(logs: Sequence[Log], directory: Path, gaps: Gaps) -> int:
    """Overwrites nothing. Returns how many bytes it wrote."""
    paths = {log: directory / name for log, name in _names(logs).items()}
    for path in paths.values():
        if os.path.lexists(path):
            raise CannotInspect(f"{path} exists already; export into a new directory")
    written = 0
    for log in logs:
        path = paths[log]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written += sum(map(file.write, original_bytes(log, 0, log.end, gaps)))
            os.utime(path, ns=(log.written_ns, log.written_ns))
        except OSError as error:
            raise CannotInspect(f"cannot write {path}: {error.strerror}") from None
    return written


def _names(logs: Sequence[Log]) -> dict[Log, str]:
    """Of the logs that have had one name, the newest keeps it, and the others are its backups."""
    names: dict[Log, str] = {}
    taken: set[str] = set()
    next_number: dict[str, int] = {}
    for log in reversed(logs):
        # A name comes from a header, which anyone who can write to the bucket can forge.
        parts = PurePosixPath(log.name.replace("\0", "_").lstrip("/")).parts
        name = "/".join("__" if part == ".." else part for part in parts) or "_"
        original = log.order[0] if name == log.name else name
        while name in taken:
            next_number[original] = next_number.get(original, 0) + 1
            name = f"{original}.{next_number[original]}"
        names[log] = name
        taken.add(name)
    return names
