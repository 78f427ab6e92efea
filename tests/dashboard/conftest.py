import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support import showcase
from tests.support.browser import chromium
from tilegate.store.settings import Settings
from tilegate.store.store import Store


@pytest.fixture(scope="session")
def filled(stores, tmp_path_factory):
    folder = tmp_path_factory.mktemp("showcase")
    with closing(stores.fresh(folder)) as store:
        return folder, showcase.fill(store)


@pytest.fixture
def shown(filled, tmp_path):
    """A copy of the filled store, and its jobs' ids by role."""
    folder, jobs = filled
    with closing(Store(Settings.embedded(shutil.copytree(folder, tmp_path / "data")))) as store:
        yield SimpleNamespace(store=store, **jobs)


@pytest.fixture(scope="module")  # playwright holds this thread's event loop for as long as it runs
def browser():
    with chromium() as launched:
        yield launched
