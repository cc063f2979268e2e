"""For a node whose threshold of memory is passed from the start."""

import contextlib
import time

import ray


@ray.remote(max_retries=0)
def load():
    time.sleep(120)


ray.init()
with contextlib.suppress(ray.exceptions.OutOfMemoryError):
    ray.get(load.remote())
