"""A job that prints numbered lines itself, and a last one once its log has been cut."""

import os
import sys
import time

lines = int(sys.argv[1])
written = sum(
    os.write(1, f"line {number:07d} {'x' * 100}\n".encode()) for number in range(lines - 1)
)
deadline = time.monotonic() + 60
while os.fstat(1).st_size >= written:
    assert time.monotonic() < deadline, "the job's log was not cut"
    time.sleep(0.05)
print(f"line {lines - 1:07d} {'x' * 100}")
