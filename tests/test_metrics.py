"""/metrics and /healthz, over HTTP. test_pod_lifecycle.py reads them from a running sidecar."""

import asyncio
import dataclasses
import re
import socket

import aiohttp
import pytest

from logsidecar import __version__, metrics
from logsidecar.account import DiskUse, Report, SinkReport, SinkTotals, Totals
from tests.kubernetes.scraping import samples
from tests.kubernetes.tools import run
from tests.support.ports import free_ports
from tests.support.sidecar import REPOSITORY


def counted(kind, first):
    """With a different number in each count, so that a mix-up shows."""
    names = [field.name for field in dataclasses.fields(kind) if field.type is int]
    return kind(**{name: number for number, name in enumerate(names, first)})


REPORT = Report(
    budget_bytes=1,
    live_files=2,
    uncuttable_files=3,
    totals=counted(Totals, 100),
    disk=DiskUse(live=4, archive=5, state=6),
    sinks=[
        SinkReport("default", counted(SinkTotals, 200), lag_bytes=7, lag_s=8.5),
        SinkReport("audit", SinkTotals(failing=True), lag_bytes=9, lag_s=0),
    ],
)


def get(path, report=REPORT, stuck=()):
    async def ask():
        [port] = free_ports(1)
        close = await metrics.serve(("127.0.0.1", port), lambda: report, lambda: list(stuck))
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as answer:
                return answer.status, await answer.text()
        finally:
            await close()

    return asyncio.run(ask())


def test_each_metric_has_its_own_figure():
    totals, sink = REPORT.totals, REPORT.sinks[0].totals
    expected = {
        f"build_info{{{__version__}}}": 1,
        "disk_budget_bytes": 1,
        "live_files": 2,
        "uncuttable_files": 3,
        "disk_used_bytes{live}": 4,
        "disk_used_bytes{archive}": 5,
        "disk_used_bytes{state}": 6,
        "sink_lag_bytes{default}": 7,
        "sink_lag_seconds{default}": 8.5,
        "sink_lag_bytes{audit}": 9,
        "sink_failing{default}": 0,
        "sink_failing{audit}": 1,
        "cuts_total{collapse}": totals.collapses,
        "cuts_total{punch}": totals.punches,
        "cuts_total{truncate}": totals.racy_cuts,
    }
    for name, count in dataclasses.asdict(totals).items():
        if name not in ("collapses", "punches"):
            expected[f"{name}_total"] = count
    for name, count in dataclasses.asdict(sink).items():
        if name not in ("last_error", "last_error_ns", "failing"):
            expected[f"sink_{name}_total{{default}}"] = count
    served = samples(get("/metrics")[1])
    assert {name: served.get(name) for name in expected} == expected


def test_promtool_finds_no_fault():
    _, text = get("/metrics")
    assert "logsidecar_sink_lag_seconds" in text, "promtool accepts empty input"
    run("promtool", "check", "metrics", input=text)


def test_the_manual_lists_just_the_metrics_that_are_served():
    served = set(re.findall(r"^# TYPE logsidecar_(\w+)", get("/metrics")[1], re.MULTILINE))
    manual = (REPOSITORY / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| (`[a-z].*?) \|", manual, re.MULTILINE)
    assert set(re.findall(r"`(\w+)", " ".join(rows))) == served


def test_health_ignores_a_failing_sink_and_a_full_disk():
    assert REPORT.disk.total > REPORT.budget_bytes
    assert get("/healthz") == (200, "ok\n")


def test_health_names_the_loops_that_are_stuck():
    assert get("/healthz", stuck=["rotation", "scan"]) == (503, "stuck: rotation, scan\n")


def test_a_port_in_use_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        asyncio.run(metrics.serve(taken.getsockname(), lambda: REPORT, list))
