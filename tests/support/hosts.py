"""Runs logsidecar as if on another machine."""

import subprocess
import sys

from tests.support.sidecar import environment

_AS_HOST = """
import os, runpy, sys
system, _, *others = os.uname()
named = os.uname_result((system, sys.argv.pop(1), *others))
os.uname = lambda: named
runpy.run_module("logsidecar", run_name="__main__")
"""


def run_as_host(host, *args, env=None, **settings):
    command = [sys.executable, "-c", _AS_HOST, host, *map(str, args)]
    subprocess.run(command, env=environment(env, **settings), check=True, timeout=240)
