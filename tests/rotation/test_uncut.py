"""A file that is over its limit and not being cut is told of, whatever the reason."""

import json
import os

from tests.kubernetes.scraping import scrape
from tests.support.ports import free_ports
from tests.support.sidecar import cli, wait_for
from tests.support.writers import append, text


def test_each_reason_is_warned_of_once_and_counted_while_it_lasts(sidecars, logs, sink):
    [port] = free_ports(1)
    append(logs / "old.log", text("old", 0, 1000))
    os.utime(logs / "old.log", (1, 1))
    append(logs / "linked.log", b"")
    os.link(logs / "linked.log", logs / "backup")
    settings = {"rotate_bytes": "1KiB", "sink": sink.as_uri(), "listen": f"127.0.0.1:{port}"}
    sidecar = sidecars.start(logs, **settings).ready()
    append(logs / "binary.log", b"\x7fELF\0\1" * 1000)
    append(logs / "linked.log", text("linked", 0, 1000))
    append(logs / "one-block.log", text("small", 0, 50))
    append(logs / "within.log", b"\x7fELF\0\1")

    def reasons():
        files = json.loads(cli("status", logs, "--json").stdout)["files"]
        assert files["uncuttable"] == len(files["largest_uncuttable"])
        return {each["file"]: each["reason"] for each in files["largest_uncuttable"]}

    wait_for(lambda: scrape(port)["uncuttable_files"] == 4)
    expected = {
        "old.log": "not written to since logsidecar first ran here",
        "binary.log": "not text",
        "linked.log": "it has another name too, perhaps in a backup",
        "one-block.log": "cuts take nothing off it",
    }
    wait_for(lambda: reasons() == expected)
    shown = cli("status", logs).stdout
    for name, reason in expected.items():
        assert f"{name}: {reason}" in shown
        assert sidecar.stderr.count(reason) == 1
    for name in expected:
        (logs / name).write_bytes(b"")
    wait_for(lambda: scrape(port)["uncuttable_files"] == 0)
