"""Requests that are tried again while that may help, and errors in the service's own words."""

import ssl
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from tilegate.errors import Rejected

Json = dict[str, Any]
T = TypeVar("T")

REFUSALS = (401, 403, 404, 409, 413, 422)  # the statuses that are about the request, rather than about the service
BACKOFF = wait_exponential(0.25, max=10) + wait_random(0, 0.25)


class ServiceError(Exception):
    """The service gave no usable answer. A request that it refuses raises `Rejected` instead."""


class Unavailable(ServiceError):
    """Asking again later may work."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Transport:
    def __init__(self, url: str, token: str | None, patience: float, tell: Callable[[str], None]) -> None:
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise Rejected("The token holds characters that no token has.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Loading the authorities' certificates is slow. Plain HTTP gets a context that trusts nobody instead.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http://") else True
        self.http = httpx.Client(base_url=url, headers=headers, verify=trust, timeout=httpx.Timeout(300, connect=10))
        self.address, self.patience, self.tell = self.http.base_url.copy_with(userinfo=b""), patience, tell

    def ask(self, method: str, path: str, **details: Any) -> Json:
        """The request must be safe to repeat."""

        def once() -> Json:
            with self.stream(method, path, **details) as reply:
                if not (body := _json_object(reply)):
                    raise ServiceError(f"{self.address} does not answer like a tilegate service.")
                return body

        return self.patiently(once)

    def download(self, path: str, destination: Path) -> None:
        """The file appears whole or not at all."""
        draft = destination.with_name(f".{uuid.uuid4().hex}.part")

        def once() -> None:
            with self.stream("GET", path) as reply, draft.open("wb") as file:
                file.writelines(reply.iter_bytes())

        try:
            self.patiently(once)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)

    def patiently(self, action: Callable[[], T]) -> T:
        """Repeat an action until it works, or the pauses would add up to more than `patience` seconds."""
        retrying = Retrying(
            retry=retry_if_exception_type(Unavailable),
            wait=lambda state: max(BACKOFF(state), _failure(state).retry_after),
            stop=lambda state: state.idle_for + state.upcoming_sleep > self.patience,
            before_sleep=lambda state: self.tell(f"{_failure(state)} Trying again in {state.upcoming_sleep:.1f} s."),
            reraise=True,
        )
        return retrying(action)

    @contextmanager
    def stream(self, method: str, path: str, params: Json | None = None, **details: Any) -> Iterator[httpx.Response]:
        """One try, whose reply is a success and has yet to be read."""
        params = {key: value for key, value in (params or {}).items() if value is not None}
        try:
            with self.http.stream(method, path, params=params, **details) as reply:
                if not reply.is_success:
                    raise self._error(reply)
                yield reply
        except httpx.RequestError as problem:
            raise Unavailable(f"No answer from {self.address}: {str(problem).rstrip('.')}.") from None
        except UnicodeEncodeError:
            raise Rejected("A name or a label is not valid text.") from None

    def _error(self, reply: httpx.Response) -> Exception:
        detail = _json_object(reply).get("detail")
        if reply.status_code in REFUSALS and (detail or reply.status_code == 413):  # a proxy has a limit too
            return Rejected(str(detail or reply.reason_phrase))
        answer = f"{self.address} answered {reply.status_code} {reply.reason_phrase}."
        if reply.is_server_error or reply.status_code == 429:
            return Unavailable(f"{answer} {detail or ''}".strip(), _retry_after(reply))
        return ServiceError(f"{answer} {detail or 'It does not look like a tilegate service.'}")


def _failure(state: RetryCallState) -> Unavailable:
    problem = state.outcome and state.outcome.exception()
    assert isinstance(problem, Unavailable)
    return problem


def _retry_after(reply: httpx.Response) -> float:
    value = reply.headers.get("retry-after", "0")
    try:
        return float(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0


def _json_object(reply: httpx.Response) -> Json:
    reply.read()
    try:
        body = reply.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
