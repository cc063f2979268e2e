"""The system calls that take the head off a file, and finding out which of them work."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from logsidecar.streams import files, mounts
from logsidecar.streams.files import LIBC, closing, is_disk_full

_PUNCH_HOLE = 0x01 | 0x02  # with KEEP_SIZE
_COLLAPSE_RANGE = 0x08
_F_PUNCHHOLE = 99  # macOS
_USUAL_BLOCK = 4096


class Abilities(NamedTuple):
    """What works on one filesystem."""

    collapse: bool
    punch: bool
    lease: bool
    block: int = _USUAL_BLOCK


def punch(fd: int, start: int, end: int) -> None:
    if end <= start:
        return
    if sys.platform == "darwin":
        fcntl.fcntl(fd, _F_PUNCHHOLE, struct.pack("IIqq", 0, 0, start, end - start))
    else:
        _fallocate(fd, _PUNCH_HOLE, start, end - start)


def collapse(fd: int, length: int) -> None:
    _fallocate(fd, _COLLAPSE_RANGE, 0, length)


def _fallocate(fd: int, mode: int, start: int, length: int) -> None:
    call = getattr(LIBC, "fallocate64", None) or getattr(LIBC, "fallocate", None)
    if call is None or sys.platform != "linux":
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    while call(fd, mode, ctypes.c_int64(start), ctypes.c_int64(length)):
        if (code := ctypes.get_errno()) != errno.EINTR:
            raise OSError(code, os.strerror(code))


def is_unsupported(error: OSError) -> bool:
    return error.errno in (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)


def probe(directory: Path) -> Abilities:
    """Tries each call on a scratch file and reads the result back. OSError if it cannot."""
    with tempfile.TemporaryFile(dir=directory, prefix=".logsidecar-probe-") as scratch:
        fd = scratch.fileno()
        # NFS reports its transfer size as the block size.
        block = min(max(os.fstatvfs(fd).f_frsize, _USUAL_BLOCK), 16 * _USUAL_BLOCK)
        kept = b"k" * block
        scratch.write(b"h" * block + kept)
        scratch.flush()
        with _unless_unsupported():
            punch(fd, 0, block)
        can_punch = os.pread(fd, 3 * block, 0) == bytes(block) + kept
        with _unless_unsupported():
            collapse(fd, block)
        # A collapse relies on a punch to tell, after a crash, whether it happened.
        can_collapse = can_punch and os.pread(fd, 3 * block, 0) == kept
        try:
            reader = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
        except OSError:
            return Abilities(can_collapse, can_punch, False, block)
        sees_writer = files.has_writer(reader)
    with closing(reader):
        # A lease knows nothing of writers on other hosts.
        is_local = not mounts.is_shared(reader)
        lease = bool(sees_writer) and files.has_writer(reader) is False and is_local
    return Abilities(can_collapse, can_punch, lease, block)


@contextlib.contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise
