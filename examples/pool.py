"""A multiprocessing pool in which each worker has log files of its own.

python examples/pool.py logs
logsidecar run logs --once
"""

import multiprocessing
import subprocess
import sys

import logsidecar


def square(number: int) -> int:
    print(f"squaring {number}")
    subprocess.run(["echo", f"a child of task {number} writes to the same file"], check=True)
    return number * number


if __name__ == "__main__":
    directory = sys.argv[1] if len(sys.argv) > 1 else "logs"
    with multiprocessing.Pool(3, logsidecar.redirect, (directory, "pool")) as pool:
        print("sum of squares:", sum(pool.map(square, range(12))))
