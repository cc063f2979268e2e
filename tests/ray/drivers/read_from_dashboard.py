"""Prints the last lines of a log file, asked for as the dashboard's log page does."""

import json
import os
import sys
from urllib.request import Request, urlopen

dashboard, name, lines = sys.argv[1:]


def get(path):
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    return urlopen(Request(dashboard + path, headers=token), timeout=120).read()


(node,) = json.loads(get("/api/v0/nodes"))["data"]["result"]["result"]
query = f"node_id={node['node_id']}&filename={name}&lines={lines}"
sys.stdout.buffer.write(get(f"/api/v0/logs/file?{query}"))
