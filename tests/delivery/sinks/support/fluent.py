"""A Forward server: the Fluent Bit that TEST_FLUENT_BIT names, or else Fluent's own for Node."""

import contextlib
import json
import os
import socket
from pathlib import Path

from tests.delivery.sinks.support.servers import named_by, running
from tests.support.ports import free_ports
from tests.support.sidecar import read_ndjson, wait_for

FLUENT_BIT = os.getenv("TEST_FLUENT_BIT")


@contextlib.contextmanager
def forward_server(directory, key=None, users=None, certificate=None):
    """Yields its address, and a way to list the records, each with its time as `date`."""
    if FLUENT_BIT:
        options = {"shared_key": key, "self_hostname": key and "server"}
        options["security.users"] = users and " ".join(*users.items())
        if certificate:
            options |= {"tls": "on", "tls.crt_file": certificate[0], "tls.key_file": certificate[1]}
        with fluent_bit(directory, "forward", options) as started:
            yield started
        return
    node = named_by("TEST_FORWARD_NODE", "Node, with @fluent-org/logger in its lib/node_modules")
    (port,), output = free_ports(1), directory / "forwarded.ndjson"
    options = {"port": port, "output": str(output), "key": key, "users": users}
    options |= dict(zip(("certificate", "privateKey"), map(str, certificate or ()), strict=False))
    script, modules = (
        Path(__file__).with_name("forward_server.js"),
        Path(node).parents[1] / "lib/node_modules",
    )
    with running(node, script, json.dumps(options), env={"NODE_PATH": str(modules)}):
        wait_for(lambda: _listens(port), "the Forward server")
        yield f"127.0.0.1:{port}", lambda: read_ndjson(output)


@contextlib.contextmanager
def fluent_bit(directory, plugin, options):
    (port,), output = free_ports(1), directory / "forwarded.ndjson"
    options = {"listen": "127.0.0.1", "port": port, **options}
    given = [f"-p{name}={value}" for name, value in options.items() if value]
    command = (
        FLUENT_BIT,
        "-qq",
        "-f0.1",
        "-i",
        plugin,
        *given,
        "-ostdout",
        "-m*",
        "-pformat=json_lines",
    )
    with output.open("wb") as stdout, running(*command, stdout=stdout):
        wait_for(lambda: _listens(port), "Fluent Bit")
        yield f"127.0.0.1:{port}", lambda: read_ndjson(output)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
