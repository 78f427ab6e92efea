"""Every error, whoever raises it, as `application/problem+json` (RFC 9457)."""

import errno
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tilegate.errors import Rejected
from tilegate.report.encoding import as_json
from tilegate.store.blobs.ownership import BlobLost, StorageFailed
from tilegate.store.database import NOT_MIGRATED, NotMigrated, ReadOnly
from tilegate.store.filters import BadCursor
from tilegate.store.history.models import Unknown
from tilegate.store.jobs.admission import QueueFull
from tilegate.store.jobs.state_machine import KeyReused
from tilegate.util.disks import NO_ROOM
from tilegate.util.validation import Invalid, describe

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[type[Exception], int] = {Unknown: 404, Rejected: 422, BadCursor: 422, KeyReused: 422, QueueFull: 429}

log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(description="The status, in words.")
    status: int
    detail: str = Field(description="What is wrong with this request, for a person to read.")


def documented(reasons: Mapping[int | str, str]) -> dict[int | str, dict[str, Any]]:
    """Make a route's `responses`. Naming a `model` there would make FastAPI publish it as plain JSON."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": reason, "content": content} for status, reason in reasons.items()}


LOST = documented({410: "A file that this needs is lost from the blob store, or damaged."})


def explain(error: Invalid, within: str = "") -> str:
    """Word what is wrong with a request as one sentence."""
    return f"{describe(error, within=within, whole='body')}."


def install(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return _reply(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return _reply(422, explain(error))

    async def refused_by_store(_: Request, error: Exception) -> Response:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return _reply(status, str(error), {"Retry-After": "10"} if status == 429 else None)

    for kind in STATUSES:
        app.add_exception_handler(kind, refused_by_store)

    @app.exception_handler(ClientDisconnect)
    async def cut_off(_: Request, __: Exception) -> Response:
        return _reply(400, "The upload was cut off.")

    @app.exception_handler(exc.OperationalError)
    @app.exception_handler(exc.TimeoutError)
    @app.exception_handler(OSError)
    async def failed(_: Request, error: Exception) -> Response:
        if (failure := storage_failure(error)) is None:
            raise error
        status, detail = failure
        return _reply(
            status, detail, {"Retry-After": "2"} if status == 503 and not _needs_the_operator(error) else None
        )

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return _reply(500, "The service broke while answering. Its log has the cause.")


def storage_failure(error: Exception) -> tuple[int, str] | None:
    """Log a failure of the database or of a disk, and give its status and its words. None for any other."""
    if isinstance(error, BlobLost):
        log.error("%s", error.strerror)
        return 410, f"It cannot be sent: {error.strerror}. Send the job's files again, and rerun it."
    if isinstance(error, exc.OperationalError | exc.TimeoutError):  # the second, when every connection is in use
        part = "database"
    elif isinstance(error, StorageFailed):
        part = "blob store"
    elif isinstance(error, OSError) and error.errno in NO_ROOM:  # uploads are spooled there
        part = "temporary folder"
    else:
        return None
    log.error("the %s failed: %s", part, error.__cause__ or error)
    advice = "" if _needs_the_operator(error) else " Try again shortly."
    return 503, outage(part, error) + advice


def _needs_the_operator(error: Exception) -> bool:
    return isinstance(error, NotMigrated) or _is_refused(error)


def _is_refused(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno == errno.EACCES


def outage(part: str, error: Exception) -> str:
    """Say how a part of the service has failed, without naming a host or a path."""
    if isinstance(error, NotMigrated):
        return NOT_MIGRATED
    if isinstance(error, ReadOnly):
        return f"The {part} is read-only."
    if isinstance(error, OSError) and _is_refused(error):
        return f"The {part} refuses the service: {error.strerror}."
    is_full = isinstance(error, OSError) and error.errno in NO_ROOM
    return f"The {part} is {'full' if is_full else 'unavailable'}."


def _reply(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(as_json(problem), status, headers, MEDIA_TYPE)
