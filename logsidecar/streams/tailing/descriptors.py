"""Keeps as many live files open as the descriptor limit allows."""

import itertools
import os
import resource
from collections import OrderedDict

from logsidecar.streams.stream import Stream

_FOR_OTHER_USES = 128
_MAX_OPEN = 4096
_CANDIDATES = 16


class Descriptors:
    """A file that is held open survives being deleted, so those that a sink lacks stay longest."""

    def __init__(self) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = _MAX_OPEN if limit == resource.RLIM_INFINITY else limit
        self._max_open = min(_MAX_OPEN, max(limit - _FOR_OTHER_USES, limit // 4))
        self._open: OrderedDict[Stream, int] = OrderedDict()
        self.peek = self._open.get

    def use(self, stream: Stream) -> int | None:
        if stream in self._open:
            self._open.move_to_end(stream)
        return self._open.get(stream)

    def hold(self, stream: Stream, fd: int) -> None:
        self.release(stream)
        if len(self._open) >= self._max_open:
            oldest = list(itertools.islice(self._open, _CANDIDATES))
            self.release(min(oldest, key=lambda each: (each.detached, each.delivered < each.end)))
            for kept in filter(self._open.__contains__, oldest):
                if kept.detached:
                    self._open.move_to_end(kept)
        self._open[stream] = fd

    def release(self, stream: Stream) -> None:
        if stream in self._open:
            os.close(self._open.pop(stream))

    def release_all(self) -> None:
        for stream in list(self._open):
            self.release(stream)
