"""The kustomize component, on clusters that it has not seen."""

from copy import deepcopy
from pathlib import Path

import pytest

from tests.kubernetes.pods import (
    AUTOSCALER_OPTIONS,
    CLUSTER_PATH,
    assert_fixed,
    autoscaled,
    cluster_spec,
    ray_mount,
    ray_pods,
    sidecar_of,
)
from tests.kubernetes.tools import K8S, component_sidecar, load, named

KINDS = list(CLUSTER_PATH)


def users(kind="RayCluster"):
    [cluster] = load(Path(__file__).with_name("users_cluster.yaml"))
    nested = cluster["spec"]
    for field in reversed(CLUSTER_PATH[kind]):
        nested = {field: nested}
    if kind == "RayCronJob":
        nested["spec"]["schedule"] = "0 * * * *"
    return cluster | nested | {"kind": kind}


@pytest.mark.parametrize("kind", KINDS)
def test_the_head_and_every_group_are_fixed_and_accepted(patch, api, kind):
    [patched] = patch(users(kind))
    api.admit(patched)
    pods = ray_pods(patched)
    assert list(pods) == ["headgroup", "rotating", "other-volume", "own-disk"]
    for pod in pods.values():
        assert_fixed(pod)
        assert sidecar_of(pod) == component_sidecar()
        api.admit(pod)


def without_additions(manifest):
    manifest = deepcopy(manifest)
    cluster = cluster_spec(manifest)
    autoscaler = cluster.setdefault("autoscalerOptions", {})
    drop(autoscaler, "env", "name", "TZ")
    drop(autoscaler, "volumeMounts", "mountPath", "/tmp/ray", "/tmp/ray/")
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        spec = group["template"]["spec"]
        drop(spec, "initContainers", "name", "logsidecar")
        drop(spec, "volumes", "name", "ray-logs", "logsidecar-settings")
        drop(spec["containers"][0], "env", "name", "RAY_ROTATION_MAX_BYTES", "TZ")
        for container in spec["containers"] + spec["initContainers"]:
            drop(container, "volumeMounts", "mountPath", "/tmp/ray", "/tmp/ray/")
    return manifest


def drop(owner, field, key, *values):
    owner[field] = [item for item in owner.get(field, []) if item[key] not in values]


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_else_changes(patch, kind):
    [patched] = patch(users(kind))
    assert without_additions(patched) == without_additions(users(kind))


def test_all_who_shared_a_volume_of_another_name_still_share_one(patch):
    spec = ray_pods(patch(users())[0])["other-volume"]["spec"]
    reader = named(spec["containers"], "fluent-bit")
    assert ray_mount(reader) == {"name": "ray-logs", "mountPath": "/tmp/ray", "readOnly": True}
    assert ray_mount(named(spec["initContainers"], "prepare"))["name"] == "ray-logs"
    assert named(spec["volumes"], "ray-logs") == {"name": "ray-logs", "emptyDir": {}}


def test_a_volume_named_ray_logs_keeps_its_source(patch):
    volumes = ray_pods(patch(users())[0])["own-disk"]["spec"]["volumes"]
    assert volumes[:-1] == [{"name": "ray-logs", "persistentVolumeClaim": {"claimName": "scratch"}}]


@pytest.mark.parametrize("options", AUTOSCALER_OPTIONS.values(), ids=AUTOSCALER_OPTIONS)
def test_the_autoscaler_shares_the_zone_and_the_volume(patch, api, options):
    cluster = autoscaled(users(), options)
    [patched] = patch(cluster)
    api.admit(patched)
    head = api.admit(ray_pods(patched)["headgroup"])
    assert_fixed(head)
    assert without_additions(patched) == without_additions(cluster)


def test_a_cluster_without_workers(patch):
    cluster = users()
    del cluster["spec"]["workerGroupSpecs"]
    [head] = ray_pods(patch(cluster)[0]).values()
    assert_fixed(head)


def test_patching_twice_is_the_same_as_once(patch):
    once = patch(*map(users, KINDS))
    assert len(once) == len(KINDS)
    assert patch(*once) == once


def test_other_objects_and_those_that_opt_out_are_left_alone(patch):
    [deployment] = load(K8S / "examples/deployment.yaml")
    job_without_cluster = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"name": "guest", "labels": {"logsidecar/inject": "false"}},
        "spec": {"entrypoint": "true", "clusterSelector": {"ray.io/cluster": "mine"}},
    }
    built = patch(users(), deployment, job_without_cluster)
    assert deployment in built
    assert job_without_cluster in built
