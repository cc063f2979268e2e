"""Filesystems of a test's own, mounted in a private mount namespace."""

import contextlib
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.sidecar import LOGSIDECAR

_MIN_MIB = {"ext4": 8, "xfs": 300, "btrfs": 128, "tmpfs": 1, "ramfs": 1}
_IN_MEMORY = ("tmpfs", "ramfs")
_MKFS_OPTIONS = {"ext4": ("-b", "4096", "-m", "0")}


class Volume:
    """Processes started with `enter` find it at `path`; the test itself finds it at `seen`."""

    def __init__(self, kind, size_mib, scratch, holder):
        self.kind, self.path = kind, scratch / "mount"
        self.enter = ("nsenter", "--mount", "--target", str(holder.pid))
        self.program = (*self.enter, *LOGSIDECAR)
        self.seen = Path(f"/proc/{holder.pid}/root{self.path}")
        self._image, self._size_mib = scratch / "image", max(size_mib, _MIN_MIB[kind])
        self.path.mkdir(parents=True)
        if kind not in _IN_MEMORY:
            with self._image.open("wb") as image:
                image.truncate(self._size_mib << 20)
            self.run(f"mkfs.{kind}", "-q", *_MKFS_OPTIONS.get(kind, ()), self._image)

    def run(self, *command):
        return subprocess.run([*self.enter, *map(str, command)], check=True, capture_output=True)

    def mount(self):
        if self.kind in _IN_MEMORY:
            self.run("mount", "-t", self.kind, "-o", f"size={self._size_mib}m", "none", self.path)
        else:
            self.run("mount", "-o", "loop", self._image, self.path)

    def cut_power(self):
        """Whatever is not synced is gone. End all that use it, then `remount`."""
        self.run("mountpoint", "-q", self.path)  # or the filesystem beneath would be shut down
        self.run("xfs_io", "-x", "-c", "shutdown", self.path)

    def remount(self):
        self.run("umount", self.path)
        self.mount()


@contextlib.contextmanager
def mounted(kind, scratch, size_mib=512):
    """Skips the test, saying why, where it cannot be had."""
    tools = ["unshare", "nsenter", *([] if kind in _IN_MEMORY else [f"mkfs.{kind}"])]
    if os.geteuid() != 0:
        pytest.skip(f"mounting {kind} needs root")
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed")
    command = ["unshare", "-m", "sh", "-c", "echo ready; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("mount namespaces are not allowed here")
        volume = Volume(kind, size_mib, scratch / kind, holder)
        try:
            volume.mount()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot mount {kind}: {error.stderr.decode().strip()}")
        try:
            yield volume
        finally:
            (scratch / kind / "image").unlink(missing_ok=True)


def take_all_blocks(volume):
    with (volume.seen / "spilled").open("ab", buffering=0) as file:
        for size in (1 << 20, 4096):
            with contextlib.suppress(OSError):
                while True:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)


def take_all_inodes(volume):
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (volume.seen / f"spilled-{number}").touch()


def free_spilled(volume):
    for path in volume.seen.glob("spilled*"):
        path.unlink()
