"""A whole listing as one streamed file. It is read a page at a time, so it holds neither memory nor a transaction."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

from fastapi.responses import StreamingResponse

from tilegate.store.views import Page, View

Format = Literal["csv", "jsonl"]
ViewT = TypeVar("ViewT", bound=View)

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
DOCUMENTED: dict[int | str, dict[str, Any]] = {200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}}}
PAGE_SIZE = 500


def export(
    name: str, model: type[ViewT], format: Format, page: Callable[[int, str | None], Page[ViewT]]
) -> StreamingResponse:
    def chunks(current: Page[ViewT]) -> Iterator[str]:
        if format == "csv":
            yield _csv([[field.alias or key for key, field in model.model_fields.items()]])
        while True:
            if format == "csv":
                yield _csv(item.model_dump(mode="json").values() for item in current.items)
            else:
                yield "".join(f"{item.model_dump_json()}\n" for item in current.items)
            if current.next is None:
                return
            current = page(PAGE_SIZE, current.next)

    first = page(PAGE_SIZE, None)  # before the status is sent, so that a failure can still be told
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingResponse(chunks(first), 200, headers, MEDIA_TYPES[format])


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | bool):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run these as formulas. An apostrophe gets one too, so that taking one off always undoes this.
    risky = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r'")))
    return f"'{value}" if risky else value
