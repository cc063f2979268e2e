"""The MutatingAdmissionPolicy, as the API server applies it."""

from pathlib import Path

import pytest

from tests.kubernetes.api_server import RESTRICTED
from tests.kubernetes.pods import (
    AUTOSCALER_OPTIONS,
    assert_fixed,
    autoscaled,
    ray_mount,
    ray_pods,
    sidecar_of,
)
from tests.kubernetes.tools import K8S, component_sidecar, load, named, with_log_mount
from tests.support.sidecar import wait_for

INJECT = {"logsidecar/inject": "true"}


def users_cluster():
    return load(Path(__file__).with_name("users_cluster.yaml"))[0]


def users_pods():
    return ray_pods(users_cluster())


@pytest.fixture(scope="module")
def inject(api):
    def admit(pod, namespace="fleet"):
        return api.admit(pod, namespace)

    def is_in_force():
        return "initContainers" in admit(users_pods()["headgroup"])["spec"]

    api.add_namespace("fleet", INJECT)
    api.add_namespace("restricted-fleet", INJECT | RESTRICTED)
    policy, binding = load(K8S / "policy/inject.yaml")
    assert policy["spec"]["failurePolicy"] == "Ignore"
    policy["spec"]["failurePolicy"] = "Fail"  # or an error would pass for a pod left alone
    api.create(policy, binding)
    wait_for(is_in_force, "the policy")
    return admit


@pytest.fixture
def head():
    return users_pods()["headgroup"]


def test_it_adds_what_the_component_does(inject, api, head):
    injected = inject(head)
    assert_fixed(injected)
    assert injected["spec"]["volumes"][1:] == [{"name": "logsidecar", "emptyDir": {}}]
    mount = {"name": "logsidecar", "mountPath": "/tmp/ray"}
    head["spec"]["initContainers"] = [with_log_mount(component_sidecar(), mount)]
    head["spec"]["volumes"] = injected["spec"]["volumes"]
    assert sidecar_of(injected) == sidecar_of(api.admit(head))


@pytest.mark.parametrize("group", ["rotating", "other-volume", "own-disk"])
def test_what_a_pod_had_stays(inject, api, group):
    pod = users_pods()[group]
    injected = inject(pod)
    assert_fixed(injected)
    before, after = api.admit(pod)["spec"], injected["spec"]
    assert after["initContainers"][1:] == before.get("initContainers", [])
    assert after["containers"][1:] == before["containers"][1:]
    assert after["volumes"][: len(before["volumes"])] == before["volumes"]
    for field in ("env", "volumeMounts"):
        for item in before["containers"][0].get(field, []):
            assert item in after["containers"][0][field] or item["name"] == "RAY_ROTATION_MAX_BYTES"


def test_it_shares_rays_own_volume_and_sub_path(inject):
    pod = users_pods()["own-disk"]
    ray_mount(pod["spec"]["containers"][0])["subPath"] = "ray"
    assert sidecar_of(inject(pod))["volumeMounts"][:1] == [
        {"name": "ray-logs", "mountPath": "/tmp/ray", "subPath": "ray"}
    ]


@pytest.mark.parametrize(
    ("of_pod", "of_ray", "uid"), [(2000, None, 2000), (2000, 3000, 3000), (None, 0, 0)]
)
def test_the_sidecar_takes_rays_uid(inject, head, of_pod, of_ray, uid):
    head["spec"]["securityContext"] = {"runAsUser": of_pod}
    head["spec"]["containers"][0]["securityContext"] = {"runAsUser": of_ray}
    context = sidecar_of(inject(head))["securityContext"]
    assert (context["runAsUser"], context["runAsNonRoot"]) == (uid, uid != 0)


def test_a_zone_from_a_config_map_is_shared(inject, head):
    zone = {"name": "TZ", "valueFrom": {"configMapKeyRef": {"name": "site", "key": "zone"}}}
    head["spec"]["containers"][0]["env"] = [zone]
    assert named(sidecar_of(inject(head))["env"], "TZ") == zone


@pytest.mark.parametrize(
    "zone", [[], [{"name": "TZ", "value": "Europe/Paris"}]], ids=["utc", "set"]
)
@pytest.mark.parametrize("options", AUTOSCALER_OPTIONS.values(), ids=AUTOSCALER_OPTIONS)
def test_the_autoscaler_shares_the_zone_and_the_volume(inject, options, zone):
    head = ray_pods(autoscaled(users_cluster(), options))["headgroup"]
    ray = head["spec"]["containers"][0]
    ray["env"] = zone
    ray_mount(ray)["subPath"] = "ray"
    injected = inject(head)
    assert_fixed(injected)
    assert ray_mount(sidecar_of(injected))["name"] == "log-volume"
    autoscaler = named(injected["spec"]["containers"], "autoscaler")
    for field, [_, kept] in options.items():
        assert kept in autoscaler[field]


def test_the_folder_builds_the_same_policy_in_the_stable_version():
    stable = {"apiVersion": "admissionregistration.k8s.io/v1"}
    assert load(K8S / "policy") == [each | stable for each in load(K8S / "policy/inject.yaml")]


def test_a_restricted_pod_stays_restricted(inject):
    [cluster] = load(K8S / "examples/raycluster/raycluster.yaml")
    for pod in ray_pods(cluster).values():
        assert_fixed(inject(pod, "restricted-fleet"))


def test_a_pod_that_has_the_sidecar_gets_no_second(inject, api):
    pod = ray_pods(load(K8S / "examples/raycluster")[0])["workers"]
    assert inject(pod)["spec"] == api.admit(pod)["spec"]


@pytest.mark.parametrize(
    ("namespace", "labels"),
    [
        ("default", {"ray.io/node-type": "head"}),
        ("fleet", {}),
        ("fleet", {"ray.io/node-type": "redis-cleanup"}),
        ("fleet", {"ray.io/node-type": "head", "logsidecar/inject": "false"}),
    ],
)
def test_other_pods_are_left_alone(inject, head, namespace, labels):
    head["metadata"]["labels"] = labels
    spec = inject(head, namespace)["spec"]
    assert "initContainers" not in spec
    assert "env" not in spec["containers"][0]


def test_a_mount_that_cannot_be_shared_leaves_rays_rotation_on(inject, api):
    pod = users_pods()["own-disk"]
    ray_mount(pod["spec"]["containers"][0])["subPathExpr"] = "$(MY_POD)"
    assert inject(pod)["spec"] == api.admit(pod)["spec"]
