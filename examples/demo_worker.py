"""A worker of demo.py. It only prints; `logsidecar exec` has given it its files."""

import os
import socket
import sys
import time


def line(name: str, number: int) -> str:
    return f"{name} step {number:06d} loss={1 / (number + 1):.8f} shard={number % 64:02d} status=ok"


def work(name: str, demo: socket.socket) -> None:
    """Prints as many lines as each message asks for, until one asks for none or the demo ends."""
    written = 0
    while lines := int(demo.recv(32) or 0):
        for _ in range(lines):
            print(line(name, written))
            written += 1
            if written % 100 == 0:
                time.sleep(0.01)
        demo.send(b"%d" % written)


if __name__ == "__main__":
    name, fd, *options = sys.argv[1:]
    with socket.socket(fileno=int(fd)) as demo:
        work(name, demo)
        if "--leave-orphan" in options and os.fork() == 0:
            work("orphan", demo)
