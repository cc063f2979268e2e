"""When reference cycles are collected, and when free memory goes back to the system.

An error forms a cycle with the frames that it passed, and these can hold a whole batch. Python
counts objects and not bytes, so in a steady state it would collect too late or never.
"""

import asyncio
import gc
import threading

from logsidecar.streams.files import LIBC
from logsidecar.units import MIB

_EVERY_S = 60
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 * MIB

# A collection stops every thread, for tens of milliseconds if there are many files.
put_off = threading.Lock()


def collect() -> bool:
    """False if another thread has put it off."""
    if is_free := put_off.acquire(blocking=False):
        try:
            gc.collect()
        finally:
            put_off.release()
    return is_free


def keep_collecting() -> None:
    later = asyncio.get_running_loop().call_later

    def again() -> None:
        later(_EVERY_S, again)
        collect()
        if trim := getattr(LIBC, "malloc_trim", None):
            trim(0)

    # glibc would give back each batch's buffers, and have every page faulted in for the next.
    if mallopt := getattr(LIBC, "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
    later(_EVERY_S, again)


def pass_over_what_exists() -> None:
    """Modules and the first files are most of the objects, and make each collection slow."""
    gc.freeze()


def collect_everything() -> None:
    gc.unfreeze()
    collect()
