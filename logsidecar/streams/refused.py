"""The files that hold one sink's set-aside records: their names, writing and reading.

The disk budget deletes the oldest. Nothing here does.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from logsidecar.streams import files
from logsidecar.streams.format import REFUSED
from logsidecar.streams.segments import SUFFIXES, compressed_file
from logsidecar.units import KIB

# Small, since each addition copies the newest file.
_ROLL_BYTES = 256 * KIB
_COMPRESSIONS = {suffix: name for name, suffix in SUFFIXES.items()}
_ENDING = re.compile(r"(?:\.(?P<number>\d+))?(?P<suffix>\.zst|\.gz)?")


class RefusedFiles:
    def __init__(self, state_dir: Path, sink: str) -> None:
        self._directory = state_dir / REFUSED
        self._stem = f"{sink}.ndjson"
        self._partial = self._directory / f".{self._stem}.tmp"
        self.pattern = f"{self._directory / self._stem}*"  # for people and their shells

    def paths(self) -> list[Path]:
        """Oldest first. Those that an earlier release left uncompressed come before the rest."""
        ranked = [
            (bool(ending["suffix"]), not ending["number"], int(ending["number"] or 0), path)
            for path, ending in self._found()
        ]
        return [path for *_, path in sorted(ranked)]

    def in_use(self) -> list[Path]:
        """What `add` may be writing."""
        return [self._partial, *map(self._path, SUFFIXES.values())]

    def add(self, lines: Iterable[bytes], compression: str) -> None:
        """Durable when it returns. It replaces the file, so that a crash leaves no torn frame."""
        self._directory.mkdir(exist_ok=True)
        newest = self._path(SUFFIXES[compression])
        for path in map(self._path, SUFFIXES.values()):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_size >= _ROLL_BYTES or path != newest:
                    self._roll(path)
        partial = self._partial
        try:
            with partial.open("wb") as file:
                with contextlib.suppress(FileNotFoundError), newest.open("rb") as earlier:
                    shutil.copyfileobj(earlier, file)
                with compressed_file(file, "wb", compression) as frame:
                    frame.writelines(lines)
            files.sync_file(partial)
            os.replace(partial, newest)
        finally:
            partial.unlink(missing_ok=True)
        files.sync_directory(self._directory)

    def _roll(self, path: Path) -> None:
        numbers = (int(ending["number"] or 0) for _, ending in self._found() if ending["suffix"])
        os.replace(path, self._path(f".{max(numbers, default=0) + 1:06}{path.suffix}"))

    def _path(self, ending: str) -> Path:
        return self._directory / f"{self._stem}{ending}"

    def _found(self) -> Iterator[tuple[Path, re.Match[str]]]:
        for path in self._directory.glob(f"{self._stem}*"):
            if ending := _ENDING.fullmatch(path.name, len(self._stem)):
                yield path, ending


def read_refused(path: Path) -> Iterator[dict[str, Any]]:
    """The records of one file, each with its `reason`."""
    with path.open("rb") as file:
        compression = _COMPRESSIONS.get(path.suffix)
        with compressed_file(file, "rb", compression) if compression else file as lines:
            # A crash may have torn the last line of an uncompressed file.
            yield from (orjson.loads(line) for line in lines if line.endswith(b"\n"))
