"""Standard output, which may be a terminal, a file, or a pipe that closes."""

import contextlib
import logging
import os
import select
import shutil
import sys
from collections.abc import Iterator, Sequence

from logsidecar.exits import FAILURE, INTERRUPTED
from logsidecar.inspection import CannotInspect
from logsidecar.messages import StderrHandler, one_line
from logsidecar.names import readable_name
from logsidecar.output import wants_colour, write_all
from logsidecar.records.text import printable
from logsidecar.streams import NewerFormat

logger = logging.getLogger(__name__)

_STDOUT = 1
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "alarm": "1;31"}


class Terminal:
    def __init__(self) -> None:
        self.is_tty = os.isatty(_STDOUT)
        self.colour = wants_colour(_STDOUT)

    @property
    def columns(self) -> int | None:
        return shutil.get_terminal_size().columns if self.is_tty else None

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and style and text else text

    def print(self, lines: Sequence[str]) -> None:
        self.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))

    def write(self, data: bytes) -> None:
        try:
            write_all(_STDOUT, data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CannotInspect(f"cannot write the output: {error.strerror}") from None

    def stop_if_closed(self) -> None:
        """Without this, `logs -f | head` would end only at the next line."""
        poll = select.poll()
        poll.register(_STDOUT, select.POLLERR)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0)):
            raise BrokenPipeError


def plain(text: str) -> str:
    """Text from a log, a file's name or a server, made safe as part of one line."""
    return one_line(printable(readable_name(text)))


@contextlib.contextmanager
def terminal() -> Iterator[Terminal]:
    """Ends the process in the way that suits whatever cut the command short."""
    StderrHandler(plain).install()
    try:
        yield Terminal()
    except BrokenPipeError:
        sys.exit(0)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (CannotInspect, NewerFormat, OSError) as error:
        logger.error("%s", error)
        sys.exit(FAILURE)


def table(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """`align` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "  ".join(f"{{:{a}{w}}}" for a, w in zip(align, widths, strict=False))
    return [template.format(*row).rstrip() for row in rows]


def shortened(text: str, width: int | None) -> str:
    """In the middle, as a long message often ends in its point."""
    if width is None or len(text) <= width:
        return text
    tail = max(width, 3) // 3
    return f"{text[: max(width, 3) - tail - 1]}…{text[-tail:]}"


def clipped(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else f"{text[: max(width, 2) - 1]}…"
