"""Records that a back end refused for good, set aside on disk with its reason."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from logsidecar.messages import Warnings
from logsidecar.records.encoding import dumps
from logsidecar.settings import Settings
from logsidecar.streams import files
from logsidecar.streams.format import REFUSED
from logsidecar.units import format_size

_SHARE_OF_BUDGET = 32


class Refusals:
    def __init__(self, settings: Settings, sink: str) -> None:
        self.path = settings.state_dir / REFUSED / f"{sink}.ndjson"
        may_drop = settings.when_full == "drop-oldest"
        self._max_bytes = settings.disk_bytes // _SHARE_OF_BUDGET if may_drop else 0
        self._warnings = Warnings(__name__)

    def set_aside(self, rows: Sequence[dict[str, Any]]) -> None:
        """Durable when it returns. Runs off the event loop."""
        self.path.parent.mkdir(exist_ok=True)
        self._make_room()
        with self.path.open("ab", buffering=0) as file:
            length, data = file.tell(), b"".join(dumps(row) + b"\n" for row in rows)
            try:
                while data:
                    data = data[file.write(data) :]
                files.sync(file.fileno())
            except OSError:
                file.truncate(length)
                raise
        files.sync_directory(self.path.parent)

    def _make_room(self) -> None:
        older = self.path.with_suffix(".ndjson.1")
        with contextlib.suppress(FileNotFoundError):
            if 0 < self._max_bytes < self.path.stat().st_size:
                if older.exists():
                    size = format_size(older.stat().st_size)
                    message = f"dropped {size} of refused records, as WHEN_FULL is drop-oldest"
                    self._warnings.warn("dropped", message)
                os.replace(self.path, older)
