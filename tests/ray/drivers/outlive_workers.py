"""Leaves an actor idle while other workers die and have their files removed."""

import os
import sys

import ray
from waiting import own_output, wait_for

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


ray.init(address="auto")
idler = Idler.remote()
idle_file = ray.get(idler.say.remote("before"))
dead_files = [ray.get(print_and_die.remote(worker)) for worker in range(dying)]
wait_for(lambda: not any(map(os.path.exists, dead_files)), "the dead workers' files to go")
assert ray.get(idler.say.remote("afterwards")) == idle_file
wait_for(lambda: "afterwards" in own_output(), "Ray's log monitor to pass a line on")
print("the idle worker's file is", os.path.basename(idle_file))
