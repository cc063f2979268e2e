from tests.inspection.conftest import bucket  # noqa: F401
