import contextlib
import os

import pytest

from tests.delivery.sinks.support.certificates import Authority
from tests.delivery.sinks.support.direct import Driver
from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS
from tests.support.receiver import Receiver
from tests.support.sidecar import environment


@pytest.fixture(autouse=True)
def no_outside_servers(monkeypatch):
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)
    for name, value in CLOUD_CREDENTIALS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def drive(stack):
    """drive(url, **options) makes a sink, which is closed after the test."""
    return lambda *args, **options: stack.enter_context(
        contextlib.closing(Driver(*args, **options))
    )


@pytest.fixture
def receiver(stack):
    return stack.enter_context(Receiver())


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("logsidecar.delivery.retrying._FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr("logsidecar.delivery.retrying._LONGEST_PAUSE_S", 0.02)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)
