"""System calls on files, with what differs between platforms."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import stat
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from logsidecar.streams.model import FileId

LIBC = ctypes.CDLL(None, use_errno=True)
_SAFE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# O_PATH opens nothing, so it cannot disturb a device or break a lease.
_TO_STAT = getattr(os, "O_PATH", os.O_RDONLY | os.O_NONBLOCK)
_FS_IOC_GETVERSION = 0x80087601
_AT_EMPTY_PATH = 0x1000
_AT_STATX_FORCE_SYNC = 0x2000
_STATX_SIZE = 0x200
_STATX_BTIME = 0x800
_STATX_BTIME_AT = 80
_STATX_MNT_ID_UNIQUE = 0x4000
_STATX_MNT_ID_AT = 144
# In 2200, well within what SQLite and back ends can hold as nanoseconds.
_LATEST_NS = 7_258_118_400_000_000_000
_CLOCKS_APART_NS = 86_400_000_000_000
_SHORT_READ_PAUSES_S = (0, *(0.001 * 2**times for times in range(10)))


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def open_beneath(root: Path, path: str, flags: int = os.O_RDONLY) -> int:
    """Opens a regular file under `root` without following any symlink on the way."""
    with closing(open_directory_beneath(root, os.path.dirname(path))) as directory:
        fd = os.open(os.path.basename(path), flags | _SAFE, dir_fd=directory)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(errno.ENOENT, "not a regular file", path)
    return fd


def open_directory_beneath(root: Path, path: str) -> int:
    directory = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    for name in filter(None, path.split("/")):
        with closing(directory):
            directory = os.open(name, os.O_RDONLY | os.O_DIRECTORY | _SAFE, dir_fd=directory)
    return directory


def nearest(path: Path) -> Path:
    """The path, or if it does not exist yet, the nearest directory above it that does."""
    return next(filter(os.path.exists, (path, *path.parents)))


def is_absent(error: OSError) -> bool:
    """The path leads to no regular file, as opposed to one that cannot be read."""
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE)


def is_replaced(path: Path, status: os.stat_result) -> bool:
    """A deleted file counts as replaced. False where there is no telling."""
    try:
        return not os.path.samestat(os.lstat(path), status)
    except OSError as error:
        return is_absent(error)


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def current_status(fd: int) -> os.stat_result:
    """Asks the server, as NFS and FUSE may answer a plain stat from a cache a minute old."""
    _statx(fd, _STATX_SIZE, _AT_STATX_FORCE_SYNC)
    return os.fstat(fd)


def revalidate(path: Path) -> None:
    """After this, a plain stat of the file or directory is current."""
    with contextlib.suppress(OSError), closing(os.open(path, _TO_STAT)) as fd:
        current_status(fd)


def read_at(fd: int, size: int, position: int) -> bytes:
    """Is short only at the end of the file. On FUSE, a plain read can be while a write ends."""
    for pause_s in _SHORT_READ_PAUSES_S:
        data = os.pread(fd, size, position)
        if len(data) == size or current_status(fd).st_size <= position + len(data):
            return data
        time.sleep(pause_s)
    raise OSError(errno.EIO, "it gives fewer bytes than its size says")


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


def identify(fd: int) -> FileId:
    status = os.fstat(fd)
    if sys.platform != "linux":
        return FileId(status.st_ino, int(getattr(status, "st_birthtime", 0) * 1e6))
    try:
        generation = struct.unpack_from("I", fcntl.ioctl(fd, _FS_IOC_GETVERSION, bytes(8)))[0]
    except OSError:
        generation = 0
    return FileId(status.st_ino, generation or _birth_ns(fd))


def identify_directory(path: Path) -> tuple[FileId, str | None]:
    """Returns the identities of the directory and of its mount."""
    with closing(os.open(path, os.O_RDONLY)) as fd:
        return identify(fd), identify_mount(fd)


def _birth_ns(fd: int) -> int:
    result = _statx(fd, _STATX_BTIME)
    seconds, nanoseconds = struct.unpack_from("qI", result, _STATX_BTIME_AT) if result else (0, 0)
    return int(seconds * 1_000_000_000 + nanoseconds)


def identify_mount(fd: int) -> str | None:
    """Differs after every mount, and so after any power cut. None if there is no telling."""
    with contextlib.suppress(OSError):
        if result := _statx(fd, _STATX_MNT_ID_UNIQUE):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return f"{boot}/{struct.unpack_from('Q', result, _STATX_MNT_ID_AT)[0]}"
    return None


def _statx(fd: int, wanted: int, flags: int = 0) -> bytes | None:
    result = ctypes.create_string_buffer(256)
    if not hasattr(LIBC, "statx") or LIBC.statx(fd, b"", _AT_EMPTY_PATH | flags, wanted, result):
        return None
    return result.raw if struct.unpack_from("I", result)[0] & wanted else None


def allocated(status: os.stat_result) -> int:
    return status.st_blocks * 512


def modified_ns(status: os.stat_result) -> int:
    """Anyone can date a file 1601 or 9999. The time at which they did so then stands in."""
    if 0 <= (time_ns := status.st_mtime_ns) < time.time_ns() + _CLOCKS_APART_NS:
        return time_ns
    return min(max(status.st_ctime_ns, 0), _LATEST_NS)


def sync(fd: int) -> None:
    if sys.platform == "linux":
        os.fdatasync(fd)
    else:
        sync_all(fd)


def sync_all(fd: int) -> None:
    """Also syncs changes that add no data, such as a hole or a new name."""
    try:
        # Plain fsync on macOS leaves the data in the drive's cache.
        fcntl.fcntl(fd, fcntl.__dict__["F_FULLFSYNC"])
    except (KeyError, OSError):
        os.fsync(fd)


def sync_file(path: Path) -> None:
    with closing(os.open(path, os.O_RDONLY)) as fd:
        sync(fd)


def sync_directory(path: Path) -> None:
    with closing(os.open(path, os.O_RDONLY)) as fd:
        try:
            sync_all(fd)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network filesystems
                raise
