"""Which host wrote a stream. A volume can outlive its pod, or be copied to another machine."""

import os
import time
from typing import Any

Hosts = list[list[Any]]  # [since when, in nanoseconds; its name], oldest first
_MAX_HOSTS = 16


def with_this_host(hosts: Hosts) -> Hosts:
    name = os.uname().nodename
    if hosts and hosts[-1][1] == name:
        return hosts
    return [*hosts, [time.time_ns(), name]][-_MAX_HOSTS:]


def host_at(hosts: Hosts, written_ns: int) -> str:
    """The one that had the volume then. Empty if no sidecar has noted any."""
    for since_ns, name in reversed(hosts):
        if since_ns <= written_ns:
            return str(name)
    return hosts[0][1] if hosts else ""
