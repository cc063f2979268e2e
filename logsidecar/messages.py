"""The sidecar's own messages. They go to stderr, which may be as stalled as any sink."""

import contextlib
import logging
import os
import queue
import re
import threading
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable
from typing import Self

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_MAX_QUEUED = 1000
_REPEAT_AFTER_S = 60
_MAX_KINDS = 1000
_OTHER_KINDS = object()


def one_line(text: str) -> str:
    """File names and back ends' answers must not forge a message or drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class StderrHandler(logging.Handler):
    def __init__(self, escape: Callable[[str], str] = one_line) -> None:
        super().__init__()
        self._escape = escape
        self.write: Callable[[str], object] = _write_to_stderr

    def install(self) -> Self:
        logging.basicConfig(handlers=[self], level=logging.WARNING)
        logging.getLogger("logsidecar").setLevel(logging.INFO)
        return self

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        trace = getattr(record, "trace", "")
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info) + "\n"
        return f"logsidecar: {level}{self._escape(record.getMessage())}\n{trace}"

    def emit(self, record: logging.LogRecord) -> None:
        self.write(self.format(record))


class QueuedHandler(StderrHandler):
    """Writes from a thread of its own, so that logging never blocks."""

    def __init__(self) -> None:
        super().__init__()
        self._queue: queue.SimpleQueue[str | threading.Event] = queue.SimpleQueue()
        self._left_out = 0
        threading.Thread(target=self._write_queued, name="stderr", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._queue.qsize() >= _MAX_QUEUED:
            self._left_out += 1
            return
        if self._left_out:
            self._queue.put(f"logsidecar: warning: {self._left_out} messages were left out\n")
            self._left_out = 0
        self._queue.put(self.format(record))

    def wait_until_written(self, timeout_s: float) -> None:
        written = threading.Event()
        self._queue.put(written)
        written.wait(timeout_s)

    def _write_queued(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                with contextlib.suppress(OSError):
                    self.write(item)


def _write_to_stderr(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


class Warnings:
    """Warns of each kind of trouble at once, and then once a minute while it lasts."""

    def __init__(self, name: str) -> None:
        self._log = logging.getLogger(name)
        # When each was last said, the oldest first, and how often it has come since.
        self._kinds: OrderedDict[object, tuple[float, int]] = OrderedDict()
        self._bugs: set[str] = set()
        self._unresolved: set[object] = set()

    def warn(self, kind: object, message: str) -> None:
        self._say(logging.WARNING, kind, message)

    def inform(self, kind: object, message: str) -> None:
        self._say(logging.INFO, kind, message)

    def _say(self, level: int, kind: object, message: str) -> None:
        now = time.monotonic()
        if kind not in self._kinds and not self._make_room(now):
            kind = _OTHER_KINDS
        said_at, since = self._kinds.get(kind, (-_REPEAT_AFTER_S, 0))
        if now - said_at < _REPEAT_AFTER_S:
            self._kinds[kind] = (said_at, since + 1)
            return
        self._kinds[kind] = (now, 0)
        self._kinds.move_to_end(kind)
        self._unresolved.add(kind)
        self._log.log(level, "%s%s", message, f" (and {since} more times)" if since else "")

    def _make_room(self, now: float) -> bool:
        """A kind may name a file, and there is no end to those."""
        while len(self._kinds) >= _MAX_KINDS:
            oldest, (said_at, _) = next(iter(self._kinds.items()))
            if now - said_at < _REPEAT_AFTER_S:
                return False
            del self._kinds[oldest]
            self._unresolved.discard(oldest)
        return True

    def bug(self, what: str, error: BaseException) -> None:
        """Once for each place that raises. The error's own text might hold a secret."""
        frames = "".join(traceback.format_tb(error.__traceback__))
        if frames not in self._bugs:
            self._bugs.add(frames)
            trace = f"Traceback (most recent call last):\n{frames}{type(error).__name__}\n"
            self._log.error("%s, which is a bug in logsidecar", what, extra={"trace": trace})

    def tell_of_recovery(self, kind: object, message: str) -> None:
        """Once for each warning, so that trouble that comes and goes stays as quiet."""
        if kind in self._unresolved:
            self._unresolved.discard(kind)
            self._log.info("%s", message)
