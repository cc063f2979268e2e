"""When the next batch is due, where BATCH_WAIT does not say.

Each batch costs a request and a sync, however small it is. So lines go at once after a silence,
and about once a second while they keep coming.
"""

import math
from collections.abc import Collection

from logsidecar.streams import Stream

_EVERY_S = 0.85
# Under a second, as the line before a silence may have been seen late.
_SILENCE_S = 0.7
# A command's output or a crash comes in several writes, and is over by then.
_BURST_S = 1


class Pace:
    def __init__(self) -> None:
        self._batch_at = self._grew_at = self._steady_at = -math.inf  # all monotonic

    def note(self, now: float, streams: Collection[Stream], *, is_full: bool) -> None:
        """Of each batch, with the streams that it has read."""
        if streams:
            self._batch_at = -math.inf if is_full else now
            self._grew_at = max(self._grew_at, *(each.grew_at for each in streams))

    def next_batch_at(self, ready: Collection[Stream]) -> float:
        """Work that is left over from earlier batches waits only along with new lines."""
        news = [each.grew_at for each in ready if each.grew_at > self._grew_at]
        if not news:
            return -math.inf
        if min(news) - self._grew_at > _SILENCE_S:
            self._steady_at = min(news) + _BURST_S
        return self._batch_at + _EVERY_S if min(news) > self._steady_at else -math.inf
