import pytest

from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS, Bucket
from tests.inspection.support import Follower


@pytest.fixture
def bucket(monkeypatch):
    for name, value in CLOUD_CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    found = Bucket("s3")
    found.env = CLOUD_CREDENTIALS | {"AWS_ENDPOINT_URL": found.endpoint}
    return found


@pytest.fixture
def follow(tmp_path):
    started = []

    def start(*args):
        started.append(Follower(tmp_path / f"follower-{len(started)}.txt", *args))
        return started[-1]

    yield start
    for follower in started:
        follower.process.kill()
        follower.process.wait()
