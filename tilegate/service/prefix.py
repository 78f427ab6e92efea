"""Serving under a path, such as `/tilegate`, of a host that a proxy shares with others."""

from dataclasses import dataclass

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .context import context_of


def prefix_of(request: Request) -> str:
    """Give what goes before each of the service's own paths in a page. It is empty, or has no slash at its end."""
    return context_of(request).path_prefix


def route_path(request: Request) -> str:
    """Give a request's path without the prefix."""
    return request.url.path.removeprefix(prefix_of(request))


@dataclass(frozen=True)
class PathPrefix:
    """Middleware that takes a path with the prefix or without it, and puts it on each `Location` that is a path.

    So a proxy may strip the prefix or pass it on, and a health check need not know it.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (prefix := prefix_of(Request(scope))):
            await self.app(scope, receive, send)
            return

        async def relocated(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("location", "").startswith("/"):
                    headers["location"] = prefix + headers["location"]
            await send(message)

        # In ASGI, a path includes the root that the application is mounted at.
        within: Scope = {"root_path": prefix, "path": _under(prefix, scope["path"])}
        if raw := scope.get("raw_path"):
            within["raw_path"] = _under(prefix, raw.decode("latin-1")).encode("latin-1")
        await self.app({**scope, **within}, receive, relocated)


def _under(prefix: str, path: str) -> str:
    if path == prefix:
        return f"{prefix}/"
    return path if path.startswith(f"{prefix}/") else prefix + path
