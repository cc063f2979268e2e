"""Gives back the bytes that were written: as one run, or as files under their old names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from logsidecar.inspection import CannotInspect
from logsidecar.inspection.logs.entries import Entry
from logsidecar.inspection.logs.gaps import Gaps
from logsidecar.streams import Missing, Reader
from logsidecar.units import MIB


def original_bytes(reader: Reader, start: int, stop: int, gaps: Gaps) -> Iterator[bytes]:
    for offset, found in reader.chunks(start, stop):
        if isinstance(found, Missing):
            gaps.note(reader, offset, found)
        else:
            yield found.data


def bytes_of_records(entries: Iterable[Entry], gaps: Gaps) -> Iterator[bytes]:
    reader, start, end = None, 0, 0
    for entry in entries:
        if entry.reader is not reader or entry.offset != end or end - start > MIB:
            if reader:
                yield from original_bytes(reader, start, end, gaps)
            reader, start = entry.reader, entry.offset
        end = entry.end
    if reader:
        yield from original_bytes(reader, start, end, gaps)


def export(readers: Sequence[Reader], directory: Path, gaps: Gaps) -> int:
    """Overwrites nothing. Returns how many bytes it wrote."""
    paths = {reader: directory / name for reader, name in _names(readers).items()}
    for path in paths.values():
        if os.path.lexists(path):
            raise CannotInspect(f"{path} exists already; export into a new directory")
    written = 0
    for reader in readers:
        path = paths[reader]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written += sum(map(file.write, original_bytes(reader, 0, reader.end, gaps)))
            os.utime(path, ns=(reader.written_ns, reader.written_ns))
        except OSError as error:
            raise CannotInspect(f"cannot write {path}: {error.strerror}") from None
    return written


def _names(readers: Sequence[Reader]) -> dict[Reader, str]:
    """Of the logs that have had one name, the newest keeps it, and the others are its backups."""
    names: dict[Reader, str] = {}
    taken: set[str] = set()
    next_number: dict[str, int] = {}
    for reader in reversed(readers):
        # A name comes from a header, which anyone who can write to the bucket can forge.
        parts = PurePosixPath(reader.name.replace("\0", "_").lstrip("/")).parts
        name = "/".join("__" if part == ".." else part for part in parts) or "_"
        original = reader.order[0] if name == reader.name else name
        while name in taken:
            next_number[original] = next_number.get(original, 0) + 1
            name = f"{original}.{next_number[original]}"
        names[reader] = name
        taken.add(name)
    return names
