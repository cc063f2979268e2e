"""A state directory that is open in the test's own process."""

import contextlib

from logsidecar.settings import load_settings
from logsidecar.streams import Store
from logsidecar.streams.tailing.selection import OwnOutput


def settings_for(logs, **settings):
    variables = {f"LOGSIDECAR_{name.upper()}": str(value) for name, value in settings.items()}
    return load_settings({"LOGSIDECAR_DIR": str(logs), **variables})


def open_store(logs, **settings):
    """Every file counts as written since the first run, and so may be cut."""
    return contextlib.closing(Store(settings_for(logs, **settings), OwnOutput(), 1))


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now
