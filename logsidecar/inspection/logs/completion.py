"""What the shell offers for a PATTERN."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress

from logsidecar.inspection import CannotInspect
from logsidecar.inspection.places.opening import open_volume
from logsidecar.settings import SettingsError, load_settings
from logsidecar.streams import NewerFormat


def file_names(flags: Mapping[str, str], origin: str | None, start: str) -> list[str]:
    """Says nothing of trouble, which would garble the command line."""
    logging.disable()
    with suppress(CannotInspect, NewerFormat, OSError, SettingsError):
        volume = open_volume(load_settings(os.environ, flags), origin)
        readers = volume.readers(lambda reader: os.path.basename(reader.name).startswith(start))
        return sorted(filter(str.isprintable, {os.path.basename(each.name) for each in readers}))
    return []
