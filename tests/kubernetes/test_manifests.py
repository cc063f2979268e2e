"""The examples, the Helm values and the monitoring objects."""

import os
import re

import pytest
import yaml

from logsidecar import __version__
from logsidecar.settings import load_settings
from tests.kubernetes.pods import assert_fixed, assert_has_settings, pod, ray_pods, sidecar_of
from tests.kubernetes.tools import (
    K8S,
    component_sidecar,
    load,
    named,
    run,
    settings_volume,
    sidecar_variables,
    with_log_mount,
)
from tests.support.sidecar import REPOSITORY

EXAMPLES = K8S / "examples"
RAY_EXAMPLES = ["raycluster", "rayjob", "rayservice"]
PLAIN_EXAMPLES = ["job.yaml", "deployment.yaml"]
CHART_MOUNTS = [{"name": "log-volume", "mountPath": "/tmp/ray"}]


def example_pods(name):
    [manifest] = load(EXAMPLES / name)
    if name in RAY_EXAMPLES:
        return list(ray_pods(manifest).values())
    return [pod(manifest["spec"]["template"]["spec"])]


@pytest.mark.parametrize(
    "path", [*sorted(EXAMPLES.iterdir()), K8S / "monitoring"], ids=lambda path: path.name
)
def test_the_server_accepts_it_without_a_warning(api, path):
    api.create(*load(path), namespace="restricted", dry_run="server")


@pytest.mark.parametrize("name", RAY_EXAMPLES + PLAIN_EXAMPLES)
def test_each_pod_is_restricted_and_has_time_to_drain(api, name):
    for each in example_pods(name):
        admitted = api.admit(each, "restricted")
        settings = load_settings(sidecar_variables(sidecar_of(admitted)))
        assert settings.warnings == ()
        assert admitted["spec"]["terminationGracePeriodSeconds"] == 60
        assert settings.drain_until_killed
        uid = admitted["spec"]["securityContext"]["runAsUser"]
        assert sidecar_of(admitted)["securityContext"]["runAsUser"] == uid
        if name in RAY_EXAMPLES:
            assert_fixed(admitted)


def test_the_job_submitter_is_restricted(api):
    [job] = load(EXAMPLES / "rayjob")
    api.admit(pod(job["spec"]["submitterPodTemplate"]["spec"]), "restricted")


def test_serve_writes_each_line_once():
    for each in example_pods("rayservice"):
        variables = each["spec"]["containers"][0]["env"]
        assert named(variables, "RAY_SERVE_LOG_TO_STDERR")["value"] == "0"


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [({"securityContext": {}}, "PodSecurity"), ({"restartPolcy": "Always"}, "unknown field")],
)
def test_the_server_would_notice_a_mistake(api, mistake, complaint):
    [job] = load(EXAMPLES / "job.yaml")
    sidecar_of(job["spec"]["template"]).update(mistake)
    refused = api.create(job, namespace="restricted", dry_run="server", check=False)
    assert refused.returncode != 0
    assert complaint in refused.stderr


def test_nothing_about_the_sidecar_holds_up_the_pod():
    sidecar = component_sidecar()
    assert not sidecar.keys() & {"readinessProbe", "startupProbe", "lifecycle"}
    sources = settings_volume()["projected"]["sources"]
    assert {ref["optional"] for source in sources for ref in source.values()} == {True}
    assert sidecar["resources"]["limits"] == {"cpu": "100m", "memory": "128Mi"}
    settings = load_settings(sidecar_variables(sidecar))
    assert (settings.when_sink_invalid, settings.when_full) == ("outage", "drop-oldest")
    assert settings.listen[1] == sidecar["livenessProbe"]["httpGet"]["port"]
    [monitor] = load(K8S / "monitoring/podmonitor.yaml")
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert named(sidecar["ports"], endpoint["port"])["containerPort"] == settings.listen[1]


def test_no_drain_timeout_cuts_the_grace_period_short():
    assert "LOGSIDECAR_DRAIN_TIMEOUT" not in sidecar_variables(component_sidecar())


def test_the_example_sink_is_understood():
    config_map, secret = load(EXAMPLES / "sink.yaml")
    settings = load_settings(config_map["data"] | secret["stringData"])
    assert settings.warnings == ()
    assert settings.sinks[0].options.token == "change-me"


@pytest.mark.parametrize("name", PLAIN_EXAMPLES)
def test_the_plain_examples_have_the_components_sidecar(name):
    def without_place(sidecar):
        of_place = {"CLUSTER", "GROUP", "LOGSIDECAR_LABELS", "LOGSIDECAR_DIR"}
        env = [variable for variable in sidecar["env"] if variable["name"] not in of_place]
        return sidecar | {
            "env": env,
            "volumeMounts": None,
            "image": sidecar["image"].split("/")[-1],
        }

    [example] = example_pods(name)
    sidecar = sidecar_of(example)
    assert without_place(sidecar) == without_place(component_sidecar())
    assert_has_settings(example)
    mount, _ = sidecar["volumeMounts"]
    assert mount["mountPath"] == sidecar_variables(sidecar)["LOGSIDECAR_DIR"]
    assert mount in example["spec"]["containers"][0]["volumeMounts"]


def helm_pods():
    """From the chart in the folder that TEST_RAY_CHART names, and otherwise as it makes them."""
    path = K8S / "helm/values.yaml"
    if chart := os.environ.get("TEST_RAY_CHART"):
        third_group = "--set=additionalWorkerGroups.smallGroup.disabled=false"
        autoscaler = "--set=head.enableInTreeAutoscaling=true"
        rendered = run("helm", "template", chart, "--values", path, third_group, autoscaler).stdout
        return list(ray_pods(yaml.safe_load(rendered)).values())
    [values] = load(path)
    defaults = {"volumes": [{"name": "log-volume", "emptyDir": {}}], "volumeMounts": CHART_MOUNTS}
    groups = [defaults | values["head"], defaults | values["worker"]]
    specs = []
    for group in [*groups, *values["additionalWorkerGroups"].values()]:
        ray = {"name": "ray", "image": "rayproject/ray", "env": values["common"]["containerEnv"]}
        spec = {field: group[field] for field in ("initContainers", "volumes")}
        spec["containers"] = [ray | {"volumeMounts": group["volumeMounts"]}]
        specs.append({"template": {"spec": spec}})
    head, *workers = specs
    cluster = {
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": values["head"].get("autoscalerOptions", {}),
        "headGroupSpec": head,
        "workerGroupSpecs": [each | {"groupName": f"g{n}"} for n, each in enumerate(workers)],
    }
    manifest = {"kind": "RayCluster", "metadata": {"name": "mine"}, "spec": cluster}
    return list(ray_pods(manifest).values())


def test_the_helm_values_give_each_group_the_components_sidecar(api):
    pods = helm_pods()
    assert len(pods) == 3
    for each in pods:
        assert sidecar_of(each) == with_log_mount(component_sidecar(), *CHART_MOUNTS)
        assert_fixed(api.admit(each))


def test_every_image_tag_is_this_version():
    files = [*K8S.rglob("*.yaml"), REPOSITORY / "docker/Dockerfile"]
    files.append(REPOSITORY / "docs/kubernetes.md")
    text = "".join(path.read_text() for path in files)
    assert set(re.findall(r"logsidecar:(\d[\w.]*)", text)) == {__version__}
