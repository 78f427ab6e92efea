"""From a multipart body to a stored request. All of it is judged before any of it is kept."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from tilegate import targets
from tilegate.errors import Rejected
from tilegate.store.blobs import Blobs
from tilegate.store.request import JobOptions, JobRequest, Upload, confined, require_distinct

from .problems import explain

MAX_FILES = 1000
MAX_TEXT_BYTES = 2**20  # for the parts that the API itself parses

_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "array", "items": _FILE}
PARTS: dict[str, dict[str, Any]] = {
    "graph": {**_FILE, "description": "An ONNX model, or a module in tilegate's JSON form."},
    "weights": {**_FILES, "description": "External data. A part's file name is its path from the graph's folder."},
    "inputs": {**_FILES, "description": "One `.npz` for each input set. Without any, inputs are generated."},
    "expected": {**_FILES, "description": "One `.npz` of expected outputs for each input set."},
    "target": {**_FILE, "description": "A target's TOML file, in place of a built-in one."},
    "options": {"$ref": "#/components/schemas/JobOptions"},
}
# The route reads its own body, to limit it and to take `options` as a field or a file, so it describes it too.
REQUEST_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {"type": "object", "required": ["graph"], "properties": PARTS, "additionalProperties": False},
            "encoding": {"options": {"contentType": "application/json"}},
        }
    },
}


@asynccontextmanager
async def read_form(request: Request, max_bytes: int) -> AsyncIterator[FormData]:
    """The request's parts. Large files are spooled to disk, and deleted when the block ends."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, "Send multipart/form-data, with the model as the file part `graph`.")
    try:
        async with _limited(request, max_bytes).form(max_files=MAX_FILES, max_fields=len(PARTS)) as form:
            yield form
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None


def keep(form: FormData, blobs: Blobs) -> JobRequest:
    """Store the files of a valid form, or raise a 422 that names the part at fault."""
    try:
        _require_known_parts(form)
        options = _options(form)
        _require_target(form, options)
        files = {part: _named_files(form, part) for part in PARTS if part != "options"}
        require_distinct(name for name, _ in files["graph"] + files["weights"])
    except ValidationError as problem:
        raise HTTPException(422, explain(problem.errors(), within="options")) from None
    except (ValueError, Rejected) as problem:
        raise HTTPException(422, f"{str(problem).rstrip('.')}.") from None
    kept = {part: [Upload(name=name, digest=blobs.put(file.file)) for name, file in files[part]] for part in files}
    return JobRequest(
        options=options,
        graph=kept["graph"][0],
        weights=kept["weights"],
        inputs=kept["inputs"],
        expected=kept["expected"],
        target=next(iter(kept["target"]), None),
    )


def _limited(request: Request, max_bytes: int) -> Request:
    too_large = HTTPException(413, f"The request is larger than this service's limit of {max_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    received = 0

    async def receive() -> Message:  # a chunked body declares no length
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise too_large
        return message

    return Request(request.scope, receive)


def _require_known_parts(form: FormData) -> None:
    for part in form:
        if part not in PARTS:
            raise ValueError(f"There is no part {part!r}. The parts are {', '.join(PARTS)}")
        if PARTS[part].get("type") != "array" and len(form.getlist(part)) > 1:
            raise ValueError(f"{part}: send only one")
    if "graph" not in form:
        raise ValueError("graph: this part is required")


def _options(form: FormData) -> JobOptions:
    return JobOptions.model_validate_json(_text(form, "options") or b"{}")


def _require_target(form: FormData, options: JobOptions) -> None:
    if "target" not in form:
        targets.builtin(options.target)
    elif "target" in options.model_fields_set:
        raise ValueError("target: send a file or name one in the options, not both")
    elif isinstance(form["target"], str):
        raise ValueError("target: must be a TOML file. Name a built-in target in the options")
    else:
        targets.parse(_text(form, "target"))


def _text(form: FormData, part: str) -> bytes:
    value = form.get(part, "")
    if isinstance(value, str):
        return value.encode()
    content = value.file.read(MAX_TEXT_BYTES + 1)
    value.file.seek(0)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"{part}: is larger than {MAX_TEXT_BYTES:,} bytes")
    return content


def _named_files(form: FormData, part: str) -> list[tuple[str, UploadFile]]:
    files = []
    for value in form.getlist(part):
        if isinstance(value, str):
            raise ValueError(f"{part}: must be a file, with a file name (in curl, -F {part}=@PATH)")
        name = value.filename or ""
        if part != "weights":  # only the weights' folders mean anything here; some clients send a whole path
            name = name.replace("\\", "/").rpartition("/")[2] or part
        try:
            files.append((confined(name), value))
        except ValueError as problem:
            raise ValueError(f"{part}: {problem}") from None
    return files
