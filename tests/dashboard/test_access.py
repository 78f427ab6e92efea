import re

import pytest

from tests.support.api import client_of, problem
from tests.support.showcase import HOSTILE


def signed_in(store, scopes=("submit",), projects=(HOSTILE,)):
    token, secret = store.tokens.create("ada", scopes, projects)
    api = client_of(store)
    assert api.post("/sign-in", data={"token": secret}).url.path == "/"
    return api, token


def csrf_of(api):
    return re.search(r'name="csrf" content="(\w+)"', api.get("/devices").text)[1]


def test_the_cookie_is_kept_from_scripts_and_from_other_sites(sqlite_store):
    _, secret = sqlite_store.tokens.create("ada", ["read"])
    api = client_of(sqlite_store)
    reply = api.post("https://testserver/sign-in", data={"token": secret}, follow_redirects=False)
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(reply.headers["set-cookie"].split("; "))
    foreign = api.post("/sign-in", data={"token": secret}, headers={"Origin": "http://elsewhere.test"})
    assert foreign.status_code == 403 and "set-cookie" not in foreign.headers


@pytest.mark.parametrize(("token", "words"), [("tg_wrong", "unknown or revoked"), ("", "unknown"), (None, "agent")])
def test_a_token_that_cannot_read_is_refused(sqlite_store, token, words):
    _, agent = sqlite_store.tokens.create("rack", ["agent"])
    reply = client_of(sqlite_store).post("/sign-in", data={"token": agent if token is None else token})
    assert reply.status_code == 403 and words in reply.text and "set-cookie" not in reply.headers


def test_signing_in_leads_only_to_this_site(sqlite_store):
    _, secret = sqlite_store.tokens.create("ada", ["read"])
    api = client_of(sqlite_store)
    for wanted in (
        "//elsewhere.test",
        "/\\elsewhere.test",
        "https://elsewhere.test",
        "/\t/elsewhere.test",
        "/a\r\nb: c",
    ):
        reply = api.post("/sign-in", data={"token": secret, "next": wanted}, follow_redirects=False)
        assert reply.headers["location"] == "/"


def test_the_cookie_changes_nothing_without_the_pages_proof(shown):
    api, _ = signed_in(shown.store)
    rerun = f"/v1/jobs/{shown.passed}/rerun"
    for headers in ({}, {"X-CSRF-Token": "0" * 64}):
        assert "CSRF" in problem(api.post(rerun, headers=headers), 403)
    assert api.post("/sign-out").status_code == 403 and shown.store.jobs.count_queued() == 0
    assert api.post(rerun, headers={"X-CSRF-Token": csrf_of(api)}).status_code == 202


def test_a_tab_of_an_earlier_sign_in_asks_before_it_signs_out(sqlite_store):
    api, _ = signed_in(sqlite_store)
    stale = csrf_of(api)
    api.post("/sign-in", data={"token": sqlite_store.tokens.create("bob", ["read"])[1]})
    asking = api.post("/sign-out", data={"csrf": stale})
    assert asking.status_code == 200 and "signed in as <strong>bob" in asking.text
    assert api.post("/sign-out", data={"csrf": csrf_of(api)}).url.path == "/sign-in" and not api.cookies


def test_a_revoked_token_ends_its_sign_in(sqlite_store):
    api, token = signed_in(sqlite_store)
    sqlite_store.tokens.revoke(token.id)
    assert api.get("/jobs?name=a", follow_redirects=False).headers["location"] == "/sign-in?next=%2Fjobs%3Fname%3Da"


def test_a_cookie_left_by_another_service_does_not_lock_an_open_one(sqlite_store):
    api = client_of(sqlite_store)
    api.cookies.set("tilegate_token", "tg_of_another_port")
    assert api.get("/").url.path == "/"


def test_a_reader_is_offered_no_action(shown):
    api, _ = signed_in(shown.store, ["read"])
    assert "data-post" not in api.get(f"/jobs/{shown.race}").text and "upload-dialog" not in api.get("/jobs").text
    assert api.get("/upload-dialog").status_code == 403


def test_no_page_shows_another_projects_data(shown):
    lists = ("/", "/builds", "/jobs", "/jobs?kind=all", "/trends", "/devices", "/upload-dialog")
    everything, _ = signed_in(shown.store, projects=None)
    assert all("secret-" in everything.get(path).text for path in lists)
    api, _ = signed_in(shown.store)
    for path in lists:
        assert (reply := api.get(path)).status_code == 200 and "secret-" not in reply.text, path
    for tab in ("", "/passes/0", "/memory", "/timeline"):
        assert api.get(f"/jobs/{shown.secret}{tab}").status_code == 404
    assert api.get(f"/compare?job={shown.secret}&job={shown.passed}").status_code == 404
    for path in (
        "/?",
        "/builds?",
        "/jobs?",
        "/trends?",
        "/upload-dialog?",
        "/trend?name=secret-model&",
        "/build?commit=secret-commit&",
    ):
        assert api.get(f"{path}project=secret-project").status_code == 403, path
