"""Serves /metrics and /healthz. No metric has a label per file: Ray makes thousands."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import asdict
from operator import attrgetter
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from logsidecar import __version__, certificates
from logsidecar.account import Report, SettingsReport

with certificates.not_loaded():
    from aiohttp import web
from logsidecar.records.formats.causes import Cause
from logsidecar.settings import PREFIX

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Rows are (name, attribute, help). A name that ends in _total is a counter, any other a gauge.
_OF_REPORT = (
    ("written_bytes_total", "totals.written_bytes", "Bytes found in log files."),
    ("archived_bytes_total", "totals.archived_bytes", "Bytes copied to the archive."),
    ("compressed_bytes_total", "totals.compressed_bytes", "What archived bytes compressed to."),
    ("expired_bytes_total", "totals.expired_bytes", "Bytes deleted after every sink had them."),
    ("dropped_bytes_total", "totals.dropped_bytes", "Undelivered bytes deleted to fit the budget."),
    ("lost_bytes_total", "totals.lost_bytes", "Undelivered bytes that something else destroyed."),
    ("racy_cuts_total", "totals.racy_cuts", "Cuts by truncation, which can lose lines."),
    ("removed_files_total", "totals.removed_files", "Finished files archived and removed."),
    ("damaged_segments_total", "totals.damaged_segments", "Archive segments found damaged."),
    ("rotation_errors_total", "totals.rotation_errors", "Failed attempts to archive or cut."),
    (
        "deleted_refused_files_total",
        "totals.deleted_refused_files",
        "Files of refused records deleted to make room.",
    ),
    ("disk_budget_bytes", "budget_bytes", "The budget in force; 0 is no limit."),
    ("live_files", "live_files", "Files being followed."),
    ("uncuttable_files", "uncuttable_files", "Files over their limit that are not being cut."),
    ("settings_changes_total", "settings.changes", "Changes of settings that were put in force."),
)
_OF_SINK = (
    ("sink_delivered_bytes_total", "totals.delivered_bytes", "Bytes that the sink accepted."),
    ("sink_delivered_records_total", "totals.delivered_records", "Records that the sink accepted."),
    ("sink_filtered_bytes_total", "totals.filtered_bytes", "Bytes left out by filters."),
    ("sink_filtered_records_total", "totals.filtered_records", "Records left out by filters."),
    ("sink_refused_bytes_total", "totals.refused_bytes", "Bytes refused and set aside."),
    ("sink_refused_records_total", "totals.refused_records", "Records refused and set aside."),
    ("sink_dropped_bytes_total", "totals.dropped_bytes", "Bytes gone before the sink had them."),
    ("sink_skipped_bytes_total", "totals.skipped_bytes", "Bytes from before the sink began."),
    ("sink_failures_total", "totals.failures", "Failed attempts to send."),
    ("sink_failing", "totals.failing", "1 while the sink is down or cannot be set up."),
    ("sink_lag_bytes", "lag_bytes", "Bytes that the sink still lacks."),
    ("sink_lag_seconds", "lag_s", "Age of the oldest byte that the sink lacks."),
)


def _family(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"logsidecar_{name}", help, labels=[label] if label else [])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family


def _of_settings(report: SettingsReport) -> Iterator[Metric]:
    """The reason itself may name a file, so the label has only the variable that it is about."""
    named = re.search(rf"{PREFIX}\w+", report.refused)
    variable = named[0] if named else report.refused and f"{PREFIX}SETTINGS_FROM"
    help = "1 while a change of settings is refused, and the old ones go on."
    yield _family("settings_refused", help, variable and "setting", {variable: bool(variable)})
    help = "Settings whose change takes effect only after a restart."
    yield _family("settings_needing_restart", help, "", {"": len(report.need_restart)})


class ReportCollector:
    """Takes one report a scrape, so that the figures of a scrape agree with each other."""

    def __init__(self, report: Callable[[], Report]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report = self._report()
        totals = report.totals
        yield _family("build_info", "The running version.", "version", {__version__: 1})
        for name, attribute, help in _OF_REPORT:
            yield _family(name, help, "", {"": attrgetter(attribute)(report)})
        cuts = {"collapse": totals.collapses, "punch": totals.punches, "truncate": totals.racy_cuts}
        yield _family("cuts_total", "Cuts of live files.", "method", cuts)
        # Each cause is there from the start, or `increase` would miss its first death.
        deaths = dict.fromkeys(get_args(Cause), 0) | report.deaths
        yield _family("deaths_total", "Processes that died.", "cause", deaths)
        help = "Allocated bytes that count towards the budget."
        yield _family("disk_used_bytes", help, "part", asdict(report.disk))
        yield from _of_settings(report.settings)
        for name, attribute, help in _OF_SINK:
            by_sink = {sink.name: attrgetter(attribute)(sink) for sink in report.sinks}
            yield _family(name, help, "sink", by_sink)


async def serve(
    address: tuple[str, int], report: Callable[[], Report], stuck_loops: Callable[[], list[str]]
) -> Callable[[], Awaitable[None]]:
    """Starts the server and returns the function that closes it.

    An empty host means every address. Raises OSError if it cannot bind. Both callbacks run on
    the event loop, so they must not block.
    """
    registry = CollectorRegistry()
    registry.register(ReportCollector(report))
    ProcessCollector(registry=registry)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": _CONTENT_TYPE})

    async def healthz(_: web.Request) -> web.Response:
        if stuck := stuck_loops():
            return web.Response(status=503, text=f"stuck: {', '.join(stuck)}\n")
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    host, port = address
    await web.TCPSite(runner, host or None, port).start()
    return runner.cleanup
