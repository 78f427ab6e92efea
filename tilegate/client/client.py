"""Each method is a route or two. Replies are the JSON of the specification, but for the report and its rows."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from tilegate.client.files import File, Uploader, readable, snapshots_in, weights_of
from tilegate.client.retries import Json
from tilegate.client.transport import Transport
from tilegate.errors import Rejected

if TYPE_CHECKING:  # pydantic takes longer to import than a submission takes to send
    from tilegate.report import PassReport, Progress, Report

Options = Mapping[str, Any] | None
PathLike = str | os.PathLike[str]


class Client:
    """A connection to a tilegate service.

    A request that fails is tried again, with backoff, for `patience` seconds. No retry can make a second job.

    `token` defaults to `TILEGATE_TOKEN`. `tell` gets a line for each retry, and as a large file is sent.
    """

    def __init__(
        self, url: str, token: str | None = None, patience: float = 60, tell: Callable[[str], None] = lambda line: None
    ) -> None:
        self._transport = Transport(url, token or os.environ.get("TILEGATE_TOKEN"), patience, tell)
        self._uploader = Uploader(self._transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.http.close()

    def submit(
        self,
        graph: PathLike,
        inputs: Sequence[PathLike] = (),
        expected: Sequence[PathLike] = (),
        *,
        target_file: PathLike | None = None,
        options: Options = None,
        key: str | None = None,
    ) -> str:
        """Queue a check of a graph, with the weights that lie beside it. Returns the job's id."""
        return self.submit_spec(self.prepare(graph, inputs, expected, target_file=target_file, options=options), key)

    def submit_trace(
        self,
        folder: PathLike,
        inputs: Sequence[PathLike] = (),
        expected: Sequence[PathLike] = (),
        *,
        target_file: PathLike | None = None,
        options: Options = None,
        key: str | None = None,
    ) -> str:
        """Queue a check of another compiler's snapshots. Returns the job's id."""
        folder = Path(folder)
        with readable():
            snapshots = [self._uploader.file(path, name) for name, path in snapshots_in(folder).items()]
        named = {"name": folder.resolve().name or None, **(options or {})}
        return self.submit_spec(self._spec({"snapshots": snapshots}, inputs, expected, target_file, named), key)

    def submit_report(
        self,
        report: PathLike,
        details: PathLike | None = None,
        *,
        checked: Sequence[PathLike] = (),
        target_file: PathLike | None = None,
        options: Options = None,
        key: str | None = None,
    ) -> str:
        """Send a report that was made here, and its `details.zip`. Returns the job's id.

        `checked` are the files that it is of. Only a hash of them is sent, by which history knows a retry.
        """
        paths = {"report": [report], "details": [details] if details else []}
        files = {part: [self._uploader.file(Path(path)) for path in given] for part, given in paths.items()}
        spec = self._spec(files, (), (), target_file, options or {})
        if digests := "".join(self._uploader.file(Path(path)).digest for path in checked):
            spec["checked"] = hashlib.sha256(digests.encode()).hexdigest()
        return self.submit_spec(spec, key)

    def prepare(
        self,
        graph: PathLike,
        inputs: Sequence[PathLike] = (),
        expected: Sequence[PathLike] = (),
        *,
        target_file: PathLike | None = None,
        options: Options = None,
    ) -> Json:
        """Send the files that the service lacks, and return the job for `submit_spec` or `submit_batch`."""
        graph = Path(graph)
        files = {"graph": [self._uploader.file(graph)]}
        with readable():
            files["weights"] = [self._uploader.file(graph.parent / name, name) for name in weights_of(graph)]
        return self._spec(files, inputs, expected, target_file, options or {})

    def submit_spec(self, spec: Json, key: str | None = None) -> str:
        route = "jobs" if "graph" in spec else "reports" if "report" in spec else "traces"
        return str(self._make(f"/v1/{route}", key, json=spec)["id"])

    def submit_batch(self, specs: Sequence[Json], name: str | None = None, key: str | None = None) -> str:
        """Queue all of the jobs or none. Returns the batch's id."""
        return str(self._make("/v1/batches", key, json={"name": name, "jobs": list(specs)})["id"])

    def submit_campaign(self, spec: Json, key: str | None = None) -> str:
        """Start fuzzing on the service's workers. Returns the campaign's id, which is its batch's too."""
        return str(self._make("/v1/campaigns", key, json=spec)["id"])

    def campaign(self, campaign_id: str) -> Json:
        return self._get(f"/v1/campaigns/{_segment(campaign_id)}")

    def job(self, job_id: str, wait: float = 0) -> Json:
        return self._get(_job(job_id), wait=wait)

    def batch(self, batch_id: str, wait: float = 0) -> Json:
        return self._get(f"/v1/batches/{_segment(batch_id)}", wait=wait)

    def passes(self, job_id: str) -> list[PassReport]:
        from tilegate.report import PassReport

        return [PassReport.model_validate(row) for row in self._get(f"{_job(job_id)}/passes")["items"]]

    def report(self, job_id: str) -> Report:
        from tilegate.report import Report

        return Report.model_validate(self._get(f"{_job(job_id)}/report"))

    def wait(self, job_id: str, progress: Progress | None = None) -> Report:
        """Wait for the job's report, however long it is queued. A cancelled job gets one that says so."""
        from tilegate.report import Report

        told = 0
        while not (job := self.job(job_id, wait=30 if progress is None else 0.5))["finished"]:
            if progress is not None:
                for row in self.passes(job_id)[told:]:
                    progress.finished(row)
                    told += 1
                devices = job["waiting_for"] and f"waiting for {', '.join(job['waiting_for'])}"
                progress.started(job["current_pass"] or devices or job["state"])
        if job["state"] == "cancelled":
            return Report(verdict="error", summary=f"Job {job_id} was cancelled.")
        return self.report(job_id)

    def cancel(self, job_id: str) -> Json:
        return self._transport.ask("POST", f"{_job(job_id)}/cancel")

    def cancel_batch(self, batch_id: str) -> Json:
        return self._transport.ask("POST", f"/v1/batches/{_segment(batch_id)}/cancel")

    def change(self, job_id: str, *, priority: int | None = None, pinned: bool | None = None) -> Json:
        return self._transport.ask("PATCH", _job(job_id), json={"priority": priority, "pinned": pinned})

    def rerun(self, job_id: str) -> str:
        return str(self._make(f"{_job(job_id)}/rerun")["id"])

    def reduce(self, job_id: str, seconds: float | None = None) -> str:
        """Queue a job whose artifacts will hold a smaller graph that fails the same way. Returns its id."""
        return str(self._make(f"{_job(job_id)}/reduce", params={"seconds": seconds})["id"])

    def sources(self, job_id: str) -> str:
        """Return the id of the job whose artifacts hold, or will hold, this one's C sources."""
        return str(self._transport.ask("POST", f"{_job(job_id)}/sources")["id"])

    def download_reproducer(self, job_id: str, destination: PathLike) -> None:
        """Save the archive on which `tilegate check` fails as the job did."""
        self._transport.download(f"{_job(job_id)}/reproducer", Path(destination))

    def download(self, job_id: str, artifact: str, destination: PathLike) -> None:
        self._transport.download(f"{_job(job_id)}/artifacts/{_segment(artifact)}", Path(destination))

    def jobs(self, **filters: Any) -> Iterator[Json]:
        """Yield every job that matches, newest first. The filters are the route's, with `pass_` for `pass`."""
        return self._pages("/v1/jobs", filters)

    def findings(self, **filters: Any) -> Iterator[Json]:
        return self._pages("/v1/findings", filters)

    def export(self, what: str, format: str, **filters: Any) -> Iterator[bytes]:
        """Stream `jobs` or `findings`, as `csv` or `jsonl`.

        An export that is cut short raises, and is not tried again.
        """
        with self._transport.stream("GET", f"/v1/exports/{what}", _query(filters | {"format": format})) as reply:
            yield from reply.iter_bytes()

    def history(self, question: str, **query: Any) -> Json:
        """Ask history a question: `first-failure`, `causes`, `trend`, `builds`, `diff/jobs` or `diff/builds`."""
        return self._get(f"/v1/history/{question}", **query)

    def gate(
        self,
        project: str,
        commit: str,
        against: str,
        wait: float = 0,
        *,
        branch: str | None = None,
        **thresholds: float | None,
    ) -> Json:
        """Compare a commit with a branch. `wait` gives jobs that have not ended this many seconds to do so.

        With `branch`, only that branch's jobs of the commit are judged.
        """
        deadline = monotonic() + wait
        while True:
            gate = self._get("/v1/gate", project=project, commit=commit, against=against, branch=branch, **thresholds)
            if not gate["pending"] or monotonic() >= deadline:
                return gate
            sleep(1)

    def waive(self, project: str, name: str, reason: str, expires: datetime, **narrowing: str | None) -> Json:
        """Let a model get worse without blocking the gate. `target` and `change` narrow what is waived."""
        waiver = {"project": project, "name": name, "reason": reason, "expires": expires.isoformat(), **narrowing}
        return self._transport.ask("POST", "/v1/waivers", json=waiver)

    def waivers(self, project: str | None = None, expired: bool = False) -> list[Json]:
        return list(self._get("/v1/waivers", project=project, expired=expired)["items"])

    def end_waiver(self, waiver_id: str) -> Json:
        return self._transport.ask("POST", f"/v1/waivers/{_segment(waiver_id)}/end")

    def _spec(
        self,
        files: dict[str, list[File]],
        inputs: Sequence[PathLike],
        expected: Sequence[PathLike],
        target_file: PathLike | None,
        options: Mapping[str, Any],
    ) -> Json:
        paths = {"inputs": inputs, "expected": expected, "target": [target_file] if target_file else []}
        files = files | {part: [self._uploader.file(Path(path)) for path in given] for part, given in paths.items()}
        self._uploader.send(options.get("project", "default"), [file for part in files.values() for file in part])
        spec: Json = {"options": {key: _plain(value) for key, value in options.items()}}
        for part, given in files.items():
            if references := [file.reference for file in given]:
                spec[part] = references[0] if part in ("graph", "target", "report", "details") else references
        return spec

    def _make(self, path: str, key: str | None = None, **details: Any) -> Json:
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise Rejected("An idempotency key is printable ASCII, with no space at either end.")
        return self._transport.ask("POST", path, headers={"Idempotency-Key": key or uuid.uuid4().hex}, **details)

    def _get(self, path: str, **query: Any) -> Json:
        return self._transport.ask("GET", path, params=_query(query))

    def _pages(self, path: str, filters: Json) -> Iterator[Json]:
        query = {"limit": 200} | filters
        while True:
            page = self._get(path, **query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]


def _job(job_id: str) -> str:
    return f"/v1/jobs/{_segment(job_id)}"


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def _query(query: Json) -> Json:
    if project := (query.get("project") or "").strip():  # as the service trims it when work is sent
        query = query | {"project": project}
    return {key.removesuffix("_"): _plain(value) for key, value in query.items()}


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value
