"""One sidecar to a state directory, and one that cuts to a watched directory."""

import contextlib
import errno
import fcntl
import logging
import os
import socket
import time
from pathlib import Path

from logsidecar.settings import STATE_DIR_NAME, Settings
from logsidecar.streams import files, mounts
from logsidecar.streams.format import LOCK, ROTATION_LOCK

log = logging.getLogger(__name__)

HEARTBEAT_S = 1
# `status` holds the lock for an instant, and a killed sidecar takes a moment to let go.
_LOCK_WAIT_S = 0.5


class AlreadyRunning(Exception):
    @property
    def fact(self) -> str:
        """Without the advice that ends the message."""
        return str(self).rpartition("; ")[0]


class FileLock:
    """flock, and a heartbeat for shared filesystems whose locks do not reach other hosts."""

    def __init__(self, path: Path, refusal: str, *, trusts_names: bool = True) -> None:
        """Unless it `trusts_names`, an owner with this host's name may be another host too."""
        self._path = path
        self._owner = f"pid {os.getpid()} on {socket.gethostname()}"
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        may_be_elsewhere = _of_another_host if trusts_names else _owner
        if not _lock(self.fd) or (may_be_elsewhere(path) and _beats(path)):
            os.close(self.fd)
            raise AlreadyRunning(f"another logsidecar ({_owner(path) or 'starting'}) {refusal}")
        try:
            os.ftruncate(self.fd, os.pwrite(self.fd, self._owner.encode(), 0))
        except OSError as error:
            if not files.is_disk_full(error):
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


def lock_state(state_dir: Path) -> FileLock:
    fix = "stop it, or give each host its own directory and its own LOGSIDECAR_STATE_DIR"
    return FileLock(state_dir / LOCK, f"is using {state_dir}; {fix}")


def lock_directory(directory: Path, held: contextlib.ExitStack) -> FileLock | None:
    """Two sidecars that cut the same files would lose lines, whatever state they keep.

    A directory's flock reaches no other host, so a shared one gets a lock that must beat.
    """
    fd = held.enter_context(files.closing(os.open(directory, os.O_RDONLY)))
    if not _lock(fd):
        fix = "stop it, or add a sink to it"
        raise AlreadyRunning(f"another logsidecar is rotating {directory}; {fix}")
    if not mounts.is_shared(fd):
        return None
    path = directory / STATE_DIR_NAME / ROTATION_LOCK
    refusal = f"is rotating {directory}; stop it, or give each host a directory of its own"
    try:
        path.parent.mkdir(exist_ok=True)
        shared = FileLock(path, refusal, trusts_names=False)
    except OSError as error:
        if _owner(path) and _beats(path):  # it is another user's
            raise AlreadyRunning(f"another logsidecar ({_owner(path)}) {refusal}") from error
        message = "cannot write %s (%s), so a sidecar on another host would not be refused"
        log.warning(message, path, error.strerror)
        return None
    held.callback(shared.release)
    return shared


def is_taken(settings: Settings) -> bool:
    """Whether a sidecar with these settings would be refused. Unlike trying, it does not wait."""
    is_cut = settings.rotate_bytes and is_being_rotated(settings.dir)
    return bool(is_cut or running_owner(settings.state_dir))


def is_being_rotated(directory: Path) -> bool:
    """By a sidecar on this host."""
    try:
        with files.closing(os.open(directory, os.O_RDONLY)) as fd:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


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


def _beats(path: Path) -> bool:
    """Watches for change, as the hosts' clocks may differ."""

    def last_beat() -> int:
        with path.open("rb") as file:  # opening makes NFS ask the server
            return os.fstat(file.fileno()).st_mtime_ns

    first, deadline = last_beat(), time.monotonic() + 3 * HEARTBEAT_S
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if last_beat() != first:
            return True
    return False
