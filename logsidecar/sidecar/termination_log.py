"""The file that says why the sidecar ended, which the kubelet shows in the pod's status."""

import contextlib
import os
from concurrent.futures import Future, wait
from pathlib import Path

from logsidecar.concurrency import Threads
from logsidecar.messages import one_line

_MAX_BYTES = 4096  # the kubelet keeps no more


class TerminationLog:
    """Writes from a thread of its own, as the file is not on the log volume."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._text = b""
        self._thread = Threads(1, "termination-log")
        self._last_write: list[Future[None]] = []

    def replace(self, lines: list[str]) -> None:
        text = "".join(f"{one_line(line)}\n" for line in lines).encode(errors="replace")
        earlier, self._text = self._text, text[:_MAX_BYTES]
        if self._path and self._text != earlier:
            self._last_write = [self._thread.submit(_overwrite, self._path, self._text, earlier)]

    def wait_until_written(self, timeout_s: float) -> None:
        wait(self._last_write, timeout_s)


def _overwrite(path: Path, text: bytes, earlier: bytes) -> None:
    """A mounted file cannot be renamed over. A kill at any step leaves one whole message."""
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(fd, text.ljust(len(earlier)))
            os.ftruncate(fd, len(text))
        finally:
            os.close(fd)
