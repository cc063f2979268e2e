"""Starts Ray, and prints how many lines a second a task can print. Needs a network of its own."""

import itertools
import sys
import time
from pathlib import Path

import ray


def print_for(pool: str, seconds: float) -> float:
    lines = Path(pool).read_text().splitlines()
    started = time.monotonic()
    for count, line in enumerate(itertools.cycle(lines)):
        if (elapsed_s := time.monotonic() - started) >= seconds:
            return count / elapsed_s
        print(line)
    raise ValueError(f"{pool} is empty")


if __name__ == "__main__":
    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False, object_store_memory=10**8)
    print(ray.get(ray.remote(print_for).remote(sys.argv[1], float(sys.argv[2]))))
