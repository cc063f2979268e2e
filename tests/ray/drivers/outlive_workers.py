"""Leaves an actor idle while other workers die and have their files removed."""

import os
import sys
import time

import ray

dying, lines = map(int, sys.argv[1:])


def say(words):
    print(words)
    return os.readlink("/proc/self/fd/1")


@ray.remote(max_calls=1)
def print_and_die(worker):
    return say("\n".join(f"line {worker * lines + n:07d} {'x' * 100}" for n in range(lines)))


@ray.remote(num_cpus=0)
class Idler:
    def say(self, words):
        return say(words)


ray.init(address="auto", log_to_driver=False)
idler = Idler.remote()
idle_file = ray.get(idler.say.remote("before"))
dead_files = [ray.get(print_and_die.remote(worker)) for worker in range(dying)]
deadline = time.monotonic() + 90
while any(map(os.path.exists, dead_files)):
    assert time.monotonic() < deadline, "the dead workers' files are still there"
    time.sleep(0.1)
assert ray.get(idler.say.remote("after")) == idle_file
print(idle_file)
