"""Runs a task whose worker is to exit afterwards, and prints that worker's pid.

The task's orphan holds the worker's stdout. It prints once the file `speak` exists in the
directory given, and exits once `leave` does.
"""

import os
import subprocess
import sys

import ray

ORPHAN = """
    until [ -e speak ]; do sleep 0.1; done
    echo the orphan speaks
    until [ -e leave ]; do sleep 0.1; done
"""


@ray.remote(max_calls=1)
def leave_orphan(directory):
    # Ray kills a worker's own children, and newer releases its process group too.
    script = f"({ORPHAN}) &"
    subprocess.run(script, shell=True, cwd=directory, check=True, start_new_session=True)
    print("the worker is done")
    return os.getpid()


ray.init(address="auto", log_to_driver=False)
print(ray.get(leave_orphan.remote(sys.argv[1])))
