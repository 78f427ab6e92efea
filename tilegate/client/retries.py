"""Decides which failures of an HTTP request may pass, and tries it again. The client and the agent share this."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

Json = dict[str, Any]
Tell = Callable[[str], None]
T = TypeVar("T")

BACKOFF = wait_exponential(0.25, max=10) + wait_random(0, 0.25)


class ServiceError(Exception):
    """The service gave no usable answer. A request that it refuses raises `Rejected` instead."""


class Unavailable(ServiceError):
    """The service is away or full, so asking again later may work."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@contextmanager
def attempt(http: httpx.Client, method: str, path: str, **details: Any) -> Iterator[httpx.Response]:
    """Send a request once, and give the unread reply. Raises `Unavailable` for any failure that may pass."""
    try:
        with http.stream(method, path, **details) as reply:
            if reply.is_server_error or reply.status_code == httpx.codes.TOO_MANY_REQUESTS:
                raise Unavailable(f"{status_line(http, reply)} {detail_of(reply)}".strip(), _retry_after(reply))
            yield reply
    except httpx.RequestError as problem:
        cause = str(problem).rstrip(".") or type(problem).__name__
        raise Unavailable(f"No answer from {address_of(http)}: {cause}.") from None


def with_retries(action: Callable[[], T], patience: float, tell: Tell) -> T:
    """Repeat an action with backoff until it works, or the pauses would add up to more than `patience` seconds."""
    return _retry(
        action,
        wait=lambda state: max(BACKOFF(state), _failure(state).retry_after),
        stop=lambda state: state.idle_for + state.upcoming_sleep > patience,
        tell=tell,
    )


def with_steady_retries(action: Callable[[], T], seconds: float, pause: float, tell: Tell = lambda line: None) -> T:
    """Repeat an action at a fixed pace until it works, or `seconds` have passed. A lease leaves no time to back off."""
    deadline = time.monotonic() + seconds
    return _retry(action, wait=lambda _: pause, stop=lambda _: time.monotonic() >= deadline, tell=tell)


def address_of(http: httpx.Client) -> httpx.URL:
    """Give a service's address without any password, for a message."""
    return http.base_url.copy_with(userinfo=b"")


def status_line(http: httpx.Client, reply: httpx.Response) -> str:
    return f"{address_of(http)} answered {reply.status_code} {reply.reason_phrase}."


def detail_of(reply: httpx.Response) -> str:
    """Read the service's own words from an error. A proxy's error has none."""
    return str(json_object(reply).get("detail") or "")


def json_object(reply: httpx.Response) -> Json:
    """Read a reply as a JSON object. Any other body gives an empty one."""
    reply.read()
    try:
        body = reply.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _retry(
    action: Callable[[], T], wait: Callable[[RetryCallState], float], stop: Callable[[RetryCallState], bool], tell: Tell
) -> T:
    retrying = Retrying(
        retry=retry_if_exception_type(Unavailable),
        wait=wait,
        stop=stop,
        before_sleep=lambda state: tell(f"{_failure(state)} Trying again in {state.upcoming_sleep:.1f} s."),
        reraise=True,
    )
    return retrying(action)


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
