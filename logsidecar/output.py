"""Writing to a descriptor, which may be a terminal, a pipe or a file."""

import os
import select
import sys
from collections.abc import Callable


def wants_colour(fd: int) -> bool:
    return os.isatty(fd) and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


def write_all(
    fd: int, data: bytes, wrote: Callable[[int], object] = lambda _: None, step: int = sys.maxsize
) -> None:
    """Tells `wrote` the size of each write, which is at most `step`."""
    rest = memoryview(data)
    while rest:
        try:
            size = os.write(fd, rest[:step])
        except BlockingIOError:
            writable = select.poll()
            writable.register(fd, select.POLLOUT)
            writable.poll()
        else:
            wrote(size)
            rest = rest[size:]


def append_whole(fd: int, data: bytes) -> None:
    """A full disk must not leave half a line for readers, however long it stays full."""
    length, sizes = os.fstat(fd).st_size, list[int]()
    try:
        write_all(fd, data, sizes.append)
    except OSError:
        if sizes and os.fstat(fd).st_size == length + sum(sizes):  # nobody else has appended
            os.ftruncate(fd, length)
        raise
