import shutil
import sys

import pytest

from tests.faults.site import SMALL, Site
from tests.support.volumes import mounted


@pytest.fixture(autouse=True)
def _needs_linux():
    if sys.platform != "linux":
        pytest.skip("the launcher needs Linux")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, **SMALL) as made:
        yield made
        print(made.said)  # pytest shows it when the test fails


@pytest.fixture
def volume(request, tmp_path):
    """One whose power can be cut."""
    if not shutil.which("xfs_io"):
        pytest.skip("xfs_io is not installed")
    with mounted(request.param, tmp_path, 128) as made:
        yield made
