"""Waiting, and work that must stay off the event loop."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Threads(ThreadPoolExecutor):
    """Each sink has one of its own, so that a file that hangs holds up nothing else."""

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """If this is cancelled, work that has begun still runs to its end."""
        return await asyncio.wrap_future(self.submit(work, *arguments))


# For the log volume and the state. A stalled resolver can fill the event loop's default threads.
on_disk_thread = Threads(32, "disk").run


async def wait_until_set(event: asyncio.Event, at_most_s: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(at_most_s):
            await event.wait()
