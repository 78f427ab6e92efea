"""The service under a path prefix, and behind a real nginx with TLS."""

import html
import re

import httpx
import pytest

from tests.support.api import client_of, post, serving
from tests.support.browser import drop, expectations, sign_in, watched_page
from tests.support.nginx import PREFIX, Nginx
from tests.support.processes import EXAMPLES, ROOT
from tests.support.showcase import work
from tests.support.stores import enqueue
from tilegate.client import Client

expect = expectations()

ADDRESS = re.compile(r'\b(?:href|src|action|data-(?:root|upload|post|events))="([^"#][^"]*)"')


def test_the_dashboard_and_the_client_work_through_nginx(browser, sqlite_store, tmp_path, monkeypatch):
    _, secret = sqlite_store.tokens.create("ada", ["submit"], ["vision"])
    with serving(sqlite_store, path_prefix=PREFIX) as upstream, Nginx(tmp_path, upstream) as proxy:
        url = proxy.url
        with watched_page(browser, f"{url}/", ignore_https_errors=True) as page:
            page.goto("jobs?verdict=passed")
            sign_in(page, secret)
            expect(page).to_have_url(f"{url}/jobs?verdict=passed")
            [cookie] = page.context.cookies()
            assert (cookie["path"], cookie["secure"]) == (PREFIX, True)
            page.get_by_role("link", name="Overview").click()
            expect(page.locator("main")).to_contain_text(f"--url {url}")

            drop(page, EXAMPLES / "mlp.onnx")
            page.get_by_role("button", name="Send 1 job to vision").click()
            expect(page.locator(".verdict")).to_contain_text("waiting for a worker")
            job_id = work(sqlite_store)
            expect(page.locator(".verdict h2")).to_have_text("Passed")  # which it hears of by an event
            expect(page).to_have_url(f"{url}/jobs/{job_id}")

            page.get_by_role("button", name="Sign out").click()
            expect(page).to_have_url(f"{url}/sign-in")
            assert page.context.cookies() == []

        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.certificate.path))
        with Client(url, secret) as client:
            assert client.wait(job_id).verdict == "passed"
            sent = client.submit(EXAMPLES / "convnet.onnx", options={"project": "vision"})
            assert client.job(sent)["state"] == "queued"
        assert httpx.head(f"{url}/healthz").status_code == 200
        assert httpx.get(f"{url}/jobs/").headers["location"] == f"{url}/jobs"


def test_every_kind_of_page_links_only_under_the_prefix(shown):
    api, seen = client_of(shown.store, path_prefix=PREFIX), set()
    waiting = [f"{PREFIX}/", f"{PREFIX}/docs", f"{PREFIX}/sign-in", f"{PREFIX}/jobs/{shown.race}", f"{PREFIX}/nothing"]
    while waiting:
        address = waiting.pop()
        assert address.startswith(f"{PREFIX}/"), address
        kind = re.sub(r"[?#].*|\b[0-9a-f-]{16,}|\d+", "", address)
        if kind not in seen and not kind.startswith(f"{PREFIX}/v/") and not kind.endswith("sign-out"):
            seen.add(kind)
            reply = api.get(address, headers={"Accept": "text/html"})
            assert reply.is_success or kind.endswith(("nothing", "compare")), address
            if reply.headers["content-type"].startswith("text/html"):
                waiting += map(html.unescape, ADDRESS.findall(reply.text))
    assert {f"{PREFIX}{path}" for path in ("/build", "/trend", "/jobs//passes/", "/static/page.js")} <= seen


def test_no_template_writes_a_path_without_the_prefix():
    """The pages above cannot show every branch of every template."""
    templates = sorted((ROOT / "tilegate").rglob("*.html"))
    bare = [(path.name, each) for path in templates for each in ADDRESS.findall(path.read_text()) if each[0] == "/"]
    assert templates and bare == []


@pytest.mark.parametrize("passed_on", [PREFIX, ""])
def test_a_proxy_may_strip_the_prefix_or_pass_it_on(sqlite_store, passed_on):
    api = client_of(sqlite_store, path_prefix=PREFIX)
    api.base_url = api.base_url.join(passed_on)
    made = post(api)
    assert made.headers["location"] == f"{PREFIX}/v1/jobs/{made.json()['id']}"
    assert api.get("/static/page.js").is_success
    assert api.get("/openapi.json").json()["servers"] == [{"url": PREFIX}]
    assert api.get("/v1/nothing", headers={"Accept": "text/html"}).json()["status"] == 404


def test_head_gives_the_headers_of_get_and_ends_even_for_a_stream(sqlite_store):
    job_id = enqueue(sqlite_store, "graph")
    with serving(sqlite_store) as url, httpx.Client(base_url=url, timeout=60) as api:
        for path in ("/healthz", "/readyz", "/openapi.json", "/rules", f"/v1/jobs/{job_id}", "/v1/jobs/none"):
            head, got = api.head(path), api.get(path)
            assert (head.status_code, head.content) == (got.status_code, b"")
            assert head.headers["content-length"] == got.headers["content-length"]
        assert api.head(f"/v1/jobs/{job_id}/events").headers["content-type"].startswith("text/event-stream")
        assert api.head("/v1/blobs/missing").status_code == 405  # and on the same connection
        sqlite_store.tokens.create("ada", ["read"], None)
        sqlite_store.tokens.reload()
        assert api.head(f"/v1/jobs/{job_id}").status_code == 401
