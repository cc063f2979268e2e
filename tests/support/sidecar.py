"""Runs logsidecar as users do: a process, configured by variables.

It is forked, unless a test gives an `env` or a `program`. These can matter to the interpreter's
start, so it then starts from nothing.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.forks import Forked

REPOSITORY = Path(__file__).parents[2]
LOGSIDECAR = (sys.executable, "-m", "logsidecar")
NOT_FORKED = {"PYTHONHASHSEED": "0"}  # as `env`, so that a sidecar's memory is its own


def wait_for(condition, what="a condition", timeout=60, pause=0.02):
    deadline = time.monotonic() + timeout
    while True:
        started = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        # A costly condition must leave the CPU to what it waits for.
        time.sleep(max(pause, 2 * (time.thread_time() - started)))


def environment(env=None, **settings):
    """`rotate_bytes="1MiB"` becomes LOGSIDECAR_ROTATE_BYTES. Nothing inherited names a server."""
    outside = ("LOGSIDECAR_", "OTEL_", "AWS_", "AZURE_", "GOOGLE_")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(outside) and not name.upper().endswith("_PROXY")
    }
    chosen = {f"LOGSIDECAR_{name.upper()}": str(value) for name, value in settings.items()}
    return inherited | {"PYTHONPATH": str(REPOSITORY)} | chosen | (env or {})


def cli(*args, env=None, cwd=None, text=True, **settings):
    args = list(map(str, args))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = _start(LOGSIDECAR, args, env, settings, output, cwd)
        try:
            status = process.wait(timeout=240)
        finally:
            process.kill()
        said = (path.read_text() if text else path.read_bytes() for path in output)
        return subprocess.CompletedProcess(args, status, *said)


def _start(program, args, env, settings, output, cwd=None):
    variables = environment(env, **settings)
    with output[0].open("wb") as stdout, output[1].open("wb") as stderr:
        if program == LOGSIDECAR and not env:
            return Forked(args, variables, *output, cwd)
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen([*program, *args], env=variables, cwd=cwd, **streams)


def read_ndjson(path):
    """The whole lines of a file that may be absent or still growing."""
    data = path.read_bytes() if path.exists() else b""
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


def messages(path):
    return [record["message"] for record in read_ndjson(path)]


class Sidecar:
    def __init__(self, program, args, env, settings, name):
        output = name.with_suffix(".stdout"), name.with_suffix(".stderr")
        self.stdout_path, self.stderr_path = output
        self.process = _start(program, args, env, settings, output)

    @property
    def stderr(self):
        return self.stderr_path.read_text(errors="replace")

    def wait_until_said(self, text, times=1):
        def has_said():
            return self.stderr.count(text) >= times

        wait_for(lambda: self.process.poll() is not None or has_said(), repr(text), 180)
        assert has_said(), self.stderr
        return self

    def ready(self):
        """Waits until it has found the files that are there."""
        return self.wait_until_said("watching")

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(timeout=120)

    def kill(self):
        return self.stop(signal.SIGKILL)


class Sidecars:
    def __init__(self, scratch):
        self._scratch = scratch
        self._started = []

    def start(self, *args, env=None, program=LOGSIDECAR, **settings):
        """Starts `logsidecar run ARGS`."""
        output = self._scratch / f"sidecar-{len(self._started)}"
        self._started.append(Sidecar(program, ["run", *map(str, args)], env, settings, output))
        return self._started[-1]

    def kill_all(self):
        for sidecar in self._started:
            sidecar.kill()
            print(sidecar.stderr)  # pytest shows it when the test fails
