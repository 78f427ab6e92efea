import pytest
from fastapi.testclient import TestClient
from tilegate.service.app import create_app
from tilegate.service.context import Context


@pytest.fixture
def api(sqlite_store):
    """The API with no worker behind it."""
    return TestClient(create_app(Context(sqlite_store, max_body_bytes=2**21)), raise_server_exceptions=False)
