"""What every page's route shares: who is looking, the reply's headers, and errors as pages."""

import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import BeforeValidator
from starlette.exceptions import HTTPException

from tilegate.report.html.rendering import address, render
from tilegate.store.dashboard_queries import DashboardQueries
from tilegate.store.jobs.request import Label
from tilegate.store.store import Store
from tilegate.store.tokens import Projects

from ..access import ANONYMOUS, Principal, Reader
from ..context import context_of
from ..prefix import prefix_of, route_path
from ..problems import STATUSES, explain, storage_failure
from .cookies import csrf_token, remembered
from .rendering import environment

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Choice = Annotated[Label | None, BeforeValidator(lambda text: text or None)]  # a form sends an empty field too

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Visit:
    """One request for a page, by someone who may read."""

    request: Request
    who: Principal

    @property
    def store(self) -> Store:
        return context_of(self.request).store

    @property
    def queries(self) -> DashboardQueries:
        return DashboardQueries(self.store.database)

    def scope(self, project: str | None) -> Projects:
        """Choose the one project that the address names, or else all that the visitor may see."""
        self.who.require(project)
        return [project] if project else self.who.projects

    def page(self, template: str, **values: Any) -> Response:
        return page(self.request, template, self.who, **values)


async def _visit(request: Request, who: Reader) -> Visit:
    request.state.who = who  # for an error page's heading
    return Visit(request, who)


Visitor = Annotated[Visit, Depends(_visit)]


def page(request: Request, template: str, who: Principal | None, status: int = 200, **values: Any) -> Response:
    signed_in = who is not None and who is not ANONYMOUS and remembered(request) is not None
    frame = {"who": who, "signed_in": signed_in, "csrf": csrf_token(request), "origin": str(request.base_url)[:-1]}
    frame["upload"] = _upload_dialog(request, who, values.get("project") or request.query_params.get("project"))
    site = environment(prefix_of(request))
    return HTMLResponse(render(site, f"site/{template}.html", **frame, **values), status, HEADERS)


def error_page(request: Request, status: int, detail: str) -> Response:
    who = getattr(request.state, "who", None)
    return page(request, "error", who, status, title=HTTPStatus(status).phrase, code=status, detail=detail)


def redirect(to: str) -> Response:
    """Lead to one of the service's paths, which is given without the prefix."""
    return RedirectResponse(to, 303, HEADERS)


def _upload_dialog(request: Request, who: Principal | None, project: str | None) -> str | None:
    """Give the address of the dialog for a drop on this project's page. None if the visitor may not submit."""
    if who is None or "submit" not in who.scopes:
        return None
    return address(f"{prefix_of(request)}/upload-dialog", project=project if project and who.sees(project) else None)


class PageRoute(APIRoute):
    """A route whose errors are pages."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                return await handle(request)
            except Exception as problem:
                status, detail = _explained(problem)
            if status == 401:
                here = route_path(request) + (f"?{request.url.query}" if request.url.query else "")
                return redirect(address("/sign-in", next=here if here != "/" else None))
            return error_page(request, status, detail)

        return handle_as_page


def _explained(problem: Exception) -> tuple[int, str]:
    if isinstance(problem, HTTPException):
        return problem.status_code, problem.detail
    if isinstance(problem, RequestValidationError):
        return 422, f"The address cannot be used. {explain(problem)}"
    for kind, status in STATUSES.items():
        if isinstance(problem, kind):
            return status, str(problem)
    if failure := storage_failure(problem):
        return failure
    log.error("a page failed", exc_info=problem)
    return 500, "The service broke while making this page. Its log has the cause."


def page_router() -> APIRouter:
    return APIRouter(route_class=PageRoute, include_in_schema=False)
