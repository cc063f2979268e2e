"""File events, as a hint that it is worth looking. A timed stat remains the truth."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from logsidecar.messages import Warnings

_RETRY_S = 60
_READY_MS = 500  # without events, a timeout is the only sign that the watch has begun
_STEP_MS = 30  # events arrive after one or two steps
# Gathering events spares waking the loop for each. Time marks are further apart than this.
_LONGEST_REST_S = 0.18


class Watcher:
    def __init__(
        self, root: Path, on_events: Callable[[list[str]], None], spare_s: Callable[[], float]
    ) -> None:
        """`spare_s` says for how long nobody needs the next events. Its own thread calls that."""
        self._spare_s = spare_s
        self._root = root
        self._on_events = on_events
        self._warnings = Warnings(__name__)
        self._directories: frozenset[str] = frozenset()
        self._stop = threading.Event()
        self._not_before = 0.0
        self.active_since: float | None = None

    def watch(self, directories: frozenset[str]) -> None:
        if directories == self._directories or time.monotonic() < self._not_before:
            return
        self.stop()
        self._directories, self._stop = directories, threading.Event()
        arguments = asyncio.get_running_loop(), directories, self._stop
        threading.Thread(target=self._run, args=arguments, name="watch", daemon=True).start()

    def stop(self, for_s: float = 0) -> None:
        self._stop.set()
        self._directories, self.active_since = frozenset(), None
        self._not_before = max(self._not_before, time.monotonic() + for_s)

    def distrust(self, why: str) -> None:
        self._warnings.warn("events", f"file events are not to be had ({why}); polling instead")
        self.stop(_RETRY_S)

    def _run(
        self, loop: asyncio.AbstractEventLoop, directories: frozenset[str], stop: threading.Event
    ) -> None:
        def tell(callback: Callable[..., None], argument: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(lambda: None if stop.is_set() else callback(argument))

        try:
            import watchfiles

            skip = len(os.path.join(self._root, ""))
            for events in watchfiles.watch(
                *(self._root / directory for directory in directories),
                watch_filter=None,
                debounce=_STEP_MS,
                step=_STEP_MS,
                stop_event=stop,
                rust_timeout=_READY_MS,
                yield_on_timeout=True,
                force_polling=False,
                recursive=False,
            ):
                if events or not self.active_since:
                    tell(self._heard, [path[skip:] for _, path in events])
                    stop.wait(min(self._spare_s() - 2 * _STEP_MS / 1000, _LONGEST_REST_S))
        except FileNotFoundError:
            tell(self.stop, 0)
        except Exception as error:  # limits, names that are not UTF-8, a platform without them
            tell(self.distrust, str(error))

    def _heard(self, paths: list[str]) -> None:
        self.active_since = self.active_since or time.monotonic()
        self._on_events(paths)
