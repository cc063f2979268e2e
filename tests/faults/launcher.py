"""Runs the real program, and can hold it after each system call that changes the disk."""

import contextlib
import ctypes
import errno
import os
import re
import signal
import sqlite3
import sys
import threading

from tests.support.forks import FORKS, take_over
from tests.support.sidecar import environment, wait_for

_CHANGING_CALLS = ("fsync", "fdatasync", "ftruncate", "link", "rename", "replace", "unlink")
_FALLOCATE_MODES = {0x03: "punch", 0x08: "collapse"}
_CAPABILITY_VERSION = 0x20080522
_PATIENCE_S = 60


class Run:
    """`logsidecar run ARGS`, without root's right to read and write everything.

    `failing` names a step that reports an I/O error the first time, though it has had its effect.
    """

    def __init__(self, said, *args, stepwise=False, failing=None, volume=None, **settings):
        self._said = said
        said.write_bytes(b"")
        self._steps, theirs = FORKS.Pipe()
        namespace = volume and volume.seen.parents[len(volume.path.parts) - 1] / "ns/mnt"
        arguments = [*map(str, args)], environment(**settings), said, namespace
        self._process = FORKS.Process(target=_run, args=(*arguments, stepwise and theirs, failing))
        self._process.start()
        theirs.close()

    @property
    def stderr(self):
        return self._said.read_text(errors="replace")

    @property
    def is_running(self):
        return self._process.is_alive()

    def steps(self):
        """Names each call as it returns. The thread that made it waits until the next is wanted."""
        while True:
            assert self._steps.poll(_PATIENCE_S), f"it hangs: {self.stderr}"
            try:
                yield self._steps.recv()
                self._steps.send(None)
            except (EOFError, ConnectionError):
                return

    def release(self):
        """Lets a held run go on, and holds it no more."""
        self._steps.close()

    def wait_until_said(self, text, times=1):
        wait_for(lambda: not self.is_running or self.stderr.count(text) >= times, repr(text))
        assert self.stderr.count(text) >= times, self.stderr
        return self

    def ready(self):
        return self.wait_until_said("watching")

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            if self.is_running:
                os.kill(self._process.pid, number)

    def wait(self):
        self._process.join(_PATIENCE_S)
        assert not self.is_running, f"it hangs: {self.stderr}"
        self._steps.close()
        return self._process.exitcode

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.send_signal(signal.SIGKILL)
        return self.wait()


def _run(args, env, said, namespace, steps, failing):
    libc = ctypes.CDLL(None, use_errno=True)
    take_over(env, said, said)
    if namespace:
        assert libc.setns(os.open(namespace, os.O_RDONLY), 0) == 0
    if sys.platform == "linux":
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION), (ctypes.c_uint32 * 6)()
        assert libc.capset(header, nothing) == 0
    if steps:
        _report_calls(steps, failing)
    from logsidecar.cli import main

    main(["run", *args])


def _report_calls(steps, failing):
    from logsidecar.streams.files import LIBC

    turn = threading.Lock()

    def report(step):
        nonlocal failing
        if step == failing:
            failing = None
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        with turn, contextlib.suppress(EOFError, ConnectionError):
            steps.send(step)
            steps.recv()

    def reporting(call, describe):
        def wrapper(*args, **options):
            result = call(*args, **options)
            if step := describe(*args):
                report(step)
            return result

        return wrapper

    class Connection(sqlite3.Connection):
        def __exit__(self, *error):
            changes = self.in_transaction
            result = super().__exit__(*error)
            if changes:
                report("commit")
            return result

    def write_in_halves(fd, data, write=os.write):
        """A signal or a power cut can end a write anywhere."""
        if not _name(fd).endswith(".ndjson"):
            return write(fd, data)
        written = write(fd, data[: len(data) // 2])
        report(f"half-write {_name(fd)}")
        written += write(fd, data[written:])
        report(f"write {_name(fd)}")
        return written

    for name in _CHANGING_CALLS:
        call = getattr(os, name)
        setattr(os, name, reporting(call, lambda first, *_, name=name: _step(name, first)))
    LIBC.fallocate64 = reporting(
        LIBC.fallocate, lambda fd, mode, *_: _step(_FALLOCATE_MODES[mode], fd)
    )
    os.write = write_in_halves
    connect = sqlite3.connect
    sqlite3.connect = lambda *args: connect(*args, factory=Connection)


def _step(call, file):
    name = re.sub(r"^site-\d+$|^\S+(?=\.zst$)", "*", _name(file))  # these differ by run
    is_scratch = name.startswith(("#", ".logsidecar-probe"))
    return None if is_scratch else f"{call} {name}"


def _name(file):
    path = os.readlink(f"/proc/self/fd/{file}") if isinstance(file, int) else os.fspath(file)
    return os.path.basename(path).removesuffix(" (deleted)")
