"""Beside healthy workers, four die in different ways, and the last takes the job with it."""

import contextlib
import ctypes
import logging
import os
import signal

import ray


@ray.remote(num_cpus=0)
class Healthy:
    def work(self):
        try:
            raise KeyError("outlived")
        except KeyError:
            logging.exception("going on")


@ray.remote(num_cpus=0)
class BadInit:
    def __init__(self):
        raise FileNotFoundError("config.json")

    def work(self): ...


@ray.remote(num_cpus=0)
class Aborts:
    def work(self):
        os.abort()


@ray.remote(max_retries=0)
def hog():
    print("allocating")
    os.kill(os.getpid(), signal.SIGKILL)


@ray.remote(num_cpus=0)
class Segfaults:
    def work(self):
        print("calling the kernel")
        ctypes.string_at(0)


ray.init()
healthy = [Healthy.remote() for _ in range(2)]
ray.get([each.work.remote() for each in healthy])
ray.kill(healthy[0])
for actor in (BadInit, Aborts):
    with contextlib.suppress(ray.exceptions.RayError):
        handle = actor.remote()
        ray.get(handle.work.remote())
with contextlib.suppress(ray.exceptions.RayError):
    ray.get(hog.remote())
handle = Segfaults.remote()
ray.get(handle.work.remote())
