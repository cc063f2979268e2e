"""The system calls that take the head off a file, and finding out which of them work."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from logsidecar.streams.files import LIBC, closing, is_disk_full

_PUNCH_HOLE = 0x01 | 0x02  # with KEEP_SIZE
_COLLAPSE_RANGE = 0x08
_F_PUNCHHOLE = 99  # macOS
_USUAL_BLOCK = 4096
# A lease knows nothing of writers on other hosts.
_SHARED_FILESYSTEMS = {
    0x5346414F: "afs",
    0x19830326: "beegfs",
    0x00C36400: "ceph",
    0xFF534D42: "cifs",
    0x65735546: "fuse",
    0x01161970: "gfs2",
    0x47504653: "gpfs",
    0x0BD00BD0: "lustre",
    0x00006969: "nfs",
    0x7461636F: "ocfs2",
    0xAAD7AAEA: "panfs",
    0xFE534D42: "smb2",
    0x01021997: "9p",
    0x18031977: "wekafs",
}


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


def has_writer(fd: int) -> bool | None:
    """Whether a process on this host has the file open for writing; None if there is no telling.

    `fd` is read-only.
    """
    if sys.platform != "linux" or not hasattr(fcntl, "F_SETLEASE"):
        return None
    try:
        # Whoever opens the file meanwhile raises SIGIO here, which would be fatal.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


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
        sees_writer = has_writer(reader)
    with closing(reader):
        lease = bool(sees_writer) and has_writer(reader) is False and not _is_shared(reader)
    return Abilities(can_collapse, can_punch, lease, block)


@contextlib.contextmanager
def _unless_unsupported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise


def _is_shared(fd: int) -> bool:
    return (kind := filesystem_type(fd)) is None or kind in _SHARED_FILESYSTEMS


def filesystem_type(fd: int) -> int | None:
    """Linux's magic number for it."""
    result = ctypes.create_string_buffer(256)
    if sys.platform != "linux" or LIBC.fstatfs(fd, result):
        return None
    return int(struct.unpack_from("I", result)[0])
