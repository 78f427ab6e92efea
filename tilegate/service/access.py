"""Who is asking, and what they may see. A route says which scope it needs by the type of a parameter:

    def cancel_job(id: str, who: Submitter) -> Job: ...

A service that has never had a token is open to all, but only from its own machine's pages: see `same_site`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Self
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from sqlalchemy.exc import SQLAlchemyError

from tilegate.store.tokens import UNREAD, Keyring, Token, TokenScope

from .context import context_of
from .dashboard.cookies import secret_in_cookie
from .prefix import route_path
from .problems import documented

GRANTS: dict[TokenScope, set[TokenScope]] = {
    "read": {"read"},
    "submit": {"submit", "read"},
    "agent": {"agent"},
    "admin": {"admin", "agent", "submit", "read"},
}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
REFUSALS = documented({401: "The token is missing, unknown or revoked.", 403: "The token does not allow this."})


@dataclass(frozen=True)
class Principal:
    """Whoever made a request, and what they may do."""

    name: str
    scopes: frozenset[TokenScope]
    projects: frozenset[str] | None  # None for all

    @classmethod
    def of(cls, token: Token) -> Self:
        scopes = frozenset(granted for scope in token.scopes for granted in GRANTS[scope])
        return cls(token.name, scopes, None if token.projects is None else frozenset(token.projects))

    def sees(self, project: str) -> bool:
        """Tell whether a stored thing of this project may be shown. If not, answer 404, as if it did not exist."""
        return self.projects is None or project in self.projects

    def require(self, project: str | None) -> None:
        """Raise a 403 unless the token is for a project that the request itself names."""
        if project is not None and not self.sees(project):
            raise HTTPException(403, f"The token is not for the project {project!r}.")


ANONYMOUS = Principal("anonymous", frozenset(GRANTS), None)


class Identify(HTTPBearer):
    """The dependency that finds the principal. Being an `HTTPBearer` puts the scheme in the specification."""

    async def __call__(self, request: Request) -> Principal:  # type: ignore[override]
        if bearer := await super().__call__(request):
            return await principal_for(request, bearer.credentials)
        # Cookies ignore ports, so one may be left from another service on this host. Without tokens it means nothing.
        return await principal_for(request, None if (await _keyring(request)).empty else secret_in_cookie(request))


identify = Identify(scheme_name="token", auto_error=False)


async def principal_for(request: Request, secret: str | None) -> Principal:
    """Find whom a secret stands for, wherever in the request it came. Raises a 401."""
    context, keyring = context_of(request), await _keyring(request)
    if keyring.empty and context.may_be_anonymous and not secret:
        return ANONYMOUS
    if secret and not keyring.find(secret):  # it may be newer than the keyring
        keyring = await run_in_threadpool(context.store.tokens.reload)
    if secret and (token := keyring.find(secret)):
        return Principal.of(token)
    reason = "The token is unknown or revoked." if secret else "Send a token, as `Authorization: Bearer TOKEN`."
    raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})


def needs(scope: TokenScope) -> Callable[..., Awaitable[Principal]]:
    async def principal(who: Annotated[Principal, Depends(identify)]) -> Principal:
        if scope not in who.scopes:
            raise HTTPException(403, f"The token lacks the scope `{scope}`.")
        return who

    return principal


Reader = Annotated[Principal, Depends(needs("read"))]
Submitter = Annotated[Principal, Depends(needs("submit"))]
Agent = Annotated[Principal, Depends(needs("agent"))]
Admin = Annotated[Principal, Depends(needs("admin"))]


async def same_site(request: Request) -> None:
    """Keep other sites' pages out. One can post here from a user's browser, or point a name of its own here."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    allowed = context_of(request).allowed_hosts
    if origin and origin.partition("://")[2] != host and _host_name(origin) not in allowed:
        raise HTTPException(403, "The request comes from another site's page.")
    reached_at = (request.scope.get("server") or [""])[0]
    if _host_name(f"//{host}") not in (*LOOPBACK, reached_at, *allowed) and (await _keyring(request)).empty:
        raise HTTPException(403, "Without tokens, the service answers only to its address and to each --allowed-host.")


async def _keyring(request: Request) -> Keyring:
    tokens = context_of(request).store.tokens
    if not tokens.keyring.stale:
        return tokens.keyring
    try:
        return await run_in_threadpool(tokens.reload)
    except SQLAlchemyError:
        if tokens.keyring is UNREAD or route_path(request) != "/metrics":
            raise
        return tokens.keyring  # an outage is when the metrics are wanted most


def _host_name(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
