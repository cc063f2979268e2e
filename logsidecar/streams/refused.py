"""The files that hold one sink's set-aside records: their names, writing and reading.

The disk budget deletes the oldest. `send --refused` takes out those that a sink has accepted since,
from another process, so each change holds a lock on the directory.
"""

import contextlib
import fcntl
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Literal

import orjson

from logsidecar.streams import files
from logsidecar.streams.format import REFUSED
from logsidecar.streams.segments import SUFFIXES, UNREADABLE, compressed_file
from logsidecar.units import KIB

DAMAGE: tuple[Any, ...] = (*UNREADABLE, zlib.error, ValueError)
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
        with self._locked():
            self._add(lines, compression)

    def settled_paths(self) -> list[Path]:
        """All, oldest first, once the newest has a name that `add` never writes to."""
        if not self.paths():
            return []
        with self._locked():
            for path in filter(Path.exists, map(self._path, SUFFIXES.values())):
                self._roll(path)
            return self.paths()

    def keep_only(self, path: Path, file: IO[bytes], is_kept: Callable[[int], bool]) -> None:
        """Takes the other records, by their numbers, out of the settled file that is open."""
        compression, count = _COMPRESSIONS.get(path.suffix), 0
        partial = self._directory / f".{self._stem}.{os.getpid()}.tmp"
        try:
            with partial.open("wb") as new, _plain(new, "wb", compression) as frame:
                for number, line in enumerate(_lines(path, file)):
                    if is_kept(number):
                        frame.write(line)
                        count += 1
            status = os.fstat(file.fileno())
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))  # its turn to be deleted
            files.sync_file(partial)
            with self._locked(), contextlib.suppress(FileNotFoundError):
                # The budget may have deleted it, and its number have been given out again.
                if os.path.samestat(status, path.stat()):
                    os.replace(partial, path) if count else path.unlink()
        finally:
            partial.unlink(missing_ok=True)
        files.sync_directory(self._directory)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with files.closing(os.open(self._directory, os.O_RDONLY)) as descriptor:
            with contextlib.suppress(OSError):  # some filesystems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def _add(self, lines: Iterable[bytes], compression: str) -> None:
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
        yield from rows_in(path, file)


def rows_in(path: Path, file: IO[bytes]) -> Iterator[dict[str, Any]]:
    """The same, of a file that is open. Raises OSError, or one of DAMAGE."""
    return map(orjson.loads, _lines(path, file))


def _lines(path: Path, file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    with _plain(file, "rb", _COMPRESSIONS.get(path.suffix)) as lines:
        # A crash may have torn the last line of an uncompressed file.
        yield from (line for line in lines if line.endswith(b"\n"))


def _plain(
    file: IO[bytes], mode: Literal["rb", "wb"], compression: str | None
) -> contextlib.AbstractContextManager[IO[bytes]]:
    return compressed_file(file, mode, compression) if compression else contextlib.nullcontext(file)
