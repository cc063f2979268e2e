import os
import shutil

import pytest
import yaml

from tests.kubernetes.api_server import RESTRICTED, ApiServer
from tests.kubernetes.containers import Engine
from tests.kubernetes.tools import K8S, load


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("api"))
    try:
        server.start()
        server.add_custom_kinds()
        server.add_namespace("restricted", RESTRICTED)
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    home = tmp_path_factory.mktemp("c")  # short, as podman limits the length of its paths
    engine = Engine(home)
    engine.build()
    yield engine
    shutil.rmtree(home)


@pytest.fixture
def patch(tmp_path):
    """Builds objects with the kustomize component."""

    def build(*objects):
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump_all(objects))
        component = os.path.relpath(K8S / "component", tmp_path)
        kustomization = {"resources": ["mine.yaml"], "components": [component]}
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        return load(tmp_path)

    return build
