import pytest

from tests.kubernetes.api_server import RESTRICTED, ApiServer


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
