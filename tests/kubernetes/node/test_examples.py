"""The Job and the Deployment of k8s/examples, under a kubelet."""

import time

import pytest

from logsidecar.settings import load_settings
from tests.kubernetes.pods import sidecar_of
from tests.kubernetes.tools import K8S, load, settings_volume
from tests.support.writers import assert_same

# The first test also waits for the image and the node.
pytestmark = pytest.mark.timeout(900)

UNTIL_DONE = "trap exit TERM; until [ -e /logs/done ]; do sleep 0.2; done"
# Python runs this before any of the program. It returns once SIGTERM waits to be taken.
UNTIL_SIGTERM = """
import signal, time
while signal.SIGTERM not in signal.sigpending():
    time.sleep(0.05)
"""


def example(name, **spec):
    """With a worker that leaves the writing to the test."""
    [manifest] = load(K8S / "examples" / name)
    pod = manifest["spec"]["template"]["spec"]
    pod["containers"][0]["command"] = ["sh", "-c", UNTIL_DONE]
    pod.update(spec)
    return manifest


def write(pod, first, last, padding=""):
    """Returns the lines."""
    pod.shell(f"seq {first} {last} | sed 's/$/{padding}/' >>/logs/worker.log")
    return [f"{number}{padding}" for number in range(first, last + 1)]


def size(lines):
    return sum(len(line) + 1 for line in lines)


def assert_lines(messages, lines):
    assert_same("\n".join(messages).encode(), "\n".join(lines).encode())


def assert_job_completes(pod):
    assert pod.end_of_sidecar() == (0, "")
    pod.kubectl("wait", "--for=condition=Complete", "job/example", "--timeout=120s")


def test_a_job_that_ends_in_a_burst_is_drained_beyond_the_default_timeout(launch, receiver):
    count, takes_s = 150_000, load_settings({}).drain_timeout + 10

    def slow_but_healthy(request):
        time.sleep(takes_s * len(request.records) / count)
        return 200

    receiver.respond = slow_but_healthy
    # The longer grace period is for a crowded machine.
    job = example("job.yaml", terminationGracePeriodSeconds=150)
    pod = launch(job, batch_bytes="64KiB").ready()
    lines = write(pod, 1, count)
    pod.shell("touch /logs/done")
    assert_job_completes(pod)
    assert_lines(receiver.messages, lines)
    assert "draining: sink default lacks" in pod.log


def test_a_job_that_ends_before_the_sidecar_has_started(launch, receiver):
    [job] = load(K8S / "examples/job.yaml")
    template = job["spec"]["template"]
    template["spec"]["volumes"].append({"name": "slow", "configMap": {"name": "slow"}})
    sidecar_of(template)["volumeMounts"].append({"name": "slow", "mountPath": "/slow"})
    sidecar_of(template)["env"].append({"name": "PYTHONPATH", "value": "/slow"})
    slow_start = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "slow"},
        "data": {"sitecustomize.py": UNTIL_SIGTERM},
    }
    assert_job_completes(launch(slow_start, job))
    assert_lines(receiver.messages, map(str, range(1, 100_001)))


def test_a_deleted_pod_delivers_its_backlog_when_the_sink_returns(launch, receiver):
    receiver.respond = lambda request: 503
    pod = launch(example("deployment.yaml"), rotate_bytes="1MiB").ready()
    lines = write(pod, 1, 20_000, "." * 100)
    pod.wait_for(lambda: pod.shell("find /logs -name '*.zst'"), "a segment")
    pod.delete()
    pod.wait_until_said(f"({size(lines)} bytes) of worker.log")
    receiver.respond = lambda request: 200
    assert pod.end_of_sidecar() == (0, "")
    assert_lines(receiver.messages, lines)


def test_a_pod_that_runs_out_of_grace_says_exactly_what_was_lost(launch, receiver):
    receiver.respond = lambda request: 503
    pod = launch(example("deployment.yaml"), batch_bytes="64KiB").ready()
    lines = write(pod, 1, 50_000)
    pod.delete("--grace-period=30")
    pod.wait_until_said(f"({size(lines)} bytes) of worker.log")
    receiver.respond = lambda request: 503 if receiver.records else 200
    status, message = pod.end_of_sidecar()
    delivered = len(receiver.messages)
    assert 0 < delivered < len(lines)
    assert_lines(receiver.messages, lines[:delivered])
    assert status == 137
    assert message.startswith("ended while draining: sink default lacks")
    assert message.endswith(
        f"({size(lines[delivered:])} bytes) of worker.log; its last error: HTTP 503"
    )


def test_a_killed_sidecar_is_restarted_and_goes_on(launch, receiver):
    receiver.respond = lambda request: 503
    pod = launch(example("job.yaml"), rotate_bytes="1MiB").ready()
    lines = write(pod, 1, 20_000, "." * 100)
    pod.wait_for(lambda: int(pod.shell("stat -c %s /logs/worker.log")) < size(lines), "a cut")
    pod.kill_sidecar()
    lines += write(pod, 20_001, 30_000, "." * 100)
    pod.wait_for(lambda: pod.sidecar["restartCount"] and pod.sidecar["started"], "the restart")
    receiver.respond = lambda request: 200
    pod.shell("touch /logs/done")
    assert_job_completes(pod)
    assert_lines(receiver.messages, lines)
    assert pod.sidecar["restartCount"] == 1


def test_a_volume_in_memory_carries_more_than_it_can_hold(launch, receiver):
    volume = {"name": "logs", "emptyDir": {"medium": "Memory", "sizeLimit": "48Mi"}}
    pod = launch(
        example("job.yaml", volumes=[volume, settings_volume()]), rotate_bytes="4MiB"
    ).ready()
    assert "the budget is lowered to 32 MiB" in pod.log
    lines = []
    while size(lines) < 56 << 20:
        lines += write(pod, len(lines) + 1, len(lines) + 5000, "." * 3000)
        pod.wait_for(lambda: int(pod.shell("du -sm /logs").split()[0]) <= 16, "a cut")
    pod.shell("touch /logs/done")
    assert_job_completes(pod)
    assert_lines(receiver.messages, lines)
    assert pod.sidecar["restartCount"] == 0
