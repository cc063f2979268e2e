"""A head pod as KubeRay would make it, under a kubelet. Shells stand in for Ray."""

import json
from datetime import datetime

import pytest

from tests.kubernetes.api_server import RESTRICTED
from tests.kubernetes.pods import autoscaled, ray_pods
from tests.kubernetes.tools import K8S, load
from tests.support.sidecar import wait_for

pytestmark = pytest.mark.timeout(900)

INJECT = {"logsidecar/inject": "true"}
LOGS = "/tmp/ray/session_2026-01-02_03-04-05_000006_1/logs"
WORKER = f"worker-{'a' * 56}-01000000-7.out"
# Ray's stamps are in local time, with no zone. The line ends with the true time.
STAMPED = "date '+%Y-%m-%d %H:%M:%S,000 INFO monitor.py:1 -- %s'"


@pytest.fixture
def cluster():
    [example] = load(K8S / "examples/raycluster/raycluster.yaml")
    ray = example["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    del ray["resources"]
    ray["command"] = ["sh", "-c", "trap exit TERM; while :; do sleep 0.2; done"]
    return autoscaled(example, {field: ray[field] for field in ("command", "securityContext")})


@pytest.fixture(scope="module")
def policy(node):
    node.create(*load(K8S / "policy/inject.yaml"))
    node.kubectl("label", "namespace", "default", "logsidecar/inject=true")
    head = ray_pods(load(K8S / "examples/raycluster/raycluster.yaml")[0])["headgroup"]

    def is_in_force():
        return "initContainers" in json.loads(node.create(head, dry_run="server").stdout)["spec"]

    wait_for(is_in_force, "the policy", pause=0.5)


def assert_all_is_shipped(pod, receiver):
    pod.ready()
    assert pod.shell("echo $RAY_ROTATION_MAX_BYTES", "ray-head") == "0\n"
    pod.shell(f"mkdir -p {LOGS}; seq 10000 >>{LOGS}/{WORKER}", "ray-head")
    stamped = {
        name: pod.shell(f"mkdir -p {LOGS}; {STAMPED} | tee -a {LOGS}/{name}", container).strip()
        for container, name in [("ray-head", "dashboard.log"), ("autoscaler", "monitor.log")]
    }
    pod.delete()
    assert pod.end_of_sidecar() == (0, "")

    by_file = {}
    labels = {"pod": "pod", "node": "node", "cluster": "example", "group": "headgroup"}
    for record in receiver.records:
        assert record.items() >= labels.items()
        by_file.setdefault(record["file"].rpartition("/")[2], []).append(record)
    assert by_file.keys() == {WORKER, *stamped}
    assert [record["message"] for record in by_file[WORKER]] == list(map(str, range(1, 10_001)))
    for name, line in stamped.items():
        [record] = by_file[name]
        assert record["message"] == line
        assert datetime.fromisoformat(record["time"]).timestamp() == int(line.split()[-1])


def test_by_the_component(launch, receiver, patch, cluster):
    [patched] = patch(cluster)
    assert_all_is_shipped(launch(ray_pods(patched)["headgroup"]), receiver)


# KubeRay overlooks the second, and mounts another volume over it.
@pytest.mark.parametrize("path", ["/tmp/ray", "/tmp/ray/"])
def test_by_the_policy(launch, receiver, policy, cluster, path):
    ray = cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    ray["volumeMounts"][0]["mountPath"] = path
    head = ray_pods(cluster)["headgroup"]
    assert_all_is_shipped(launch(head, labels=RESTRICTED | INJECT), receiver)
