"""What the routes need from the running service."""

from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Annotated

from fastapi import Depends, Request

from tilegate.store.store import Store

from .watcher import Watcher


@dataclass(frozen=True)
class Context:
    """The store and the settings of one API process."""

    store: Store
    max_body_bytes: int
    may_be_anonymous: bool = True  # while the service has never had a token
    allowed_hosts: tuple[str, ...] = ()  # its names, beyond its address
    path_prefix: str = ""  # such as "/tilegate", where a proxy serves it
    closing: Event = field(default_factory=Event)  # set when the server is told to stop

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.store.activity, self.closing)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _context(request: Request) -> Context:  # FastAPI would give a plain function a thread
    return context_of(request)


Service = Annotated[Context, Depends(_context)]
