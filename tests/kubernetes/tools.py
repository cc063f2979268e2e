"""Finds and runs the outside programs, and reads the manifests."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.sidecar import REPOSITORY

K8S = REPOSITORY / "k8s"


def program(name):
    folders = [os.environ.get("TEST_KUBERNETES_BIN"), os.path.dirname(sys.executable)]
    found = shutil.which(name, path=os.pathsep.join(filter(None, folders + os.get_exec_path())))
    return found or pytest.skip(f"{name} is not on PATH or in TEST_KUBERNETES_BIN")


def run(name, *args, check=True, **options):
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    command = [program(name), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def load(path):
    """The objects of a file, or those that a kustomization's folder builds."""
    text = run("kubectl", "kustomize", path).stdout if path.is_dir() else path.read_text()
    return list(yaml.safe_load_all(text))


def component_sidecar():
    return load(K8S / "component/sidecar.yaml")[0]["sidecar"]


def settings_volume():
    return load(K8S / "component/sidecar.yaml")[0]["settingsVolume"]


def with_log_mount(sidecar, mount):
    return sidecar | {"volumeMounts": [mount, *sidecar["volumeMounts"][1:]]}


def named(items, name):
    [item] = [item for item in items if item["name"] == name]
    return item


def sidecar_variables(container):
    """As the kubelet would set them, with each Downward API field's path for its value."""
    variables = {}
    for variable in container["env"]:
        value = variable.get("value") or variable["valueFrom"]["fieldRef"]["fieldPath"]
        variables[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda ref: variables[ref[1]], value)
    return variables
