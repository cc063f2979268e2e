"""One directory as several hosts see it: each mount of it has its own caches and its own locks."""

import contextlib
import os
import shutil
import subprocess

import pytest

from tests.support.sidecar import wait_for
from tests.support.volumes import mounted


class Shared:
    def __init__(self, volume, stack):
        self._volume, self._stack = volume, stack
        (volume.seen / "server").mkdir()

    def mount(self, host, cache_s=0):
        """Returns the directory for the host's sidecar, and the same for the test."""
        path, seen = self._volume.path / host, self._volume.seen / host
        seen.mkdir()
        command = ["bindfs", "-f", "-o", f"attr_timeout={cache_s}", self._volume.path / "server"]
        daemon = self._stack.enter_context(subprocess.Popen([*self._volume.enter, *command, path]))
        self._stack.callback(daemon.kill)
        beneath = self._volume.seen.stat().st_dev
        wait_for(lambda: daemon.poll() is not None or seen.stat().st_dev != beneath, "bindfs")
        if daemon.poll() is not None:
            pytest.skip("FUSE cannot be mounted here")
        return path, seen

    def program(self, host):
        name = f'hostname {host} && exec "$@"'
        return ("unshare", "--uts", "sh", "-c", name, "sh", *self._volume.program)


@contextlib.contextmanager
def shared(scratch):
    if not (shutil.which("bindfs") and os.path.exists("/dev/fuse")):
        pytest.skip("needs bindfs and /dev/fuse")
    with mounted("tmpfs", scratch) as volume, contextlib.ExitStack() as stack:
        yield Shared(volume, stack)
