"""Closes the hole of a punched file, once Ray has moved the file to `logs/old/`.

The dashboard's Download and KubeRay's collector read a hole whole. It cannot go any sooner, even
if its worker is dead: the log monitor would send the rest again, and a task's log is found by
offsets.
"""

import os

from logsidecar import ray
from logsidecar.messages import Warnings
from logsidecar.rotation.attempts import Attempts
from logsidecar.rotation.cuts import Cutter
from logsidecar.rotation.finished import FinishedFiles
from logsidecar.rotation.policy import idle_s
from logsidecar.streams import Store, Stream, Unavailable, files


class Holes:
    def __init__(
        self, store: Store, cutter: Cutter, attempts: Attempts, finished: FinishedFiles
    ) -> None:
        self._settings, self._totals = store.settings, store.catalog.totals
        self._cutter, self._attempts, self._finished = cutter, attempts, finished
        self._waiting: set[Stream] = set()
        self._warnings = Warnings(__name__)

    def note(self, stream: Stream) -> None:
        """Is told of each stream that changes."""
        if self._settings.rotate_method != "auto":
            return
        has_hole = stream.freed > stream.layout.base and not stream.closed
        if has_hole and ray.is_retired(os.path.join(self._settings.dir, stream.path)):
            self._waiting.add(stream)
        else:
            self._waiting.discard(stream)

    async def close(self) -> None:
        """Tries each idle file once, and again only if it changes."""
        for stream in list(self._waiting):
            if idle_s(stream) < self._settings.finished_after or not self._attempts.may_try(stream):
                continue
            try:
                if self._finished.is_removable(stream):
                    await self._cutter.close_hole(stream)
            except (OSError, Unavailable) as error:
                if isinstance(error, OSError) and not files.is_absent(error):
                    self._totals.rotation_errors += 1
                    message = f"cannot close the hole in {stream.path}: {files.reason(error)}"
                    self._warnings.warn(error.errno, message)
            self._waiting.discard(stream)
