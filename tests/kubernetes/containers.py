"""Builds the image with buildah and runs it with podman, in a store of its own."""

import os
import ssl
from pathlib import Path

import pytest

from tests.kubernetes.tools import run
from tests.support.sidecar import REPOSITORY

IMAGE = "localhost/logsidecar"
# As the restricted Pod Security Standard has it. Unlike the kubelet, podman would add a /tmp.
CONFINED = (
    *("--read-only", "--read-only-tmpfs=false"),
    *("--cap-drop=all", "--security-opt=no-new-privileges"),
)
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{home}/graph"
runroot = "{home}/run"
[storage.options.overlay]
skip_mount_home = "true"
"""
# These work where there is no systemd, and where the limits are lower than podman's defaults.
_ENGINE = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{home}/tmp"
"""


class Engine:
    def __init__(self, home):
        (home / "storage.conf").write_text(_STORAGE.format(home=home))
        (home / "containers.conf").write_text(_ENGINE.format(home=home))
        self._env = os.environ | {
            "CONTAINERS_STORAGE_CONF": str(home / "storage.conf"),
            "CONTAINERS_CONF": str(home / "containers.conf"),
        }

    def podman(self, *args, **options):
        return run("podman", *args, env=self._env, **options)

    def build(self):
        rootfs = os.environ.get("TEST_BASE_ROOTFS")
        if not rootfs or os.geteuid() != 0:
            pytest.skip("needs root, and TEST_BASE_ROOTFS to name a tar of Debian with Python")
        self.podman("import", "--change=ENV PATH=/usr/bin:/usr/sbin", rootfs, "localhost/base")
        # pip in the build trusts what this machine does.
        trusted = ssl.get_default_verify_paths().cafile
        run(
            *("buildah", "build", "--isolation=chroot", "--pull-never", f"--tag={IMAGE}"),
            *([f"--volume={trusted}:/etc/ssl/certs/ca-certificates.crt:ro"] if trusted else []),
            *("--build-arg=BASE=localhost/base", "--file=docker/Dockerfile", "."),
            cwd=REPOSITORY,
            env=self._env,
        )

    def start(self, *options, command=(), variables=None):
        """A confined container of the image, with a PID namespace of its own."""
        env = [f"--env={name}={value}" for name, value in (variables or {}).items()]
        started = self.podman(
            "run", "--detach", "--pull=never", *CONFINED, *env, *options, IMAGE, *command
        )
        return Container(self, started.stdout.strip())

    def python(self, source, *options):
        script = source.read_text() if isinstance(source, Path) else source
        return self.start("--network=none", "--entrypoint=python", *options, command=["-c", script])

    def remove_containers(self):
        for id in self.podman("ps", "--all", "--quiet").stdout.split():
            print(Container(self, id).output)  # pytest shows it when the test fails
        self.podman("rm", "--all", "--force", "--time=0")


class Container:
    def __init__(self, engine, id):
        self._engine, self._id = engine, id

    def do(self, *command):
        return self._engine.podman(*command, self._id)

    @property
    def output(self):
        logs = self.do("logs")
        return logs.stdout + logs.stderr

    def wait(self):
        return int(self.do("wait").stdout)

    def stop(self, signal_name="TERM"):
        self.do("kill", f"--signal={signal_name}")
        return self.wait()
