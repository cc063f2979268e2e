"""Holds a process to a share of one core, as a Kubernetes CPU limit does."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator

from benchmarks.cgroups import is_version_1, own_cgroup
from benchmarks.process import Process

_PERIOD_US = 100_000  # kubelet's
_STEP_S = 0.002


@contextlib.contextmanager
def throttled(process: Process, cores: float) -> Iterator[str]:
    """Yields the name of the means, and ends the process. It changes no cgroup but its own."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_in_child_cgroup(process, cores))
            means = "cgroup"
        except OSError:
            stack.enter_context(duty_cycle(process, cores))
            means = "SIGSTOP"
        yield means


@contextlib.contextmanager
def _in_child_cgroup(process: Process, cores: float) -> Iterator[None]:
    parent, quota_us = own_cgroup("cpu"), round(cores * _PERIOD_US)
    if is_version_1(parent):
        limit = "cpu.cfs_quota_us", f"{quota_us}"
    else:
        limit = "cpu.max", f"{quota_us} {_PERIOD_US}"
    child = parent / f"logsidecar-benchmark-{process.pid}"
    child.mkdir()
    try:
        for name, value in (limit, ("cgroup.procs", str(process.pid))):
            with (child / name).open("r+") as control:
                control.write(value)
        yield
    finally:
        if (child / "cgroup.procs").exists() and (child / "cgroup.procs").read_text():
            process.kill()  # a cgroup must be empty to be removed
        child.rmdir()


@contextlib.contextmanager
def duty_cycle(process: Process, cores: float) -> Iterator[None]:
    """Stops the process whenever it has used more CPU time than is due to it."""
    ended = threading.Event()

    def control() -> None:
        credit_s, used_s, then = 0.0, process.cpu_s(), time.monotonic()
        while not ended.wait(_STEP_S):
            now, total_s = time.monotonic(), process.cpu_s()
            credit_s = min(credit_s + cores * (now - then), cores * _PERIOD_US / 1e6)
            credit_s, used_s, then = credit_s - (total_s - used_s), total_s, now
            os.kill(process.pid, signal.SIGCONT if credit_s > 0 else signal.SIGSTOP)

    controller = threading.Thread(target=control)
    controller.start()
    try:
        yield
    finally:
        ended.set()
        controller.join()
        process.kill()
