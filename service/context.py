"""What the routes need from the running service."""

from dataclasses import dataclass, field
from threading import Event
from typing import Annotated

from fastapi import Depends, Request

from tilegate.store.store import Store


@dataclass(frozen=True)
class Context:
    store: Store
    max_body_bytes: int
    closing: Event = field(default_factory=Event)  # set when the server is told to stop


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Service = Annotated[Context, Depends(_context)]
