"""One sidecar to a state directory, and one that cuts to a watched directory."""

import contextlib
import errno
import fcntl
import os
import socket
import time
from pathlib import Path

from logsidecar.streams.files import is_disk_full
from logsidecar.streams.format import LOCK

HEARTBEAT_S = 1
# `status` holds the lock for an instant, and a killed sidecar takes a moment to let go.
_LOCK_WAIT_S = 0.5


class AlreadyRunning(Exception):
    pass


class StateLock:
    """flock, and a heartbeat for shared filesystems whose locks do not reach other hosts."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / LOCK
        self._owner = f"pid {os.getpid()} on {socket.gethostname()}"
        self.fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        if not _lock(self.fd) or _beats_elsewhere(self._path):
            os.close(self.fd)
            raise AlreadyRunning(
                f"another logsidecar ({_owner(self._path) or 'starting'}) is using {state_dir}; "
                "stop it, or give each host its own files and its own LOGSIDECAR_STATE_DIR"
            )
        try:
            os.ftruncate(self.fd, os.pwrite(self.fd, self._owner.encode(), 0))
        except OSError as error:
            if not is_disk_full(error):
                raise

    def beat(self) -> bool:
        """False if the lock file has been deleted or taken over."""
        try:
            os.utime(self.fd)
            ours = os.path.samestat(os.stat(self._path), os.fstat(self.fd))
        except FileNotFoundError:
            return False
        except OSError:
            return True
        return ours and _owner(self._path) in (self._owner, "")

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if self.beat():
                os.ftruncate(self.fd, 0)
        os.close(self.fd)


def lock_directory(directory: Path) -> int:
    """Two sidecars that cut the same files would lose lines, whatever state they keep."""
    fd = os.open(directory, os.O_RDONLY)
    if not _lock(fd):
        os.close(fd)
        fix = "stop it, or add a sink to it"
        raise AlreadyRunning(f"another logsidecar is rotating {directory}; {fix}")
    return fd


def running_owner(state_dir: Path) -> str | None:
    """Who holds the state directory, if anyone does."""
    path = state_dir / LOCK
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fresh = abs(time.time() - path.stat().st_mtime) < 3 * HEARTBEAT_S
    except BlockingIOError:
        return _owner(path) or "starting"
    except OSError:
        return None
    return _owner(path) if fresh and _of_another_host(path) else None


def runs_elsewhere(state_dir: Path) -> bool:
    return _of_another_host(state_dir / LOCK) and running_owner(state_dir) is not None


def _lock(fd: int) -> bool:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                return True  # the filesystem has no such locks
            if time.monotonic() > deadline:
                return False
        time.sleep(0.02)


def _owner(path: Path) -> str:
    try:
        return path.read_text(errors="replace")[:300].strip("\0")  # as a power cut can leave it
    except OSError:
        return ""


def _of_another_host(path: Path) -> bool:
    owner = _owner(path)
    return bool(owner) and not owner.endswith(f" on {socket.gethostname()}")


def _beats_elsewhere(path: Path) -> bool:
    """Watches for change, as the hosts' clocks may differ."""

    def last_beat() -> int:
        with path.open("rb") as file:  # opening makes NFS ask the server
            return os.fstat(file.fileno()).st_mtime_ns

    if not _of_another_host(path):
        return False
    first, deadline = last_beat(), time.monotonic() + 3 * HEARTBEAT_S
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if last_beat() != first:
            return True
    return False
