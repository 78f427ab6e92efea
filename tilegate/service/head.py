"""`HEAD` for every route that has `GET`, which FastAPI does not give."""

import asyncio
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send


@dataclass(frozen=True)
class HeadAsGet:
    """Middleware that runs a `HEAD` as a `GET`, and hangs up once it has the headers, so that no stream is run out."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "HEAD":
            await self.app(scope, receive, send)
            return

        async def headers_only(message: Message) -> None:
            if message["type"] == "http.response.start":
                await send(message)
                await send({"type": "http.response.body"})  # from now on, `receive` says that the client has gone
            else:
                await asyncio.sleep(0)  # where a stream is cancelled

        # Only for a server of this version does Starlette watch `receive` while it streams.
        asgi = {**scope.get("asgi", {}), "spec_version": "2.3"}
        await self.app({**scope, "method": "GET", "asgi": asgi}, receive, headers_only)
