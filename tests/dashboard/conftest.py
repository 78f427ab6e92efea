import shutil
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support import showcase
from tests.support.api import serving
from tests.support.browser import chromium, watched_page
from tests.support.servers import Postgres
from tilegate.store.settings import Settings
from tilegate.store.store import Store


def pytest_generate_tests(metafunc):
    """Run a test of pages on each database, but one in a browser only on Postgres, if that is installed.

    A browser takes far longer than the queries do, and what it adds does not depend on the database.
    """
    if "filled" in metafunc.fixturenames:
        kinds = ["sqlite", "postgres"]
        if "browser" in metafunc.fixturenames:
            kinds = ["postgres" if Postgres.initdb() else "sqlite"]
        metafunc.parametrize("database_kind", kinds)


@pytest.fixture(scope="session")
def showcases():
    """The filled stores, by kind of database."""
    return {}


@pytest.fixture
def filled(database_kind, showcases, request, stores, tmp_path_factory):
    """A store that is filled once, and that tests copy."""
    if database_kind not in showcases:
        folder = tmp_path_factory.mktemp("showcase")
        server = request.getfixturevalue("postgres") if database_kind == "postgres" else None
        with closing(stores.fresh(folder, server)) as store:
            name, jobs = store.database.engine.url.database, showcase.fill(store)
        showcases[database_kind] = SimpleNamespace(folder=folder, server=server, name=name, jobs=jobs)
    return showcases[database_kind]


@pytest.fixture
def shown(filled, tmp_path):
    """A copy of the filled store, and its jobs' ids by role."""
    settings = Settings.embedded(shutil.copytree(filled.folder, tmp_path / "data"))
    if filled.server:
        settings = replace(settings, database_url=filled.server.new_database(like=filled.name))
    with closing(Store(settings)) as store:
        yield SimpleNamespace(store=store, **filled.jobs)
    if filled.server:
        filled.server.drop_database(store.database.engine.url.database)


@pytest.fixture(scope="module")  # playwright holds this thread's event loop for as long as it runs
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, shown):
    with serving(shown.store) as url, watched_page(browser, f"{url}/") as page:
        yield page
