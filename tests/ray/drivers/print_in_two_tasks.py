"""One worker prints many lines in a task and 100 more in the next, and exits."""

import os
import sys

import ray

lines = int(sys.argv[1])


@ray.remote(max_calls=2)
def count(start, stop):
    print("\n".join(f"line {number:07d} {'x' * 100}" for number in range(start, stop)))
    return ray.get_runtime_context().get_task_id(), os.readlink("/proc/self/fd/1")


ray.init(address="auto", log_to_driver=False)
_, first_file = ray.get(count.remote(0, lines))
task, file = ray.get(count.remote(lines, lines + 100))
assert file == first_file
print(task, os.path.basename(file))
