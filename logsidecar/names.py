"""What a stream is called, wherever its bytes or its records go."""

import os
from typing import NamedTuple

from logsidecar.globs import without_backup_number

# The file that the sidecar's own records of deaths name, though it is only in the archive.
DEATHS_FILE = "logsidecar-deaths.log"


class StreamName(NamedTuple):
    id: str
    file: str  # its first path, relative to `root`; may hold surrogate escapes
    root: str  # DIR
    host: str = ""  # on which it was written, if that is known

    @property
    def first_path(self) -> str:
        return f"{self.root}/{self.file}"


def is_deaths_file(file: str) -> bool:
    """Also as `logs --export` restores it."""
    return DEATHS_FILE in file and without_backup_number(file).rpartition("/")[2] == DEATHS_FILE


def readable_name(name: str) -> str:
    """Writes a byte that is not UTF-8 as `\\xe9`, so that different names stay different."""
    return os.fsencode(name).decode(errors="backslashreplace")
