"""Warns of files that are over their limit and not being cut, whatever the reason."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from logsidecar.messages import Warnings
from logsidecar.rotation import policy
from logsidecar.rotation.attempts import Attempts
from logsidecar.streams import Store, Stream
from logsidecar.streams.format import Uncut
from logsidecar.units import format_size

_REVIEW_EVERY_S = 1
_PATIENCE_S = 5
_NAMED = 5


class _Progress(NamedTuple):
    freed: int
    since: float


class UncutFiles:
    def __init__(self, store: Store, attempts: Attempts, now: Callable[[], float]) -> None:
        self._settings, self._meta = store.settings, store.catalog.meta
        self._attempts, self._now = attempts, now
        self._watched: dict[Stream, _Progress | None] = {}
        self._reviewed_at = 0.0
        self._warnings = Warnings(__name__)
        self._save({})

    def watch(self, stream: Stream) -> None:
        self._watched.setdefault(stream)

    def review(self, *, now: bool = False) -> None:
        if not now and self._now() - self._reviewed_at < _REVIEW_EVERY_S:
            return
        self._reviewed_at = self._now()
        reasons = dict(self._attempts.failures)  # which have had their warning
        for stream in list(self._watched):
            limit = policy.limit(self._settings, stream)
            if stream.closed or stream.uncut_bytes <= limit:
                del self._watched[stream]
            elif stream not in reasons and (reason := self._why_not(stream)):
                reasons[stream] = reason
                size = f"{format_size(stream.uncut_bytes)}, over its limit of {format_size(limit)}"
                self._warnings.warn(reason, f"{stream.path} holds {size}, and is not cut: {reason}")
        self._save(reasons)

    def _why_not(self, stream: Stream) -> str | None:
        if reason := policy.why_not_cut(self._settings, stream):
            return reason
        progress = self._watched[stream]
        if progress is None or progress.freed != stream.freed:
            progress = self._watched[stream] = _Progress(stream.freed, self._now())
        is_stuck = self._now() - progress.since >= _PATIENCE_S
        return "cuts take nothing off it" if is_stuck else None

    def _save(self, reasons: dict[Stream, str]) -> None:
        largest = heapq.nlargest(_NAMED, reasons, key=lambda each: each.uncut_bytes)
        named = [[stream.path, reasons[stream]] for stream in largest]
        self._meta["uncut"] = Uncut(count=len(reasons), largest=named)
