"""The limit on a request's body, for every route. It is applied as the body arrives, before any of it is parsed."""

from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .context import context_of

MAX_JSON_BYTES = 32 * 2**20  # it is parsed in memory; the largest batch takes about a third of this


@dataclass(frozen=True)
class BodyLimit:
    """Middleware that answers 413 once a body is too large."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def limited() -> Message:
            nonlocal received
            request = Request(scope)
            limit = _limit(request)
            if int(request.headers.get("content-length", 0)) <= limit:
                message = await receive()
                received += len(message.get("body", b""))  # a chunked body declares no length
                if received <= limit:
                    return message
            raise HTTPException(413, f"The request is larger than this service's limit of {limit:,} bytes.")

        await self.app(scope, limited if scope["type"] == "http" else receive, send)


def streaming(request: Request) -> Request:
    """Allow this request the limit of an upload. The caller undertakes not to hold its body in memory."""
    request.scope["tilegate.streaming"] = True
    return request


def _limit(request: Request) -> int:
    largest = context_of(request).max_body_bytes
    return largest if "tilegate.streaming" in request.scope else min(largest, MAX_JSON_BYTES)
