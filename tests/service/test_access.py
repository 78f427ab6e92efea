"""Every route of the specification is walked, so a new one is covered, or fails here until it is described."""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from tests.support.api import client_of, post, problem
from tests.support.stores import batch_of, failed, finish_next, ran, upload
from tilegate.store.history.models import NewWaiver
from tilegate.store.jobs.campaigns import CampaignSpec
from tilegate.store.tables import TokenRow

OPEN = {"/healthz", "/readyz"}
# These name no project. They answer anyone, with only what is theirs.
LISTINGS = {"/v1/jobs", "/v1/findings", "/v1/batches", "/v1/waivers", "/v1/history/causes", "/v1/devices", "/metrics"}
LISTINGS |= {"/v1/campaigns", "/v1/exports/jobs", "/v1/exports/findings"}
OWNED = {"project": "ours", "name": "secret-model", "branch": "main", "commit": "c1"}
TOMORROW = datetime.now(UTC) + timedelta(1)


def bearer(store, scope="admin", *projects):
    return {"Authorization": f"Bearer {store.tokens.create('test', [scope], projects or None)[1]}"}


@pytest.fixture
def ours(api, sqlite_store):
    """A project with one of everything, and a valid request about it for each route."""
    store, owner = sqlite_store, bearer(sqlite_store, "admin", "ours")
    batch = batch_of(store, "secret-model", project="ours", branch="main", commit="c1")
    file = upload(store, "file", b"secret", "ours")
    job = finish_next(store, failed(), {"file": file.digest})
    waiver = NewWaiver(project="ours", name="secret-model", reason="Known.", expires=TOMORROW)
    assert api.put("/v1/devices/secret-board", json={}, headers=owner).status_code == 204
    ids = {"jobs": job, "batches": batch.id, "waivers": store.waivers.add(waiver, "me").id}
    ids["campaigns"] = store.campaigns.submit(CampaignSpec(project="ours", name="secret-campaign", graphs=1))
    finish_next(store, failed())
    spec = {"graph": file.model_dump(), "options": OWNED}
    bodies = {
        "submit_job": spec,
        "submit_trace": {"snapshots": [file.model_dump()], "options": OWNED},
        "submit_report": {"report": file.model_dump(), "options": OWNED},
        "submit_batch": {"jobs": [spec]},
        "submit_campaign": {"project": "ours", "graphs": 1},
        "find_missing_blobs": {"project": "ours", "digests": [file.digest]},
        "add_waiver": waiver.model_dump(mode="json"),
        "finish_device_run": {"name": "secret-board", "status": "passed"},
    }

    def request(method, path, operation):
        kind = path.split("/")[2 if path.startswith("/v1") else 1]
        values = OWNED | {"id": ids.get(kind), "job": job, "position": 0, "attempt": 1, "digest": file.digest}
        values |= {"against": "main"} | dict.fromkeys(("before", "after"), job if "diff/jobs" in path else "c1")
        values["name"] = {"devices": "secret-board", "jobs": "file"}.get(kind, values["name"])
        query = (each for each in operation.get("parameters", []) if each["in"] == "query")
        params = {each["name"]: values[each["name"]] for each in query if each["required"] or each["name"] == "project"}
        details = {"method": method, "url": path.format_map(values), "params": params}
        if "requestBody" in operation:
            name = operation["operationId"]
            details |= {"content": b"secret"} if name == "put_blob" else {"json": bodies.get(name, {})}
        return details

    paths = api.get("/openapi.json").json()["paths"]
    routes = {(m, p): request(m, p, each) for p in paths.keys() - OPEN for m, each in paths[p].items()}
    return SimpleNamespace(routes=dict(sorted(routes.items())), owner=owner, job=job, digest=file.digest)


def test_no_route_answers_without_a_valid_token(api, sqlite_store, ours):
    token, revoked = sqlite_store.tokens.create("old", ["admin"])
    sqlite_store.tokens.revoke(token.id)
    assert len(ours.routes) >= 40
    for request in ours.routes.values():
        for headers in ({}, {"Authorization": f"Bearer {revoked}"}):
            assert problem(api.request(**request, headers=headers), 401)
    assert [api.get(path).status_code for path in OPEN] == [200, 200]


def test_no_route_shows_or_changes_another_projects_things(api, sqlite_store, ours):
    stranger = bearer(sqlite_store, "admin", "theirs")
    for (method, path), request in ours.routes.items():
        reply = api.request(**request, headers=stranger)
        if method == "get" and path in LISTINGS:
            assert reply.status_code == (403 if request["params"] else 200), path
            assert not re.search("secret|ours", api.get(path, headers=stranger).text), path
        else:
            taken = (method, path) == ("put", "/v1/devices/{name}")
            assert reply.status_code in ((409,) if taken else (403, 404)), (method, path, reply.text)
    assert sqlite_store.jobs.count_queued() == 0
    assert 'verdict="failed"} 0' in api.get("/metrics", headers=stranger).text
    # The same requests work for the owner, so they were refused for who sent them.
    for route, request in ours.routes.items():
        assert (status := api.request(**request, headers=ours.owner).status_code) < 300 or status == 409, route


def test_a_reader_changes_nothing_and_only_an_admin_waives_and_an_agent_reads_nothing(api, sqlite_store, ours):
    reader, submitter, agent = (bearer(sqlite_store, scope) for scope in ("read", "submit", "agent"))
    for (method, path), request in ours.routes.items():
        for_agents = path.startswith("/v1/devices") and (method != "get" or "/runs/" in path)
        refused = [reader] if method != "get" or for_agents else []
        refused += [submitter] if for_agents or (method == "post" and "waivers" in path) else []
        for headers in refused + ([] if for_agents else [agent]):
            assert "lacks the scope" in problem(api.request(**request, headers=headers), 403), (method, path)


def test_a_digest_is_no_key_to_another_projects_blob(api, sqlite_store, ours):
    stranger, graph = bearer(sqlite_store, "submit", "theirs"), {"name": "g", "digest": ours.digest}
    offer = {"project": "theirs", "digests": [ours.digest]}
    assert api.post("/v1/blobs/missing", json=offer, headers=stranger).json() == {"missing": [ours.digest]}
    reply = api.post("/v1/jobs", json={"graph": graph, "options": {"project": "theirs"}}, headers=stranger)
    assert "holds no blob" in problem(reply, 422)
    reply = api.put(f"/v1/blobs/{ours.digest}?project=theirs", content=b"a guess", headers=stranger)
    assert "SHA-256" in problem(reply, 422)
    assert problem(post(api, project="ours", headers=stranger), 403)
    own = ran(sqlite_store, project="theirs")
    assert problem(api.get(f"/v1/history/diff/jobs?before={own}&after={ours.job}", headers=stranger), 404)


def test_only_a_tokens_hash_is_stored_and_revoking_the_last_does_not_open_the_service(store):
    api = client_of(store)
    assert api.get("/v1/jobs").status_code == 200
    token, secret = store.tokens.create("only", ["read"])
    with store.database.reading() as session:
        [row] = session.execute(select(*TokenRow.__table__.c))
    assert secret not in str(row) and hashlib.sha256(secret.encode()).hexdigest() in row
    store.tokens.revoke(token.id)
    assert problem(api.get("/v1/jobs"), 401)


def test_without_tokens_a_foreign_host_or_origin_is_refused(sqlite_store):
    api = client_of(sqlite_store, allowed_hosts=("farm.test",))
    for headers in ({"Host": "other.test"}, {"Origin": "https://other.test"}, {"Origin": "null"}):
        assert problem(post(api, headers=headers), 403)
    assert problem(post(api, headers={"Host": "localhost:1", "Origin": "http://localhost:2"}), 403)
    for headers in (
        {"Host": "farm.test"},
        {"Host": "[::1]:8"},
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
    ):
        assert post(api, headers=headers).status_code == 202
