"""The pods that KubeRay would make of a manifest, and what must hold for each."""

from copy import deepcopy
from functools import reduce

from tests.kubernetes.tools import named

CLUSTER_PATH = {
    "RayCluster": ["spec"],
    "RayJob": ["spec", "rayClusterSpec"],
    "RayCronJob": ["spec", "jobTemplate", "rayClusterSpec"],
    "RayService": ["spec", "rayClusterConfig"],
}


def cluster_spec(manifest):
    return reduce(dict.get, CLUSTER_PATH[manifest["kind"]], manifest)


def pod(spec, labels=None):
    metadata = {"name": "pod", "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": deepcopy(spec)}


def ray_pods(manifest):
    """By the name of their group."""
    cluster = cluster_spec(manifest)
    pods = {}
    for group in [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])]:
        name = group.get("groupName", "headgroup")
        labels = {
            "ray.io/cluster": manifest["metadata"]["name"],
            "ray.io/group": name,
            "ray.io/node-type": "worker" if "groupName" in group else "head",
        }
        pods[name] = pod(group["template"]["spec"], labels)
    return pods


def sidecar_of(pod):
    return named(pod["spec"]["initContainers"], "logsidecar")


def ray_mount(container):
    [mount] = [m for m in container["volumeMounts"] if m["mountPath"].rstrip("/") == "/tmp/ray"]
    return mount


def assert_fixed(pod):
    ray, sidecar = pod["spec"]["containers"][0], sidecar_of(pod)
    assert sidecar["restartPolicy"] == "Always"
    assert named(ray["env"], "RAY_ROTATION_MAX_BYTES") == {
        "name": "RAY_ROTATION_MAX_BYTES",
        "value": "0",
    }
    assert named(ray["env"], "TZ") == named(sidecar["env"], "TZ")
    for field in ("name", "subPath"):
        assert ray_mount(ray).get(field) == ray_mount(sidecar).get(field)
    assert len(named(pod["spec"]["volumes"], ray_mount(ray)["name"])) == 2, "a name and a source"
