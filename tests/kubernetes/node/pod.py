"""A pod on the node, seen as kubectl shows it."""

import json
import time

from tests.kubernetes.tools import named
from tests.support.sidecar import wait_for

# Keeps a deleted pod's status readable.
FINALIZER = "example.com/keep"
# Starting takes the sidecar most of a second of CPU, and it gets a tenth of a core.
PATIENCE_S = 180


class Pod:
    """The only one of its namespace."""

    def __init__(self, node, namespace):
        self._node, self._namespace = node, namespace
        found = wait_for(lambda: self.kubectl("get", "pods", "--output=name").stdout, "a pod")
        self._name = found.strip()

    def kubectl(self, *args, **options):
        return self._node.kubectl(f"--namespace={self._namespace}", *args, **options)

    @property
    def status(self):
        return json.loads(self.kubectl("get", self._name, "--output=json").stdout)["status"]

    @property
    def sidecar(self):
        return named(self.status["initContainerStatuses"], "logsidecar")

    @property
    def log(self):
        return self.kubectl("logs", self._name, "--container=logsidecar", check=False).stdout

    def wait_for(self, condition, what):
        return wait_for(condition, what, PATIENCE_S, pause=0.5)

    def wait_until_said(self, text):
        self.wait_for(lambda: text in self.log, repr(text))

    def ready(self):
        self.wait_until_said("watching")
        self.wait_for(lambda: self.status["phase"] == "Running", "the other containers")
        return self

    def shell(self, script, container="worker"):
        inside = ("exec", self._name, f"--container={container}", "--")
        return self.kubectl(*inside, "sh", "-ec", script).stdout

    def sync_volumes(self):
        """The kubelet otherwise gets round to it in a minute or so."""
        self.kubectl("annotate", self._name, "--overwrite", f"synced={time.time()}")

    def kill_sidecar(self):
        """From the node, as a container's first process cannot be killed from within."""
        id = self.sidecar["containerID"].removeprefix("containerd://")
        self._node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", id)

    def delete(self, *options):
        self.kubectl("delete", self._name, "--wait=false", *options)

    def end_of_sidecar(self):
        """Its exit status and its termination message."""
        self.wait_for(lambda: self.status["phase"] in ("Succeeded", "Failed"), "the pod's end")
        ended = self.sidecar["state"]["terminated"]
        return ended["exitCode"], ended.get("message", "").rstrip()
