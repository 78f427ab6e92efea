"""An HTTP server on loopback that gives prepared replies in turn, and keeps the requests."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if reply := self.server.replies.pop(0):
            status, headers, content = reply
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@contextmanager
def canned(*replies):
    """A reply is a status, headers and a JSON value, or None to hang up. Yields the address and the requests."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.requests = list(replies), []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.requests
        finally:
            server.shutdown()
