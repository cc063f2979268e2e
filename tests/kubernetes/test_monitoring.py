"""The alerts and the dashboard, evaluated by promtool on what the real collector serves."""

import json
from pathlib import Path

import pytest
import yaml
from prometheus_client import ProcessCollector

from logsidecar.account import DiskUse, Report, SettingsReport, SinkReport, SinkTotals, Totals
from logsidecar.metrics import ReportCollector
from tests.kubernetes.tools import K8S, load, run

TARGET = {"namespace": "ray", "pod": "head", "container": "logsidecar"}
MINUTES = 30
MIB = 2**20
[RULES] = load(K8S / "monitoring/alerts.yaml")
ALERTS = {rule["alert"]: rule for group in RULES["spec"]["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((K8S / "monitoring/dashboard.json").read_text())


def report(live=100 * MIB, lag_bytes=MIB, lag_s=1, budget=1000 * MIB, uncuttable=0, **changes):
    """By default a healthy sidecar that compresses tenfold and has filled its budget."""
    sink = changes.pop("sink", SinkTotals())
    settings = SettingsReport(refused=changes.pop("refused", ""))
    return Report(
        settings=settings,
        deaths=changes.pop("deaths", {}),
        budget_bytes=budget,
        totals=Totals(archived_bytes=9000 * MIB, compressed_bytes=900 * MIB, **changes),
        disk=DiskUse(live=live, archive=890 * MIB, state=MIB),
        uncuttable_files=uncuttable,
        sinks=[
            SinkReport("loki", sink, lag_bytes, lag_s),
            SinkReport("s3", SinkTotals(), lag_bytes=0, lag_s=0),
        ],
    )


def series_name(name, labels):
    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return f"{name}{{{pairs}}}"


def scraped(report_at):
    """promtool's input: a scrape a minute. `report_at` gives None while the sidecar is down."""
    series = {}
    for minute in range(MINUTES + 1):
        now = report_at(minute)
        values = {series_name("up", TARGET): int(now is not None)}
        collectors = [ReportCollector(lambda now=now: now), ProcessCollector(registry=None)]
        for family in [f for each in collectors for f in each.collect()] if now else []:
            for sample in family.samples:
                values[series_name(sample.name, sample.labels | TARGET)] = sample.value
        for name, value in values.items():
            series.setdefault(name, ["_"] * (MINUTES + 1))[minute] = f"{value:f}"
    return [{"series": name, "values": " ".join(values)} for name, values in series.items()]


@pytest.fixture
def evaluate(tmp_path):
    def run_promtool(report_at, expected):
        """`expected` has, for each query, its samples at the last minute."""
        queries = [
            {"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": samples}
            for query, samples in expected.items()
        ]
        test = {"interval": "1m", "input_series": scraped(report_at), "promql_expr_test": queries}
        Path(tmp_path, "rules").write_text(yaml.safe_dump(RULES["spec"]))
        Path(tmp_path, "test").write_text(
            yaml.safe_dump({"rule_files": ["rules"], "tests": [test]})
        )
        run("promtool", "test", "rules", tmp_path / "test")

    return run_promtool


STORIES = {
    "healthy": (lambda m: report(collapses=m, punches=m, expired_bytes=m * MIB), None),
    "down": (lambda m: report() if m < 10 else None, "Down"),
    "restarted": (lambda m: report() if m < 28 else None, None),
    "outage": (lambda m: report(sink=SinkTotals(failing=m > 10)), "SinkFailing"),
    "short outage": (lambda m: report(sink=SinkTotals(failing=m > 25)), None),
    "bad change": (lambda m: report(refused="LOGSIDECAR_DIR" * (m > 10)), "SettingsRefused"),
    "bad change mended": (lambda m: report(refused="LOGSIDECAR_DIR" * (10 < m < 20)), None),
    "falling behind": (lambda m: report(lag_s=60 * m), "FallingBehind"),
    "briefly behind": (lambda m: report(lag_s=900 if m > 25 else 1), None),
    "backlog near the budget": (lambda m: report(lag_bytes=7500 * MIB), "NearBudget"),
    "backlog that compresses to fit": (lambda m: report(lag_bytes=5000 * MIB), None),
    "live files near the budget": (lambda m: report(live=850 * MIB), "NearBudget"),
    "no budget": (lambda m: report(live=850 * MIB, budget=0), None),
    "dropping": (lambda m: report(dropped_bytes=m > 25), "Dropping"),
    "dropped long ago": (lambda m: report(dropped_bytes=m > 5), None),
    "lost": (lambda m: report(lost_bytes=m > 25), "LogsLost"),
    "refused": (lambda m: report(sink=SinkTotals(refused_records=m)), "RecordsRefused"),
    "racy cuts": (lambda m: report(racy_cuts=m > 5), "RacyCuts"),
    "another uid": (lambda m: report(uncuttable=1), "CannotCut"),
    "out of memory": (lambda m: report(deaths={"gpu_out_of_memory": m > 25}), "OutOfMemory"),
    "segfault": (lambda m: report(deaths={"segfault": m > 25}), "NativeCrash"),
    "segfault long ago": (lambda m: report(deaths={"segfault": m > 5}), None),
    "one failure of 64 ranks": (lambda m: report(deaths={"exception": 64 * (m > 22)}), None),
    "crash loop": (lambda m: report(deaths={"exit": m // 5}), "CrashLoop"),
}


@pytest.mark.parametrize("story", STORIES)
def test_just_the_right_alert_fires(evaluate, story):
    report_at, alert = STORIES[story]
    firing = []
    if alert:
        name = f"Logsidecar{alert}"
        labels = {"alertname": name, "pod": "head"}
        if "$labels.sink" in ALERTS[name]["annotations"]["summary"]:
            labels["sink"] = "loki"
        firing = [{"labels": series_name("", labels), "value": 1}]
    evaluate(report_at, {'count by (alertname, pod, sink) (ALERTS{alertstate="firing"})': firing})


def test_every_alert_has_a_story():
    assert {f"Logsidecar{alert}" for _, alert in STORIES.values() if alert} == ALERTS.keys()


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="process metrics need /proc")
def test_every_query_of_the_dashboard_finds_data(evaluate):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = variable["query"].removeprefix("label_values(")[:-1].rsplit(", ", 1)
            queries.append(f"{selector} and on ({label}) up{{{label}!=''}}")
    expected = {}
    for query in queries:
        for name, value in {"namespace": "ray", "pod": "head", "__rate_interval": "5m"}.items():
            query = query.replace(f"${name}", value)
        expected[f"count({query}) > bool 0"] = [{"labels": "{}", "value": 1}]
    evaluate(lambda minute: report(), expected)
