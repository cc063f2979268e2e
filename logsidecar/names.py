"""What a stream is called, wherever its bytes or its records go."""

import os
from typing import NamedTuple


class StreamName(NamedTuple):
    id: str
    file: str  # its first path, relative to `root`; may hold surrogate escapes
    root: str  # DIR
    host: str = ""  # on which it was written, if that is known

    @property
    def first_path(self) -> str:
        return f"{self.root}/{self.file}"


def readable_name(name: str) -> str:
    """Writes a byte that is not UTF-8 as `\\xe9`, so that different names stay different."""
    return os.fsencode(name).decode(errors="backslashreplace")
