"""Stands in for a Ray worker: appends numbered lines until told to stop, then prints how many."""

import os
import time

LOGS = "/tmp/ray/session_2026-01-02_03-04-05_000006_1/logs"
MAX_LINES = 1_000_000

os.makedirs(LOGS)
path = f"{LOGS}/worker-{'a' * 56}-01000000-7.out"
log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
count = 0
while count < MAX_LINES and not os.path.exists("/tmp/ray/stop"):
    for _ in range(100):
        os.write(log, f"line {count} {'.' * 200}\n".encode())
        count += 1
    time.sleep(0.01)
print(count)
