"""What an unfinished attempt at a batch has left in the file sink's output."""

import os
import re
from collections import defaultdict

import orjson

from logsidecar.delivery.sink import Batch
from logsidecar.units import MIB

_MAX_SEARCHED = 16 * MIB  # several batches
_MAX_LINE_BYTES = 4 * MIB  # more than any record takes


class Leftovers:
    """Inodes are reused and files are shared, so the bytes decide whether they are the batch's."""

    def __init__(self, descriptor: int, batch: Batch) -> None:
        self._descriptor = descriptor
        self._batch = batch
        status = os.fstat(descriptor)
        inode, length = batch.position or (None, 0)
        self._at: int = length  # where the next part would have been written
        self._any_left = inode == status.st_ino and status.st_size > length
        self._is_mixed = False  # with lines that have to stay

    def unwritten(self, data: bytes) -> bytes:
        """Given the batch's encoded parts in turn, returns what of each is still to be written."""
        if not self._any_left:
            return data
        if not self._is_mixed:
            max_bytes = 2 * len(data) + 4096
            tail = os.pread(self._descriptor, max_bytes, self._at)
            if (len(tail) < max_bytes and _is_part_of(tail, data)) or self._are_all_its_records():
                if tail:
                    os.ftruncate(self._descriptor, self._at)
                self._any_left = False
                return data
            if tail.startswith(data, torn := int(tail.startswith(b"\n"))):
                self._at += torn + len(data)
                return b""
            self._is_mixed = True
        return _absent_from(os.pread(self._descriptor, _MAX_SEARCHED, self._at), data)

    def _are_all_its_records(self) -> bool:
        """The same records can be spelled otherwise after a restart: new labels, a renamed file."""
        runs, found = self._batch.records, False
        known = {(run.common["stream"], offset) for run in runs for offset in run.offsets}
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(self._at)
            while (line := file.readline(_MAX_LINE_BYTES)).endswith(b"\n"):
                if line != b"\n":
                    if not ((row := _identify(line)) and row[0] in known):
                        return False
                    found = True
        return found and len(line) < _MAX_LINE_BYTES


def _absent_from(tail: bytes, data: bytes) -> bytes:
    """The attempt may hold records that their source has since lost, so it has to stay."""
    written = defaultdict(list)
    for key, message in filter(None, map(_identify, tail.split(b"\n"))):
        written[key].append(message)

    def is_written(line: bytes) -> bool:
        row = _identify(line)
        # A power cut can tear the source's last line.
        return bool(row and any(message.startswith(row[1]) for message in written[row[0]]))

    return b"".join(line + b"\n" for line in data.split(b"\n")[:-1] if not is_written(line))


def _identify(line: bytes) -> tuple[tuple[str, int], str] | None:
    try:
        row = orjson.loads(line)
        return (str(row["stream"]), int(row["offset"])), str(row["message"])
    except (ValueError, KeyError, TypeError):
        return None


def _is_part_of(tail: bytes, data: bytes) -> bool:
    """A power cut can leave NULs where blocks were not yet written."""
    runs = list(re.finditer(rb"[^\0]+", tail))
    return any(all(d.startswith(run[0], run.start()) for run in runs) for d in (data, b"\n" + data))
