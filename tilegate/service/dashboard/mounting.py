"""Puts the dashboard into the application."""

from collections.abc import Awaitable
from typing import cast

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ..prefix import route_path
from . import builds, campaigns, devices, job, jobs, login, overview, rules, trends, uploads
from .page_helpers import error_page
from .rendering import STATIC_PACKAGES


def mount(app: FastAPI) -> None:
    """Call it after the API's error handlers are installed."""
    for resource in (overview, builds, jobs, job, trends, campaigns, devices, rules, uploads, login):
        app.include_router(resource.router)
    app.mount("/static", StaticFiles(packages=[(package, "static") for package in STATIC_PACKAGES]))
    as_problem = app.exception_handlers[HTTPException]

    @app.exception_handler(404)
    async def not_found(request: Request, error: HTTPException) -> Response:
        if "text/html" in request.headers.get("accept", "") and not route_path(request).startswith("/v1/"):
            return error_page(request, 404, "There is no page at this address.")
        return await cast(Awaitable[Response], as_problem(request, error))
