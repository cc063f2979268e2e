"""Why a file cannot be cut and what to do about it, for rotation's warnings and for `check`."""

import errno
import os
from typing import NamedTuple

from logsidecar.settings import PREFIX


class Obstacle(NamedTuple):
    """It stays until the user removes it."""

    cause: str
    fix: str


def refuse_hard_link(fd: int) -> None:
    if os.fstat(fd).st_nlink > 1:
        raise OSError(errno.EMLINK, "it has another name too, perhaps in a backup")


def diagnose(error: OSError, owner: int) -> Obstacle | None:
    """Given why a file of this owner could not be opened for a cut. None if it may pass."""
    if error.errno == errno.EMLINK:
        return Obstacle("it is a hard link", "remove the other name")
    if error.errno == errno.EROFS:
        fix = f"mount the volume writable, or set {PREFIX}ROTATE_BYTES=0"
        return Obstacle("its volume is read-only", fix)
    if error.errno not in (errno.EACCES, errno.EPERM):
        return None
    cause = f"it belongs to uid {owner} and logsidecar runs as uid {os.geteuid()}"
    if owner != os.geteuid():
        return Obstacle(cause, f"run it as uid {owner} (runAsUser), or make the file writable")
    return Obstacle(cause, "make the file writable: chmod u+w, and chattr -a -i")
