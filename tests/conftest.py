"""Fixtures for real servers, started once in each test process, and only when a test asks for them."""

import os
import signal
from contextlib import closing

import pytest

import tilegate  # noqa: F401  Switches ONNX Runtime's telemetry off before any test imports it.
from tests.support.servers import S3, PooledPostgres, Postgres, Redis

for variable in [name for name in os.environ if name.startswith("TILEGATE_")]:
    del os.environ[variable]  # or a developer's own service could be the one under test

# No test may use a developer's own AWS account, or look for one at a cloud's metadata address.
for variable in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[variable]
os.environ |= S3.ACCOUNT

# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--pgbouncer", action="store_true", help="Reach Postgres through PgBouncer, in transaction mode.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"In CI nothing may skip. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    with (PooledPostgres if pytestconfig.getoption("pgbouncer") else Postgres)() as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with S3() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database, of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    from tests.support.stores import Stores

    return Stores(tmp_path_factory)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, stores, tmp_path):
    """A migrated, empty store on each kind of database, with the embedded broker."""
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with closing(stores.fresh(tmp_path, server)) as store:
        yield store
    if server:
        server.drop_database(store.database.engine.url.database)


@pytest.fixture
def sqlite_store(stores, tmp_path):
    """For tests that do not depend on the kind of database."""
    with closing(stores.fresh(tmp_path)) as store:
        yield store
