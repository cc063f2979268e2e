"""What the shell offers for a PATTERN."""

import contextlib
import logging
import os
from collections.abc import Mapping

from logsidecar.inspection import CannotInspect
from logsidecar.inspection.places.opening import open_volume
from logsidecar.settings import SettingsError, load_settings
from logsidecar.streams.format import NewerFormat


def file_names(flags: Mapping[str, str], origin: str | None, start: str) -> list[str]:
    """Says nothing of trouble, which would garble the command line."""
    logging.disable()
    with (
        contextlib.suppress(CannotInspect, NewerFormat, OSError, SettingsError),
        contextlib.closing(open_volume(load_settings(os.environ, flags), origin)) as volume,
    ):
        readers = volume.readers(lambda reader: os.path.basename(reader.name).startswith(start))
        return sorted(
            filter(str.isprintable, {os.path.basename(reader.name) for reader in readers})
        )
    return []
