"""Requests that are tried again while that may help, and errors in the service's own words."""

import ssl
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

from tilegate.client import retries
from tilegate.client.retries import Json, ServiceError
from tilegate.errors import Rejected

REFUSALS = (401, 403, 404, 409, 413, 422)  # the statuses that are about the request, rather than about the service

T = TypeVar("T")


class Transport:
    """The client's HTTP connection."""

    def __init__(self, url: str, token: str | None, patience: float, tell: Callable[[str], None]) -> None:
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise Rejected("The token holds characters that no token has.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Loading the authorities' certificates is slow. Plain HTTP gets a context that trusts nobody instead.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http://") else True
        self.http = httpx.Client(base_url=url, headers=headers, verify=trust, timeout=httpx.Timeout(300, connect=10))
        self.address, self.patience, self.tell = retries.address_of(self.http), patience, tell

    def ask(self, method: str, path: str, **details: Any) -> Json:
        """Send a request, with retries, and return its JSON. It must be safe to repeat."""

        def once() -> Json:
            with self.stream(method, path, **details) as reply:
                if not (body := retries.json_object(reply)):
                    raise ServiceError(f"{self.address} does not answer like a tilegate service.")
                return body

        return self.with_retries(once)

    def download(self, path: str, destination: Path) -> None:
        """Save a reply in a file, with retries. The file appears whole or not at all."""
        draft = destination.with_name(f".{uuid.uuid4().hex}.part")

        def once() -> None:
            with self.stream("GET", path) as reply, draft.open("wb") as file:
                file.writelines(reply.iter_bytes())

        try:
            self.with_retries(once)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)

    def with_retries(self, action: Callable[[], T]) -> T:
        """Repeat an action until it works, or the pauses would add up to more than `patience` seconds."""
        return retries.with_retries(action, self.patience, self.tell)

    @contextmanager
    def stream(self, method: str, path: str, params: Json | None = None, **details: Any) -> Iterator[httpx.Response]:
        """Send a request once, and give its unread reply. Anything but a success raises."""
        params = {key: value for key, value in (params or {}).items() if value is not None}
        try:
            with retries.attempt(self.http, method, path, params=params, **details) as reply:
                if not reply.is_success:
                    raise self._error(reply)
                yield reply
        except UnicodeEncodeError:
            raise Rejected("A name or a label is not valid text.") from None

    def _error(self, reply: httpx.Response) -> Exception:
        detail = retries.detail_of(reply)
        if reply.status_code in REFUSALS and (detail or reply.status_code == 413):  # a proxy has a limit too
            return Rejected(detail or reply.reason_phrase)
        detail = detail or "It does not look like a tilegate service."
        return ServiceError(f"{retries.status_line(self.http, reply)} {detail}")
