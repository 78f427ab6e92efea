import pytest

from tests.support.api import client_of


@pytest.fixture
def api(sqlite_store):
    """The API with no worker behind it."""
    return client_of(sqlite_store)
