"""Postgres as farms have it: behind a pooler, frozen, read-only, or set up by its operator."""

from contextlib import closing

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import OperationalError

from tests.support.processes import eventually
from tests.support.servers import PgBouncer, Postgres
from tests.support.stores import open_store, ran
from tilegate.store import postgres as connections
from tilegate.store.database import Database
from tilegate.store.postgres import replies_within


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["direct", "pooled"])
def url(request, server):
    if request.param == "direct":
        yield server.new_database()
        return
    with PgBouncer(server) as pooler:
        yield pooler.pooled(server.new_database())


def setting(database, name):
    with database.writing() as session:
        return session.scalar(select(func.current_setting(name)))


def answers(database):
    try:
        return bool(setting(database, "server_version"))
    except OperationalError:
        return False


def test_a_database_is_migrated_and_runs_jobs(url, tmp_path):
    with closing(open_store(tmp_path, database_url=url)) as store:
        with store.database.reading() as first, store.database.reading() as second:  # so that a pooler has two
            assert first.scalar(select(func.pg_backend_pid())) != second.scalar(select(func.pg_backend_pid()))
        ids = [ran(store) for _ in range(7)]  # the driver would prepare a statement on its sixth use

        assert {store.queries.job(each).verdict for each in ids} == {"passed"}
        assert setting(store.database, "idle_in_transaction_session_timeout") == "1min"


def test_the_operators_options_are_kept(server, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c search_path=farm -c idle_in_transaction_session_timeout=7s")

    with closing(Database(server.new_database())) as database:
        assert setting(database, "search_path") == "farm"
        assert setting(database, "idle_in_transaction_session_timeout") == "7s"


def test_a_session_that_idled_too_long_is_an_outage(server):
    url = f"{server.new_database()}?options=-c idle_in_transaction_session_timeout=50ms"

    with closing(Database(url)) as database, pytest.raises(OperationalError), database.writing() as session:
        pid = session.scalar(select(func.pg_backend_pid()))
        eventually(lambda: pid not in server.backends())
        session.execute(select(1))


@pytest.mark.slow
def test_a_frozen_server_is_an_outage_that_only_one_caller_waits_for(server, url, monkeypatch):
    monkeypatch.setattr(connections, "PING_SECONDS", 0.2)
    with closing(Database(f"{url}?connect_timeout=2")) as database:
        assert answers(database)
        with server.frozen():
            with pytest.raises(OperationalError, match=r"timeout expired|no reply in 2 s"):
                setting(database, "server_version")
            with pytest.raises(OperationalError, match="has stopped answering"):
                setting(database, "server_version")
        eventually(lambda: answers(database))


def test_a_reply_that_is_overdue_is_an_outage_and_the_next_is_not(server):
    with closing(Database(server.new_database())) as database:
        with pytest.raises(OperationalError, match="no reply in"), database.reading() as session, replies_within(0.2):
            session.execute(text("SELECT pg_sleep(5)"))

        assert answers(database)
