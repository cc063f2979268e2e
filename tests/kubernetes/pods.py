"""The pods that KubeRay would make of a manifest, and what must hold for each."""

from copy import deepcopy
from functools import reduce

from tests.kubernetes.tools import named, settings_volume

CLUSTER_PATH = {
    "RayCluster": ["spec"],
    "RayJob": ["spec", "rayClusterSpec"],
    "RayCronJob": ["spec", "jobTemplate", "rayClusterSpec"],
    "RayService": ["spec", "rayClusterConfig"],
}
AUTOSCALER_OPTIONS = {
    "default": {},
    "its-own": {
        "env": [{"name": "TZ", "value": "Asia/Tokyo"}, {"name": "MY_TZ", "value": "kept"}],
        "volumeMounts": [
            {"name": "log-volume", "mountPath": "/tmp/ray/"},
            {"name": "log-volume", "mountPath": "/kept"},
        ],
    },
}


def cluster_spec(manifest):
    return reduce(dict.get, CLUSTER_PATH[manifest["kind"]], manifest)


def autoscaled(manifest, options):
    """With the autoscaler, and the head's logs on a volume that KubeRay would not give it."""
    cluster = cluster_spec(manifest)
    cluster["enableInTreeAutoscaling"] = True
    if options:
        cluster["autoscalerOptions"] = deepcopy(options)
    head = cluster["headGroupSpec"]["template"]["spec"]
    head["volumes"] = [{"name": "log-volume", "emptyDir": {}}]
    head["containers"][0]["volumeMounts"] = [{"name": "log-volume", "mountPath": "/tmp/ray"}]
    return manifest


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
    if cluster.get("enableInTreeAutoscaling"):
        _add_autoscaler(pods["headgroup"]["spec"], cluster.get("autoscalerOptions", {}))
    return pods


def _add_autoscaler(spec, options):
    """KubeRay gives `ray-logs` to each of the two that mounts nothing at exactly /tmp/ray."""
    ray = spec["containers"][0]
    autoscaler = {"name": "autoscaler", "image": ray["image"]} | deepcopy(options)
    spec["containers"].append(autoscaler)
    for container in (ray, autoscaler):
        mounts = container.setdefault("volumeMounts", [])
        if "/tmp/ray" not in (mount["mountPath"] for mount in mounts):
            mounts.append({"name": "ray-logs", "mountPath": "/tmp/ray"})
            if "ray-logs" not in (volume["name"] for volume in spec.setdefault("volumes", [])):
                spec["volumes"].append({"name": "ray-logs", "emptyDir": {}})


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
    for writer in [ray, *(c for c in pod["spec"]["containers"] if c["name"] == "autoscaler")]:
        assert named(writer.get("env", []), "TZ") == named(sidecar["env"], "TZ")
        for field in ("name", "subPath"):
            assert ray_mount(writer).get(field) == ray_mount(sidecar).get(field)
    assert len(named(pod["spec"]["volumes"], ray_mount(ray)["name"])) == 2, "a name and a source"
    assert_has_settings(pod)


def assert_has_settings(pod):
    """A variable would outlive its removal from the ConfigMap, and a subPath is never renewed."""
    sidecar, wanted = sidecar_of(pod), settings_volume()
    path = named(sidecar["env"], "LOGSIDECAR_SETTINGS_FROM")["value"]
    mount = {"name": wanted["name"], "mountPath": path, "readOnly": True}
    assert mount in sidecar["volumeMounts"] and "envFrom" not in sidecar
    volume = named(pod["spec"]["volumes"], wanted["name"])
    assert volume["projected"]["sources"] == wanted["projected"]["sources"]
