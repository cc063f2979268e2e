"""Drivers may run on another Python, so they share this and nothing from the test suite."""

import re
import time
from pathlib import Path


def wait_for(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)


def rejoined(driver_output):
    """Ray's log monitor passes on half a write as a line of its own, cut or no cut."""
    return re.sub(r"\n|\x1b\[\d+m\(\w+ pid=\d+\)\x1b\[0m ", "", driver_output)


def own_output():
    print(end="", flush=True)
    return rejoined(Path("/proc/self/fd/1").read_text())
