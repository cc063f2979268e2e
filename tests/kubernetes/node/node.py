"""A one-node Kubernetes with a real kubelet, which leaves the host as it was."""

import ctypes
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.kubernetes.tools import program, run
from tests.support.sidecar import wait_for

ADDRESS = "198.51.100.1"
_PROGRAMS = (
    *("kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "etcd"),
    *("containerd", "ctr", "runc", "catatonit", "busybox", "ip", "iptables", "openssl"),
    *("nsenter", "setpriv", "unshare"),
)


def skip_unless_a_node_can_run():
    if os.geteuid() != 0 or not os.access("/sys/fs/cgroup/memory/tasks", os.W_OK):
        pytest.skip("needs root, and writable cgroups of version 1")
    if not os.path.exists("/usr/lib/cni/bridge"):
        pytest.skip("needs the CNI plugins in /usr/lib/cni")
    for name in _PROGRAMS:
        program(name)


class Node:
    def __init__(self, home, images):
        self._home = home
        folders = dict.fromkeys(os.path.dirname(program(name)) for name in _PROGRAMS)
        self._env = {
            "PATH": os.pathsep.join([*folders, "/usr/bin", "/usr/sbin"]),
            "HOME": str(home),
            "KUBECONFIG": str(home / "kubeconfig.yaml"),
        }
        with (home / "boot.log").open("wb") as log:
            self._process = subprocess.Popen(
                ["bash", Path(__file__).with_name("isolate.sh"), images],
                cwd=home,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # it has to outlive a kill of the tests, to clean up
            )

    def wait_until_ready(self):
        def is_ready():
            assert self._process.poll() is None, self._last_words()
            return (self._home / "ready").exists()

        wait_for(is_ready, f"the node, whose logs are in {self._home}", timeout=240)
        unshare = int((self._home / "pid").read_text())
        self._pid = int(run("pgrep", "--parent", unshare).stdout)

    def stop(self):
        self._process.stdin.close()
        assert self._process.wait(120) == 0, self._last_words()

    def run(self, *command, **options):
        inside = (f"--target={self._pid}", "--mount", "--net", "--pid")
        return run("nsenter", *inside, *command, env=self._env, **options)

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options)

    def create(self, *objects, namespace="default", dry_run="none"):
        return self.kubectl(
            *("create", "--filename=-", "--output=json", "--warnings-as-errors"),
            *(f"--namespace={namespace}", f"--dry-run={dry_run}"),
            input="\n".join(map(json.dumps, objects)),
        )

    def in_network(self, function):
        """Calls it in a thread whose new sockets belong to the node's network."""

        def call():
            with open(f"/proc/{self._pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call).result()

    def _last_words(self):
        logs = sorted(self._home.glob("*.log"))
        return "\n".join(f"{log.name}: {log.read_text(errors='replace')[-1500:]}" for log in logs)
