"""Waiting, and work that must stay off the event loop."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# Libraries look host names up on the loop's default threads, which a stalled resolver can fill.
_DISK_THREADS = ThreadPoolExecutor(32, "disk")


async def on_disk_thread(work: Callable[..., T], *arguments: Any) -> T:
    """For the log volume and the state directory alone. Each sink has threads of its own."""
    return await asyncio.get_running_loop().run_in_executor(_DISK_THREADS, work, *arguments)


async def wait_until_set(event: asyncio.Event, at_most_s: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(at_most_s):
            await event.wait()
