"""Edits of the ConfigMap and the Secret, under a kubelet."""

import json

import pytest

from tests.kubernetes.node.test_examples import example, write

pytestmark = pytest.mark.timeout(900)


def test_edits_reach_a_running_pod(launch, receiver):
    def edit(**settings):
        data = {f"LOGSIDECAR_{name.upper()}": value for name, value in settings.items()}
        patch = json.dumps({"data": data})
        pod.kubectl("patch", "configmap/logsidecar", "--type=merge", f"--patch={patch}")

    def until_said(text):
        pod.wait_for(lambda: pod.sync_volumes() or text in pod.log, repr(text))

    def last_request_with(lines):
        pod.wait_for(lambda: lines[-1] in receiver.messages, "the lines")
        return receiver.requests[-1]

    receiver.respond = lambda request: 404 if request.path == "/wrong" else 200
    pod = launch(example("job.yaml"), sink=f"{receiver.url}/wrong", sink__drop="^never").ready()
    lines = write(pod, 1, 1000)
    pod.wait_until_said("is failing")

    edit(sink=receiver.url, labels="${LOGSIDECAR_LABELS},team=ml")
    pod.wait_until_said("settings changed")  # in the kubelet's own time
    record = last_request_with(lines).records[0]
    assert (record["team"], record["node"]) == ("ml", "node")
    shown = pod.shell("logsidecar logs --json --tail 1", "logsidecar")
    assert json.loads(shown)["team"] == "ml"

    pod.kubectl(
        "create", "secret", "generic", "logsidecar", "--from-literal=LOGSIDECAR_SINK__TOKEN=t"
    )
    until_said("settings changed: LOGSIDECAR_SINK__TOKEN")
    lines += write(pod, 1001, 2000)
    assert last_request_with(lines).headers["Authorization"] == "Bearer t"

    edit(rotate_bytes="lots", labels=None, sink__drop=None)
    until_said("is refused")
    status = pod.wait_for(
        lambda: pod.shell("logsidecar status | grep refused || :", "logsidecar"), "status"
    )
    assert "LOGSIDECAR_ROTATE_BYTES" in status

    edit(rotate_bytes=None)
    until_said("settings changed: LOGSIDECAR_LABELS, LOGSIDECAR_SINK__DROP")
    assert pod.sidecar["restartCount"] == 0

    edit(max_files="many")
    until_said("'many'")
    pod.kill_sidecar()
    pod.wait_for(lambda: pod.sidecar["restartCount"] and pod.sidecar["started"], "the restart")
    pod.wait_until_said("until the settings are mended")
    pod.shell("echo never mind >>/logs/worker.log")
    edit(max_files=None)
    until_said("sound again")
    pod.shell("touch /logs/done")
    assert pod.end_of_sidecar() == (0, "")
    assert receiver.messages == [*lines, "never mind"]
    assert "team" not in receiver.records[-1] and receiver.records[-1]["node"] == "node"
    assert pod.sidecar["restartCount"] == 1
