"""Remembers what each filesystem under DIR can do."""

import contextlib
import logging
import os
import sys
from pathlib import Path

from logsidecar.rotation import policy, syscalls
from logsidecar.rotation.syscalls import Abilities
from logsidecar.settings import Settings
from logsidecar.streams import Stream, files, mounts

log = logging.getLogger(__name__)

# With no room or no right to make a scratch file, a punch is the one cut that is safe to try.
UNTRIED = Abilities(collapse=False, punch=True, lease=False)


def probe(directory: Path, state_dir: Path) -> Abilities:
    """Prefers the state directory, so as to leave no trace among the user's files."""
    with contextlib.suppress(OSError):
        if os.stat(state_dir).st_dev == os.stat(directory).st_dev:
            return syscalls.probe(state_dir)
    return syscalls.probe(directory)


class Filesystems:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_device: dict[int, Abilities] = {}
        self._warned = False

    def change_settings(self, settings: Settings) -> None:
        self._settings = settings

    def of(self, stream: Stream) -> Abilities:
        known, root = self._by_device.get(stream.device), self._settings.dir
        return known or self._find_out(stream.device, files.nearest((root / stream.path).parent))

    def cannot_punch(self, stream: Stream) -> None:
        """A real file has shown what the scratch file did not."""
        self._by_device[stream.device] = self.of(stream)._replace(collapse=False, punch=False)

    def cannot_collapse(self, stream: Stream) -> None:
        self._by_device[stream.device] = self.of(stream)._replace(collapse=False)

    def _find_out(self, device: int, directory: Path) -> Abilities:
        with contextlib.suppress(OSError):
            self._by_device[device] = probe(directory, self._settings.state_dir)
        return self._by_device.get(device, UNTRIED)

    def describe(self) -> str:
        """How files are cut in DIR itself."""
        root, wanted = self._settings.dir, self._settings.rotate_method
        abilities = self._find_out(os.stat(root).st_dev, root)
        if wanted == "truncate" or not abilities.punch:
            self.warn_of_racy_cuts()
            return "truncate"
        if wanted == "collapse" and not abilities.collapse:
            log.warning("this filesystem cannot collapse, so files are cut by punch instead")
        if wanted == "punch" or not abilities.collapse:
            return "punch (lossless)"
        return "collapse or punch (lossless)" if wanted == "auto" else "collapse (lossless)"

    def warn_of_racy_cuts(self, stream: Stream | None = None) -> None:
        if self._warned:
            return
        self._warned = True
        if self._settings.rotate_method == "truncate":
            why = "LOGSIDECAR_ROTATE_METHOD is truncate"
        elif stream and policy.role(self._settings, stream) and self.of(stream).punch:
            why = "Ray cannot read a job's log with a hole, and this filesystem cannot collapse"
        elif mounts.is_gvisor():
            why = "gVisor cannot punch holes in any volume"
        else:
            why = f"this filesystem cannot punch holes on {sys.platform}"
        racy = "so cuts are by truncate, which is racy: a line written in that instant is lost"
        log.warning("%s, %s. Each such cut is counted and shown in the stream", why, racy)
