import pytest

from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS, Bucket


@pytest.fixture
def bucket(monkeypatch):
    for name, value in CLOUD_CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    found = Bucket("s3")
    found.env = CLOUD_CREDENTIALS | {"AWS_ENDPOINT_URL": found.endpoint}
    return found
