"""The terminal and the stdin of `logsidecar run -- COMMAND`."""

import asyncio
import logging
import os
import sys
import termios
from contextlib import suppress

from logsidecar import direct

log = logging.getLogger(__name__)


class Terminal:
    """The controlling one, as it is set now. Raises OSError if there is none."""

    def __init__(self) -> None:
        self._fd = os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK)
        # In the background, the modes are those of the shell's line editor.
        self._modes = termios.tcgetattr(self._fd) if self._is_ours() else None

    def _is_ours(self) -> bool:
        return os.tcgetpgrp(self._fd) == os.getpgrp()

    def restore(self) -> None:
        """A shell does this after a job that is killed, but the job that it sees just exits."""
        with suppress(OSError, termios.error):
            if self._modes and self._is_ours():
                termios.tcsetattr(self._fd, termios.TCSANOW, self._modes)


def open_terminal() -> Terminal | None:
    with suppress(OSError, termios.error):
        return Terminal()
    return None


def warn_of_piped_input() -> None:
    """Only once there is some, as schedulers and ssh leave a pipe there that stays empty."""
    loop = asyncio.get_running_loop()

    def look() -> None:
        loop.remove_reader(0)
        if direct.has_piped_input():
            log.warning("%s", direct.IGNORED_INPUT)

    if direct.has_piped_input():
        look()
    elif sys.__stdin__ and not os.isatty(0):  # if it was closed, its number is another file's
        with suppress(OSError):  # a file cannot be waited for
            loop.add_reader(0, look)
