"""Forks the program from a process that has imported it, as imports are most of a short run."""

import contextlib
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "pytest",  # each fork imports the main module again
        "tests.faults.launcher",
        *(f"logsidecar.cli.{name}" for name in ("group", "run", "logs", "status")),
        "logsidecar.sidecar.process",
        "logsidecar.delivery.sinks.file",
        "logsidecar.delivery.sinks.http",
        "logsidecar.inspection.logs.answer",
        "logsidecar.inspection.places.opening",
        "logsidecar.inspection.status.view",
    ]
)


class Forked:
    """`logsidecar ARGS`, with its output in two files. It has the methods of a Popen."""

    def __init__(self, args, env, stdout, stderr, cwd=None):
        self.args = args
        self._process = FORKS.Process(target=_run, args=(args, env, stdout, stderr, cwd))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            if self.poll() is None:
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def take_over(env, stdout, stderr):
    """In a fork: gives it the surroundings that a new process would have got."""
    gc.freeze()  # a collection would copy every page that it has inherited
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    appending = os.O_WRONLY | os.O_APPEND
    for fd, opened in enumerate(
        [(os.devnull, os.O_RDONLY), (stdout, appending), (stderr, appending)]
    ):
        os.dup2(os.open(*opened), fd)


def _run(args, env, stdout, stderr, cwd):
    from logsidecar.cli import main

    take_over(env, stdout, stderr)
    os.chdir(cwd or ".")
    sys.argv[1:] = args
    main(prog_name="logsidecar")
