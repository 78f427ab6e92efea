"""Reads a multipart body, and only a whole one."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import HTTPException, Request
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser


class _Parser(MultiPartParser):
    """Starlette's own takes a body that stops early, and leaves out the part that was cut."""

    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True

    async def parse(self) -> FormData:
        parts = await super().parse()
        if not self.has_ended:
            await parts.close()
            raise MultiPartException("The multipart body ends before its closing boundary, so a part may be lost.")
        return parts


@asynccontextmanager
async def whole_form(request: Request, max_files: int, max_fields: int) -> AsyncIterator[FormData]:
    """Give a request's parts, or raise a 400. Large files are spooled to disk, and deleted when the block ends."""
    try:
        async with aclosing(request.stream()) as stream:
            parts = await _Parser(request.headers, stream, max_files=max_files, max_fields=max_fields).parse()
    except MultiPartException as problem:
        raise HTTPException(400, problem.message) from None
    try:
        yield parts
    finally:
        await parts.close()
