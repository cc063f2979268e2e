"""A job with a long log of its own, an actor that crashes, and then one that floods the archive.

In the directory given it makes `crashed`, with the dead actor's id and file, and floods once
`flood` exists. It then makes `flooded`, with the noisy actor's file, and ends once `end` exists.
"""

import base64
import ctypes
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import ray
from waiting import wait_for

directory, sink = map(Path, sys.argv[1:3])
limit, lines, noise = map(int, sys.argv[3:])


@ray.remote(num_cpus=0)
class Worker:
    def say(self, text):
        print(text)

    def make_noise(self):
        """A MiB that hardly compresses."""
        for _ in range(256):
            print(base64.b64encode(os.urandom(3072)).decode())

    def crash(self):
        ctypes.string_at(0)

    def file_name(self):
        return os.path.basename(os.readlink("/proc/self/fd/1"))

    def uncut_bytes(self):
        with open("/proc/self/fd/1", "rb") as file:
            return os.fstat(1).st_size - os.lseek(file.fileno(), 0, os.SEEK_DATA)


def count(start, stop):
    print("\n".join(f"line {number:07d} {'x' * 100}" for number in range(start, stop)), flush=True)


def tell(name, *words):
    (directory / "partial").write_text(json.dumps(words))
    (directory / "partial").rename(directory / name)


def sent_since(start):
    with sink.open("rb") as file:
        file.seek(start)
        return file.read()


def settle(worker):
    """So that the sink counts as healthy and the cuts keep up, however loaded the machine is."""
    last, start = os.urandom(8).hex(), sink.stat().st_size
    ray.get(worker.say.remote(last))
    wait_for(lambda: last.encode() in sent_since(start), "the sink")
    wait_for(lambda: ray.get(worker.uncut_bytes.remote()) <= limit, "a cut")


def fill_with_short_lines(worker):
    worker.say.remote("\n".join(f"step {n:07d} {'y' * 35}" for n in range(limit // 40)))
    settle(worker)


ray.init(log_to_driver=False)
count(0, lines // 2)

crasher = Worker.remote()
crasher.say.remote("ERROR: an early warning sign")  # which a cut then moves to the archive
fill_with_short_lines(crasher)
name = ray.get(crasher.file_name.remote())
with suppress(ray.exceptions.RayActorError):
    ray.get(crasher.crash.remote())
tell("crashed", crasher._actor_id.hex(), name)

wait_for((directory / "flood").exists, "the word to flood")
noisy = Worker.remote()
for _ in range(noise >> 20):
    noisy.make_noise.remote()
    settle(noisy)
fill_with_short_lines(noisy)
tell("flooded", ray.get(noisy.file_name.remote()))

wait_for((directory / "end").exists, "the word to end")
count(lines // 2, lines)
