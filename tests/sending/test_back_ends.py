"""`send` to every kind of sink."""

import contextlib

import pytest

from tests.delivery.sinks.support import back_ends
from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS
from tests.sending.test_logs import send
from tests.support.sidecar import wait_for

KINDS = "otlp otlp_into_loki splunk_with_acks datadog cloudwatch forward kafka azure"


@pytest.mark.parametrize("kind", KINDS.split())
def test_each_line_arrives_in_order(logs, tmp_path, monkeypatch, kind):
    for name, value in CLOUD_CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    written = {f"{name}.log": [f"{name} {number}" for number in range(1500)] for name in "ab"}
    for name, lines in written.items():
        (logs / name).write_text("".join(f"{line}\n" for line in lines))
    with contextlib.ExitStack() as stack:
        back_end = getattr(back_ends, kind)(stack, tmp_path)
        send(dir=logs, **{"env": CLOUD_CREDENTIALS} | back_end.settings)
        wait_for(lambda: back_end.lines() == written, "every line")
