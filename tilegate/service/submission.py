"""From a submission's body to a request. All of it is judged before any of it is kept."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from fastapi import HTTPException
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from tilegate import targets
from tilegate.errors import Rejected
from tilegate.store.blobs.ownership import BlobOwnership
from tilegate.store.jobs.request import MAX_BATCH, JobOptions, JobRequest, JobSpec, Upload, confined, require_distinct
from tilegate.util.identity import PLUGIN_GROUP

from .access import Principal
from .limits import MAX_VALUES, count_values
from .problems import explain

MAX_TEXT_BYTES = 2**20  # for the parts that the API itself parses

_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "array", "items": _FILE}
_SHARED: dict[str, dict[str, Any]] = {
    "weights": {**_FILES, "description": "External data. A part's file name is its path from the graph's folder."},
    "inputs": {**_FILES, "description": "One `.npz` for each input set. Without any, inputs are generated."},
    "expected": {**_FILES, "description": "One `.npz` of expected outputs for each input set."},
    "target": {**_FILE, "description": "A target's TOML file, in place of a built-in one."},
    "options": {"$ref": "#/components/schemas/JobOptions"},
}
_WITH_FOLDERS = ("weights", "snapshots")


@dataclass(frozen=True)
class Form:
    """The parts that a route takes."""

    subject: str  # the one that is required
    parts: dict[str, dict[str, Any]]

    @property
    def documented(self) -> dict[str, Any]:
        """The route's body, for OpenAPI.

        The route reads its own body, to limit it and to take `options` as a field or a file.
        """
        form = {"type": "object", "required": [self.subject], "properties": self.parts, "additionalProperties": False}
        content = {
            "multipart/form-data": {"schema": form, "encoding": {"options": {"contentType": "application/json"}}},
            "application/json": {"schema": {"$ref": "#/components/schemas/JobSpec"}},
        }
        return {"requestBody": {"required": True, "content": content}}

    def from_parts(self, given: FormData, who: Principal, ownership: BlobOwnership) -> JobRequest:
        """Store the files of a valid form, or raise a 422 that names the part at fault."""
        with _as_422(within="options"):
            self._require_known_parts(given)
            options = JobOptions.model_validate_json(_text(given, "options") or b"{}")
            who.require(options.project)
            if self is not REPORT:
                _require_target(given, options)
            files = {part: _named_files(given, part) for part in given if part != "options"}
            require_distinct(name for name, _ in files[self.subject] + files.get("weights", []))
        fields: dict[str, Any] = {}
        for part, named in files.items():
            kept = [Upload(name=name, digest=ownership.keep(options.project, file.file)) for name, file in named]
            fields[part] = kept if self.parts[part]["type"] == "array" else kept[0]
        return JobRequest.of(JobSpec(options=options, **fields))

    def from_json(self, body: bytes, who: Principal) -> JobRequest:
        with _as_422():
            spec = JobSpec.model_validate_json(body)
            _require_small("options", spec.options.model_dump_json(exclude_unset=True).encode())
            if not getattr(spec, self.subject):
                raise ValueError(f"{self.subject}: this route requires it")
        require_allowed([spec], who)
        return JobRequest.of(spec)

    def _require_known_parts(self, given: FormData) -> None:
        parts = self.parts
        for part in given:
            if part not in parts:
                raise ValueError(f"There is no part {part!r}. The parts are {', '.join(parts)}")
            if parts[part].get("type") != "array" and len(given.getlist(part)) > 1:
                raise ValueError(f"{part}: send only one")
        if self.subject not in given:
            raise ValueError(f"{self.subject}: this part is required")


_GRAPH = {**_FILE, "description": "An ONNX or TFLite model, or a module in tilegate's JSON form."}
_SNAPSHOTS = {**_FILES, "description": "The files of a trace. A part's file name is its path in it."}
_REPORT = {**_FILE, "description": "A report, as `--report` writes it."}
_DETAILS = {**_FILE, "description": "Its `details.zip`, which holds the IR for its pages."}
CHECK = Form("graph", {"graph": _GRAPH} | _SHARED)
TRACE = Form("snapshots", {"snapshots": _SNAPSHOTS} | _SHARED)
REPORT = Form("report", {"report": _REPORT, "details": _DETAILS, "options": _SHARED["options"]})


def require_allowed(specs: Iterable[JobSpec], who: Principal) -> None:
    """Refuse jobs of a project that is not the caller's, or for an unknown target.

    A target that is a blob is left for the worker to judge, like the graph. An upload's is only a label.
    """
    for spec in specs:
        who.require(spec.options.project)
        if not (spec.target or spec.report):
            require_installed(spec.options.target)


def require_small_jobs(batch: Any) -> Any:
    """Hold each job of a batch, before it is validated, to the limits of one that is sent alone."""
    if not isinstance(batch, dict):
        return batch
    if len(batch) > MAX_VALUES:
        raise ValueError(f"has more than {MAX_VALUES:,} fields")
    jobs = batch.get("jobs")
    for number, job in enumerate(jobs[:MAX_BATCH] if isinstance(jobs, list) else ()):
        if count_values(_as_json(job)) > MAX_VALUES:
            raise ValueError(f"jobs.{number}: has more than {MAX_VALUES:,} values")
        if isinstance(job, dict):
            _require_small(f"jobs.{number}.options", _as_json(job.get("options")))
    return batch


def _as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _require_small(part: str, text: bytes) -> None:
    if len(text) > MAX_TEXT_BYTES:
        raise ValueError(f"{part}: is larger than {MAX_TEXT_BYTES:,} bytes")
    if count_values(text) > MAX_VALUES:
        raise ValueError(f"{part}: has more than {MAX_VALUES:,} values")


@cache  # a name that is refused is not cached
def require_installed(target: str) -> None:
    if target in targets.builtin_names() or not entry_points(group=PLUGIN_GROUP):
        targets.builtin(target)
    else:
        from tilegate.driver.registry import Registry  # it brings the whole compiler

        Registry.load().named_target(target)


@contextmanager
def _as_422(within: str = "") -> Iterator[None]:
    try:
        yield
    except ValidationError as problem:
        raise HTTPException(422, explain(problem, within)) from None
    except (ValueError, Rejected) as problem:
        raise HTTPException(422, f"{str(problem).rstrip('.')}.") from None


def _require_target(form: FormData, options: JobOptions) -> None:
    if "target" not in form:
        require_installed(options.target)
    elif "target" in options.model_fields_set:
        raise ValueError("target: send a file or name one in the options, not both")
    elif isinstance(form["target"], str):
        raise ValueError("target: must be a TOML file. Name a built-in target in the options")
    else:
        targets.parse(_text(form, "target"))


def _text(form: FormData, part: str) -> bytes:
    value = form.get(part, "")
    content = value.encode() if isinstance(value, str) else value.file.read(MAX_TEXT_BYTES + 1)
    _require_small(part, content)
    return content


def _named_files(form: FormData, part: str) -> list[tuple[str, UploadFile]]:
    files = []
    for value in form.getlist(part):
        if isinstance(value, str):
            raise ValueError(f"{part}: must be a file, with a file name (in curl, -F {part}=@PATH)")
        name = value.filename or ""
        if part not in _WITH_FOLDERS:  # some clients send a whole path
            name = name.replace("\\", "/").rpartition("/")[2] or part
        try:
            files.append((confined(name), value))
        except ValueError as problem:
            raise ValueError(f"{part}: {problem}") from None
    return files
