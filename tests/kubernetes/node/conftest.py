import itertools
import shutil

import pytest

from tests.kubernetes.api_server import RESTRICTED
from tests.kubernetes.node.images import save_images
from tests.kubernetes.node.node import ADDRESS, Node, skip_unless_a_node_can_run
from tests.kubernetes.node.pod import FINALIZER, Pod
from tests.support.receiver import Receiver

_NAMESPACES = (f"test-{number}" for number in itertools.count())


@pytest.fixture(scope="package")
def node(request, tmp_path_factory):
    skip_unless_a_node_can_run()
    home = tmp_path_factory.mktemp("node")
    started = Node(home, save_images(request.getfixturevalue("built"), home))
    try:
        started.wait_until_ready()
        yield started
    finally:
        started.stop()
        (home / "images.tar").unlink()
        shutil.rmtree(home / "containerd")


@pytest.fixture
def receiver(node):
    started = node.in_network(Receiver(host=ADDRESS).start)
    yield started
    node.in_network(started.__exit__)


@pytest.fixture
def launch(node, receiver):
    """Creates objects that make one pod, in a namespace whose ConfigMap names the receiver."""
    namespace, pods = next(_NAMESPACES), []

    def launch(*objects, labels=RESTRICTED, **settings):
        settings = {"sink": receiver.url} | settings
        data = {f"LOGSIDECAR_{name.upper()}": value for name, value in settings.items()}
        node.create(_object("Namespace", name=namespace, labels=labels))
        config_map = _object("ConfigMap", name="logsidecar") | {"data": data}
        workload = objects[-1]["spec"].get("template", objects[-1])
        workload.setdefault("metadata", {})["finalizers"] = [FINALIZER]
        node.create(config_map, *objects, namespace=namespace)
        pods.append(Pod(node, namespace))
        return pods[0]

    yield launch
    for pod in pods:
        print(pod.log, pod.kubectl("get", "events").stdout)  # pytest shows it when the test fails
        pod.kubectl("delete", "deployments,jobs,pods", "--all", "--grace-period=1", "--wait=false")


def _object(kind, **metadata):
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}
