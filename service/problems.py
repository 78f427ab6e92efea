"""Every error, whoever raises it, as `application/problem+json` (RFC 9457)."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from tilegate.report.encoding import as_json

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(description="The status, in words.")
    status: int
    detail: str = Field(description="What is wrong with this request, for a person to read.")


def documented(reasons: Mapping[int | str, str]) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. Naming a `model` there would make FastAPI publish it as plain JSON."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": reason, "content": content} for status, reason in reasons.items()}


def explain(errors: Iterable[Mapping[str, Any]], within: str | None = None) -> str:
    """Pydantic's errors as one line. The input is left out: it may be an upload."""
    faults = []
    for error in errors:
        place = ".".join(str(step) for step in (within, *error["loc"]) if step is not None)
        faults.append(f"{place}: {error['msg'].removeprefix('Value error, ')}")
    return "; ".join(faults) + "."


def install(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return _reply(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return _reply(422, explain(error.errors()))

    @app.exception_handler(OperationalError)
    async def database_down(_: Request, error: OperationalError) -> Response:
        log.error("the database failed: %s", error.orig)
        return _reply(503, "The database is unavailable. Try again shortly.", {"Retry-After": "5"})

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return _reply(500, "The service broke while answering. Its log has the cause.")


def _reply(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(as_json(problem), status, headers, MEDIA_TYPE)
