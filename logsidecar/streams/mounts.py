"""Which filesystem a file is on, and what kind that is."""

import ctypes
import os
import re
import struct
import sys
from pathlib import Path

from logsidecar.streams import files

_SHARED = {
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
# NFS and FUSE keep a deleted file under such a name for as long as it is open.
KEPT_WHILE_OPEN = re.compile(r"\.(nfs|fuse_hidden)[0-9a-f]{16,}")
_GVISOR_BUILD_DATE = "Sun Jan 10 15:06:54 PST 2016"  # older releases show only by this


def filesystem_type(fd: int) -> int | None:
    """Linux's magic number for it."""
    result = ctypes.create_string_buffer(256)
    if sys.platform != "linux" or files.LIBC.fstatfs(fd, result):
        return None
    return int(struct.unpack_from("I", result)[0])


def is_shared(fd: int) -> bool:
    """Whether other hosts may have it mounted too."""
    return filesystem_type(fd) in _SHARED


def has_local_writer(fd: int) -> bool:
    """False where there is no telling. NFS and SMB refuse a lease that the server did not grant."""
    kind = _SHARED.get(filesystem_type(fd) or 0)
    return kind in (None, "fuse") and bool(files.has_writer(fd))


def has_any_writer(fd: int) -> bool | None:
    """None where there is no telling, as a lease knows nothing of other hosts."""
    if is_shared(fd) or is_gvisor():
        return has_local_writer(fd) or None
    return files.has_writer(fd)


def has_a_name(fd: int) -> bool:
    if (names := os.fstat(fd).st_nlink) != 1 or not is_shared(fd):
        return names > 0
    name = os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))
    return not (name.endswith(" (deleted)") or KEPT_WHILE_OPEN.fullmatch(name))


def is_gvisor() -> bool:
    """It plays every filesystem itself, so none behaves as its name suggests."""
    kernel = os.uname()
    return "gvisor" in kernel.release or kernel.version.endswith(_GVISOR_BUILD_DATE)


def on_one_filesystem(root: Path, path: str, other: str) -> bool:
    """Inode numbers tell files apart only within one. Neither file needs to exist any more."""
    directories = {os.path.dirname(path), os.path.dirname(other)}
    if len(directories) == 1:
        return True
    try:
        return len({os.stat(files.nearest(root / each)).st_dev for each in directories}) == 1
    except OSError:  # one has just been renamed
        return True
