"""What the API answers while its database or a disk has failed, and once a file is lost."""

import hashlib
import re
import resource
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import pytest

from tests.support.api import client_of, post, problem, serving
from tests.support.processes import eventually
from tests.support.servers import Postgres
from tests.support.stores import failed, finish_next, open_store, upload
from tilegate.store import postgres as connections
from tilegate.store.blobs.storage import CHUNK_BYTES, place_of
from tilegate.store.settings import Settings
from tilegate.store.store import Store


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@contextmanager
def files_limited_to(size):
    """As on a disk with that much room. Mounting a small one would need privileges."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def put(api, content):
    return api.put(f"/v1/blobs/{hashlib.sha256(content).hexdigest()}", content=content)


def file_of(store, content):
    return store.blobs.root / place_of(hashlib.sha256(content).hexdigest())


@pytest.mark.slow
def test_with_postgres_frozen_every_route_answers(server, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "PING_SECONDS", 0.2)
    with closing(open_store(tmp_path, database_url=f"{server.new_database()}?connect_timeout=2")) as store:
        api = client_of(store)
        assert post(api).status_code == 202
        with server.frozen():
            assert problem(api.get("/readyz"), 503) == "The database is unavailable."
            assert "tilegate_database_up 0.0" in api.get("/metrics").text
            assert problem(api.get("/v1/jobs"), 503) == "The database is unavailable. Try again shortly."
        eventually(lambda: api.get("/readyz").status_code == 200)


def test_a_read_only_server_is_an_outage_for_writes_alone(server, tmp_path):
    with closing(open_store(tmp_path, database_url=server.new_database())) as store:
        api, name = client_of(store), store.database.engine.url.database
        path = post(api).headers["location"]
        server.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        server.disconnect(name)

        assert problem(api.get("/readyz"), 503) == "The database is read-only."
        assert problem(post(api), 503) == "The database is read-only. Try again shortly."
        assert api.get(path).json()["state"] == "queued"

        server.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
        assert post(api).status_code == 503  # on the connection that the read opened, which is then dropped
        assert post(api).status_code == 202


def test_a_database_that_was_never_migrated_says_so_on_every_route(database_url, tmp_path):
    with closing(Store(replace(Settings.embedded(tmp_path), database_url=database_url))) as store:
        api = client_of(store)

        for reply in (api.get("/readyz"), api.get("/v1/jobs"), post(api)):
            assert "Run `tilegate migrate`" in problem(reply, 503)
        assert "tilegate migrate" in api.get("/").text


def test_a_full_disk_is_named(sqlite_store):
    api, held_in_memory, spooled = client_of(sqlite_store), bytes(CHUNK_BYTES - 1), bytes(CHUNK_BYTES + 1)

    with files_limited_to(CHUNK_BYTES * 3 // 4):
        assert problem(api.get("/readyz"), 503) == "The blob store is full. The temporary folder is full."
        assert problem(put(api, held_in_memory), 503) == "The blob store is full. Try again shortly."
        for reply in (put(api, spooled), post(api, ("graph", ("model.onnx", spooled)))):
            assert problem(reply, 503) == "The temporary folder is full. Try again shortly."

    assert (api.get("/readyz").status_code, put(api, spooled).status_code) == (200, 204)


@pytest.mark.parametrize("send", [put, lambda api, content: post(api, ("graph", ("model.onnx", content)))])
@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"grapf")])
def test_sending_a_file_again_repairs_it_at_once(api, sqlite_store, send, harm):
    assert send(api, b"graph").is_success
    harm(file_of(sqlite_store, b"graph"))

    assert send(api, b"graph").is_success

    assert file_of(sqlite_store, b"graph").read_bytes() == b"graph"


def test_a_blob_that_has_just_vanished_is_asked_for_again(api, sqlite_store):
    put(api, b"graph")
    (file := file_of(sqlite_store, b"graph")).unlink()

    assert api.post("/v1/blobs/missing", json={"digests": [file.name]}).json() == {"missing": [file.name]}


def test_a_lost_file_is_gone_and_not_worth_another_try(api, sqlite_store):
    path = post(api).headers["location"]
    finish_next(sqlite_store, failed(), {"notes": upload(sqlite_store, "notes", b"notes").digest})

    file_of(sqlite_store, b"notes").write_bytes(b"note")
    assert "damaged in the blob store" in problem(api.get(f"{path}/artifacts/notes"), 410)
    file_of(sqlite_store, b"notes").unlink()
    assert "missing from the blob store" in problem(api.get(f"{path}/artifacts/notes"), 410)
    file_of(sqlite_store, b"graph").unlink()
    assert "missing from the blob store" in problem(api.get(f"{path}/reproducer"), 410)


def test_a_long_download_of_a_damaged_file_breaks_off(api, sqlite_store):
    path, content = post(api).headers["location"], bytes(3 * CHUNK_BYTES)
    finish_next(sqlite_store, artifacts={"large": upload(sqlite_store, "large", content).digest})
    file_of(sqlite_store, content).write_bytes(content[:-1])

    with serving(sqlite_store) as url, pytest.raises(httpx.TransportError):
        httpx.get(f"{url}{path}/artifacts/large")


def test_a_refusal_by_s3_names_its_operation_and_is_no_outage(s3, tmp_path, monkeypatch):
    bucket = s3.new_bucket()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with closing(open_store(tmp_path, blob_url=bucket)) as store:
        reply = post(client_of(store))

    assert re.match(r"The blob store refuses the service: S3 answered \w+Object with 403", problem(reply, 503))
    assert "retry-after" not in reply.headers
