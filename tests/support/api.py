"""The API in the test's own process."""

import html
import json
import re
import threading
from contextlib import contextmanager
from functools import cache

from fastapi.testclient import TestClient

from tests.support.processes import eventually
from tilegate.service import server
from tilegate.service.app import create_app
from tilegate.service.context import Context

GRAPH = ("graph", ("model.onnx", b"graph"))


@cache
def _app():
    return create_app(None)  # building the routes takes longer than most tests


def app_on(store, max_body_bytes=2**21, **settings):
    _app().state.context = Context(store, max_body_bytes, **settings)
    return _app()


def client_of(store, **settings):
    return TestClient(app_on(store, **settings), raise_server_exceptions=False)


@contextmanager
def serving(store, port=0, **settings):
    """Yields the address of a real server."""
    with server.listen("127.0.0.1", port, lambda: False) as listener:
        api = server.Server(app_on(store, 2**20, **settings))
        thread = threading.Thread(target=api.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: api.started)
            yield server.url_of(listener)
        finally:
            api.closing.set()
            api.should_exit = True
            thread.join()


def post(api, *parts, headers=None, **options):
    return api.post("/v1/jobs", files=[*(parts or [GRAPH]), ("options", (None, json.dumps(options)))], headers=headers)


def text_of(reply, status=200):
    """The words of a page, below its heading bar."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8"), reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text.partition("<main")[2])).split())


def problem(reply, status):
    """The detail of an error, which must be problem+json."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    assert reply.json()["status"] == status
    return reply.json()["detail"]
