"""A client of the HTTP service."""

import json
import mmap
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import httpx

from tilegate.errors import Rejected
from tilegate.report import PassReport, Progress, Report

PATIENCE_SECONDS = 60.0  # how long `wait` puts up with a service that is restarting
REFUSALS = (413, 422)  # the statuses that are about the job, rather than about the service


class ServiceError(Exception):
    """The service gave no usable answer. A job that it refuses raises `Rejected` instead."""


class Unavailable(ServiceError):
    """Asking again later may work."""


class Client:
    def __init__(self, url: str) -> None:
        self._http = httpx.Client(base_url=url, timeout=httpx.Timeout(300, connect=10))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(
        self,
        graph: Path,
        inputs: Sequence[Path] = (),
        expected: Sequence[Path] = (),
        *,
        target_file: Path | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> str:
        """Stream a graph to the service, with the weights that lie beside it. Returns the job's id."""
        named = {
            "graph": [graph],
            "inputs": inputs,
            "expected": expected,
            "target": [target_file] if target_file else [],
        }
        parts = [(part, path.name, path) for part, paths in named.items() for path in paths]
        with ExitStack() as stack:
            try:
                parts += [("weights", name, graph.parent / name) for name in weights_of(graph)]
                files = [(part, (_sendable(name), stack.enter_context(path.open("rb")))) for part, name, path in parts]
            except OSError as problem:
                raise Rejected(f"Cannot read {problem.filename}: {problem.strerror}.") from None
            job = self._ask("POST", "/v1/jobs", files=files, data={"options": json.dumps(dict(options or {}))})
        return str(job["id"])

    def job(self, job_id: str, wait: float = 0) -> dict[str, Any]:
        return self._ask("GET", f"/v1/jobs/{job_id}", params={"wait": wait})

    def passes(self, job_id: str) -> list[PassReport]:
        return [PassReport.model_validate(row) for row in self._ask("GET", f"/v1/jobs/{job_id}/passes")["items"]]

    def report(self, job_id: str) -> Report:
        return Report.model_validate(self._ask("GET", f"/v1/jobs/{job_id}/report"))

    def wait(self, job_id: str, progress: Progress | None = None) -> Report:
        """The job's report, however long it is queued, and across a restart of the service."""
        told, last_answer = 0, time.monotonic()
        while True:
            try:
                job = self.job(job_id, wait=30 if progress is None else 0.5)
                if job["finished"]:
                    return self.report(job_id)
                if progress is not None:
                    for row in self.passes(job_id)[told:]:
                        progress.finished(row)
                        told += 1
                    progress.started(job["current_pass"] or job["state"])
                last_answer = time.monotonic()
            except Unavailable:
                if time.monotonic() - last_answer > PATIENCE_SECONDS:
                    raise
                time.sleep(1)

    def _ask(self, method: str, path: str, **details: Any) -> dict[str, Any]:
        address = self._http.base_url.copy_with(userinfo=b"")
        try:
            reply = self._http.request(method, path, **details)
        except httpx.RequestError as problem:
            raise Unavailable(f"No answer from {address}: {str(problem).rstrip('.')}.") from None
        body = _json_object(reply)
        if reply.is_success and body:
            return body
        detail = body.get("detail", "It does not look like a tilegate service.")
        if reply.status_code in REFUSALS:
            raise Rejected(f"The service refused the job. {body.get('detail', reply.reason_phrase)}")
        kind = Unavailable if reply.is_server_error else ServiceError
        raise kind(f"{address} answered {reply.status_code} {reply.reason_phrase}. {detail}")


def weights_of(graph: Path) -> list[str]:
    """The files that a graph keeps its weights in, as paths from its folder."""
    sidecar = f"{graph.name}.weights"
    names = [sidecar] if (graph.parent / sidecar).is_file() else []
    if _may_name_external_data(graph):
        from tilegate.frontends.onnx.files import external_files  # imports onnx, which takes a second

        names += external_files(graph)
    folder = graph.parent.resolve()
    for name in names:
        # Otherwise a downloaded model could make its user upload any file of theirs.
        if "\0" in name or not (folder / name).resolve().is_relative_to(folder):
            raise Rejected(f"{graph.name} keeps weights in {name!r}, which is outside its folder.")
    return list(dict.fromkeys(names))


def _may_name_external_data(graph: Path) -> bool:
    with graph.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(b"\x0a\x08location") >= 0  # the key of an external tensor, as protobuf writes it
        except (ValueError, OSError):  # empty, or a pipe
            return False


def _sendable(name: str) -> str:
    return name.encode("utf-8", "replace").decode()


def _json_object(reply: httpx.Response) -> dict[str, Any]:
    try:
        body = reply.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
