"""A real kube-apiserver on loopback. It has no kubelet, so it checks pods and never runs them."""

import json
import os
import secrets
import subprocess
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.kubernetes.tools import program, run
from tests.support.ports import free_ports
from tests.support.sidecar import environment, wait_for

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
CUSTOM_KINDS = {
    "RayCluster": "ray.io",
    "RayJob": "ray.io",
    "RayCronJob": "ray.io",
    "RayService": "ray.io",
    "PodMonitor": "monitoring.coreos.com",
    "PrometheusRule": "monitoring.coreos.com",
}


class ApiServer:
    def __init__(self, home):
        self._home = home
        self._token = secrets.token_hex(16)
        self._port, self._etcd_port, self._peer_port = free_ports(3)
        self._processes = []

    def start(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self._home / "key").write_bytes(key)
        (self._home / "tokens").write_text(f"{self._token},admin,1,system:masters\n")
        etcd = f"http://127.0.0.1:{self._etcd_port}"
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{self._peer_port}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--token-auth-file=tokens",
            "--service-account-issuer=test",
            "--service-account-key-file=key",
            "--service-account-signing-key-file=key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        wait_for(self._is_ready, "the API server", timeout=240)

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def kubectl(self, *args, **options):
        return run(
            "kubectl",
            f"--server=https://127.0.0.1:{self._port}",
            "--insecure-skip-tls-verify",
            f"--token={self._token}",
            "--warnings-as-errors",
            *args,
            env=environment({"HOME": str(self._home), "KUBECONFIG": os.devnull}),
            **options,
        )

    def create(self, *objects, namespace="default", dry_run="none", check=True):
        return self.kubectl(
            *("create", "--filename=-", "--output=json", "--validate=strict"),
            *(f"--namespace={namespace}", f"--dry-run={dry_run}"),
            input="\n".join(map(json.dumps, objects)),
            check=check,
        )

    def admit(self, manifest, namespace="default"):
        """The object as the server would store it."""
        return json.loads(self.create(manifest, namespace=namespace, dry_run="server").stdout)

    def add_namespace(self, name, labels):
        metadata = {"name": name, "labels": labels}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def add_custom_kinds(self):
        """From the CRDs in the folders that TEST_CRDS names, and otherwise from stand-ins."""
        folders = filter(None, os.environ.get("TEST_CRDS", "").split(os.pathsep))
        for folder in folders:
            self.kubectl("create", "--filename", folder)
        known = self.kubectl("get", "crd", "--output=jsonpath={..spec.names.kind}").stdout.split()
        for kind, group in CUSTOM_KINDS.items():
            if kind not in known:
                self.create(_stand_in(kind, group))
        for kind, group in CUSTOM_KINDS.items():
            wait_for(lambda name=f"{kind}.{group}": self._serves(name), kind, timeout=120)

    def _serves(self, name):
        return self.kubectl("get", name, check=False).returncode == 0

    def _spawn(self, name, *args):
        with (self._home / f"{name}.log").open("wb") as log:
            self._processes.append(
                subprocess.Popen(
                    [program(name), *args],
                    cwd=self._home,
                    env=environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            )

    def _is_ready(self):
        for process in self._processes:
            log = self._home / f"{Path(process.args[0]).name}.log"
            assert process.poll() is None, log.read_text()[-3000:]
        return self.kubectl("get", "namespace", "default", check=False).returncode == 0 and (
            self.kubectl("get", "--raw=/readyz", check=False).returncode == 0
        )


def _stand_in(kind, group):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
