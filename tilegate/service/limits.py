"""The limits on a request's body, for every route. They are applied as it arrives, before any of it is parsed."""

from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .context import context_of

MAX_JSON_BYTES = 32 * 2**20  # it is parsed in memory; the largest batch takes about a third of this
# Parsed, `{}` takes thirty times its bytes, and an error about it hundreds, so bytes alone do not bound the memory.
MAX_VALUES, MAX_VALUES_IN_A_BATCH = 100_000, 2_000_000


@dataclass(frozen=True)
class BodyLimit:
    """Middleware that answers 413 once a body is too large."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = values = 0

        async def limited() -> Message:
            nonlocal received, values
            request = Request(scope)
            _require_bytes(request, int(request.headers.get("content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))  # a chunked body declares no length
            _require_bytes(request, received)
            if not _is_streaming(request):
                values += count_values(message.get("body", b""))
                _require_values(request, values)
            return message

        await self.app(scope, limited if scope["type"] == "http" else receive, send)


def streaming(request: Request) -> Request:
    """Allow this request the limit of an upload. The caller undertakes not to hold its body in memory."""
    request.scope["tilegate.streaming"] = True
    return request


def count_values(json: bytes) -> int:
    """Bound the values in a piece of JSON without parsing it. Each but the first follows a comma or a bracket."""
    return sum(map(json.count, (b",", b"[", b"{")))


def _is_streaming(request: Request) -> bool:
    return "tilegate.streaming" in request.scope


def _require_bytes(request: Request, count: int) -> None:
    largest = context_of(request).max_body_bytes
    limit = largest if _is_streaming(request) else min(largest, MAX_JSON_BYTES)
    if count > limit:
        raise HTTPException(413, f"The request is larger than this service's limit of {limit:,} bytes.")


def _require_values(request: Request, count: int) -> None:
    is_a_batch = getattr(request.scope.get("route"), "name", None) == "submit_batch"
    limit = MAX_VALUES_IN_A_BATCH if is_a_batch else MAX_VALUES
    if count > limit:
        raise HTTPException(413, f"The request's JSON has more than this service's limit of {limit:,} values.")
