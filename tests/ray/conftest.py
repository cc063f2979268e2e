from contextlib import closing

import pytest

from tests.ray.node import RayNode, short_temporary_directory


@pytest.fixture
def home():
    with short_temporary_directory() as directory:
        yield directory


@pytest.fixture
def node(home):
    with closing(RayNode(home)) as made:
        yield made
