import pytest

from tests.inspection.support import Follower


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
