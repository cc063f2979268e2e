"""A program under measurement."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from logsidecar.units import KIB

REPOSITORY = Path(__file__).parents[1]
LOGSIDECAR = (sys.executable, "-m", "logsidecar")
_PATIENCE_S = 300
_OUTSIDE = re.compile(r"(LOGSIDECAR|OTEL|AWS|AZURE|GOOGLE|RAY)_.*|(?i:.*_proxy)")


class Failed(Exception):
    """A run that gives no figure, because the tool did not do the job."""


class Usage(NamedTuple):
    cpu_s: float
    peak_bytes: int


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Nothing inherited changes a setting or names a server."""
    inherited = {name: value for name, value in os.environ.items() if not _OUTSIDE.fullmatch(name)}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    return {**inherited, "PYTHONPATH": str(REPOSITORY), "TZ": "UTC", **(extra or {})}


class Process:
    def __init__(
        self, command: Sequence[object], directory: Path, env: Mapping[str, str] | None = None
    ) -> None:
        """`directory` is its own, and gets its output."""
        self.stdout, self._stderr = directory / "stdout", directory / "stderr"
        self.started_at = time.monotonic()
        with self.stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._popen = subprocess.Popen(
                list(map(str, command)),
                cwd=directory,
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.pid = self._popen.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()

    @property
    def said(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def running(self) -> bool:
        """Leaves it unreaped, so that its CPU time can still be had."""
        return not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def wait_until(self, condition: Callable[[], object], what: str, step_s: float = 0.02) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if not self.running or time.monotonic() > deadline:
                raise Failed(f"{self._popen.args!r} never {what}. It said: {self.said[-2000:]}")
            time.sleep(step_s)

    def cpu_s(self) -> float:
        """So far, of all its threads, by the clock that clock_getcpuclockid(3) would give."""
        return time.clock_gettime((~self.pid << 3) | 2)

    def peak_bytes(self) -> int:
        """`wait4`'s figure would include the memory of the process that forked it."""
        peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return int(peak[0]) * KIB

    def written_bytes(self) -> int:
        """So far, to files on a disk."""
        counters = Path(f"/proc/{self.pid}/io").read_text()
        return int(re.findall(r"^write_bytes: (\d+)", counters, re.MULTILINE)[0])

    def stop(self) -> Usage:
        """Its CPU time includes its start and its exit."""
        peak_bytes = self.peak_bytes()
        os.kill(self.pid, signal.SIGTERM)
        return Usage(self.wait(), peak_bytes)

    def wait(self) -> float:
        """Returns the CPU time of it and its children. It must succeed."""
        deadline = time.monotonic() + _PATIENCE_S
        while self.running:
            if time.monotonic() > deadline:
                raise Failed(f"{self._popen.args!r} did not exit")
            time.sleep(0.002)
        _, status, used = os.wait4(self.pid, 0)
        self._popen.returncode = code = os.waitstatus_to_exitcode(status)
        if code:
            raise Failed(f"{self._popen.args!r} exited with {code}. It said: {self.said[-2000:]}")
        return used.ru_utime + used.ru_stime


def logsidecar(
    logs: Path, directory: Path, env: Mapping[str, str] | None = None, **settings: object
) -> Process:
    """`rotate_bytes="1MiB"` becomes LOGSIDECAR_ROTATE_BYTES."""
    settings = {"state_dir": directory / "state", **settings}
    variables = {f"LOGSIDECAR_{name.upper()}": str(value) for name, value in settings.items()}
    return Process([*LOGSIDECAR, "run", logs], directory, {**variables, **(env or {})})


def wait_until_watching(sidecar: Process) -> None:
    sidecar.wait_until(lambda: "watching" in sidecar.said, "started")
