"""An agent's calls to the service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import httpx
from pydantic import BaseModel, ValidationError

from tilegate.agent.protocol import Assignment, CheckIn, Claim
from tilegate.client.retries import Unavailable, attempt, detail_of
from tilegate.report.encoding import as_json
from tilegate.report.model import DeviceReport

TIMEOUT_SECONDS = 30


class Refused(Exception):
    """The service will not do what the agent asked, however often it is asked."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"The service refused the agent ({status}): {detail}")
        self.status = status


@dataclass(frozen=True)
class Link:
    """One device's connection to the service. Each method is one request, tried once."""

    url: str
    device: str
    token: str | None = field(default=None, repr=False)

    def check_in(self, check_in: CheckIn) -> None:
        self._ask("PUT", "", check_in)

    def claim(self) -> Claim:
        try:
            return Claim.model_validate_json(self._ask("POST", "/claim"))
        except ValidationError:
            raise Unavailable("The service's reply is not one of tilegate's.") from None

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
        """Send a request once. Each has its own connection, since a forked child may not share its parent's."""
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        content = None if body is None else as_json(body)
        with (
            httpx.Client(base_url=self.url, headers=headers, timeout=TIMEOUT_SECONDS, verify=_certificates()) as http,
            attempt(http, method, f"/v1/devices/{self.device}{path}", content=content) as response,
        ):
            if not response.is_success:
                raise Refused(response.status_code, detail_of(response) or response.reason_phrase)
            yield response


_certificates = cache(httpx.create_ssl_context)  # loading them takes longer than a request


def _path_of(run: Assignment) -> str:
    return f"/runs/{run.job}/{run.position}/{run.attempt}"
