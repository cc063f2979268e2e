import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.receiver import Receiver
from tests.support.scale import scaled
from tests.support.sidecar import Sidecars

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# The tests start the program thousands of times, and without its bytecode each start compiles it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


# Each of these shares costly fixtures, or needs too much of the machine to run twice at once.
_ON_ONE_WORKER = (
    "tests/kubernetes/",
    "tests/ray/",
    "tests/test_examples.py",
    "/logs/test_search.py",
)
# These go first, so that the run does not end with one of them alone.
_SLOWEST = ("test_install.py", "test_memory.py", "test_properties.py", "test_benchmarks.py")


def pytest_xdist_auto_num_workers():
    """Tests spend much of their time waiting for another process, the more so when small."""
    return min(scaled(3, 2) * (os.cpu_count() or 1), 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in _SLOWEST)
    for item in items:
        for group in _ON_ONE_WORKER:
            if group in item.nodeid:
                item.add_marker(pytest.mark.xdist_group(group.strip("/").rpartition("/")[2]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("REQUIRE_ALL_TESTS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, but REQUIRE_ALL_TESTS is set: {report.longrepr[-1]}"
    return report


@pytest.fixture
def logs(tmp_path):
    directory = tmp_path / "logs"
    directory.mkdir()
    return directory


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


@pytest.fixture
def bucket(monkeypatch):
    from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS, Bucket  # needs the extras

    for name, value in CLOUD_CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    found = Bucket("s3")
    found.env = CLOUD_CREDENTIALS | {"AWS_ENDPOINT_URL": found.endpoint}
    return found


@pytest.fixture
def sink(tmp_path):
    return tmp_path / "sink.ndjson"


@pytest.fixture
def sidecars(tmp_path):
    started = Sidecars(tmp_path)
    yield started
    started.kill_all()
