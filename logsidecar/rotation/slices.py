"""Shares the event loop during long work on many files."""

import asyncio
from collections.abc import Callable

# A busy sink's turn can take far longer, so to give way after each file would starve the work.
_SLICE_S = 0.1


class Slices:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._began_at = now, now()

    async def give_way(self) -> bool:
        """Only if this slice is used up. Returns whether it was."""
        if self._now() - self._began_at < _SLICE_S:
            return False
        await asyncio.sleep(0)
        self._began_at = self._now()
        return True
