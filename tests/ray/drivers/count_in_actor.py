"""A job whose actor prints numbered lines, in bursts that Ray's readers must see before the next.

Without that pacing, they could fall behind the cuts on a loaded machine.
"""

import os
import sys
import threading
from pathlib import Path

import ray
from ray.util.state import get_log
from waiting import own_output, wait_for

lines, limit, followed = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
BURST = 4000


@ray.remote
class Counter:
    def count(self, start):
        for number in range(start, start + BURST):
            print(f"line {number:07d} {'x' * 100}")

    def file_name(self):
        return os.path.basename(os.readlink("/proc/self/fd/1"))

    def first_uncut_offset(self):
        with open("/proc/self/fd/1", "rb") as file:
            return os.lseek(file.fileno(), 0, os.SEEK_DATA)

    def uncut_bytes(self):
        return os.fstat(1).st_size - self.first_uncut_offset()


def follow(name, copy):
    """What `ray logs --follow` does."""
    node = ray.get_runtime_context().get_node_id()
    for text in get_log(node_id=node, filename=name, follow=True, tail=-1, timeout=240):
        copy.write(text.encode())


def burst(start):
    ray.get(counter.count.remote(start))
    last = f"line {start + BURST - 1:07d} {'x' * 100}"
    wait_for(lambda: last in own_output(), "the driver's output")
    wait_for(lambda: last in followed.read_text(), "the follower")
    wait_for(lambda: ray.get(counter.uncut_bytes.remote()) <= limit, "a cut")
    return ray.get(counter.first_uncut_offset.remote())


ray.init()
counter = Counter.remote()
name = ray.get(counter.file_name.remote())
threading.Thread(target=follow, args=(name, followed.open("wb", 0)), daemon=True).start()
cut_at = {burst(start) for start in range(0, lines, BURST)}
print(f"{name} was seen cut at {len(cut_at - {0})} offsets")
