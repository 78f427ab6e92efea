"""An agent's calls to the service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import httpx
from pydantic import BaseModel, ValidationError

from tilegate.agent.protocol import Assignment, CheckIn, Claim
from tilegate.report.encoding import as_json
from tilegate.report.model import DeviceReport

TIMEOUT_SECONDS = 30


class Unavailable(Exception):
    """Asking again later may work."""


class Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"The service refused the agent ({status}): {detail}")
        self.status = status


@dataclass(frozen=True)
class Link:
    url: str
    device: str
    token: str | None = field(default=None, repr=False)

    def check_in(self, check_in: CheckIn) -> None:
        self._ask("PUT", "", check_in)

    def claim(self) -> Claim:
        try:
            return Claim.model_validate_json(self._ask("POST", "/claim"))
        except ValidationError:
            raise Unavailable("its reply is not one of tilegate's") from None

    def download(self, run: Assignment, path: Path) -> None:
        with self._request("GET", f"{_path_of(run)}/order") as response, path.open("wb") as file:
            file.writelines(response.iter_bytes())

    def renew(self, run: Assignment) -> None:
        self._ask("POST", f"{_path_of(run)}/renew")

    def finish(self, run: Assignment, report: DeviceReport) -> None:
        self._ask("PUT", f"{_path_of(run)}/report", report)

    def _ask(self, method: str, path: str, body: BaseModel | None = None) -> bytes:
        with self._request(method, path, body) as response:
            return response.read()

    @contextmanager
    def _request(self, method: str, path: str, body: BaseModel | None = None) -> Iterator[httpx.Response]:
        """A connection of its own each time, since a forked child may not share one with its parent."""
        url = f"{self.url.rstrip('/')}/v1/devices/{self.device}{path}"
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        content = None if body is None else as_json(body)
        try:
            with httpx.stream(
                method, url, content=content, headers=headers, timeout=TIMEOUT_SECONDS, verify=_certificates()
            ) as response:
                if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                    raise Unavailable(_detail(response))
                if not response.is_success:
                    raise Refused(response.status_code, _detail(response))
                yield response
        except httpx.HTTPError as problem:
            raise Unavailable(str(problem) or type(problem).__name__) from None


_certificates = cache(httpx.create_ssl_context)  # loading them takes longer than a request


def _path_of(run: Assignment) -> str:
    return f"/runs/{run.job}/{run.position}/{run.attempt}"


def _detail(response: httpx.Response) -> str:
    response.read()
    try:
        return str(response.json()["detail"])
    except (ValueError, LookupError, TypeError):
        return response.reason_phrase
