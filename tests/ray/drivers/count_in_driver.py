"""A job that prints numbered lines itself, and a last one once its log has been cut."""

import os
import sys

from waiting import wait_for

lines = int(sys.argv[1])
written = sum(
    os.write(1, f"line {number:07d} {'x' * 100}\n".encode()) for number in range(lines - 1)
)
wait_for(lambda: os.fstat(1).st_size < written, "the job's log to be cut")
print(f"line {lines - 1:07d} {'x' * 100}")
