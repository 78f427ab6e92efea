"""A failed job as one archive. It is put together from what is stored, so no second copy of a model is kept."""

from functools import partial

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import StreamingResponse

from tilegate.driver.reproducers.archive import EVIDENCE, GRAPH, Manifest, packed
from tilegate.driver.reproducers.reduced import FOLDER, ONE_INPUT_SET, reduced_files
from tilegate.report import Report
from tilegate.store.jobs.request import JobRequest, Upload

from ..context import Service
from ..parameters import NO_JOB, StoredJob
from ..problems import LOST, documented

router = APIRouter(prefix="/v1/jobs/{id}", tags=["jobs"], responses=NO_JOB)


@router.get(
    "/reproducer",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}, **documented({409: "The job has not failed."}), **LOST},
)
def get_reproducer(job: StoredJob, service: Service) -> Response:
    """An archive on which `tilegate check` fails as this job did, with no service. A reduction's is of its result."""
    queries = service.store.queries
    stored = queries.report(job)
    if stored is None or job.verdict != "failed" or job.kind not in ("check", "trace", "reduce"):
        raise HTTPException(409, "Only a check or a trace that has failed, or its reduction, has a reproducer.")
    request, report = JobRequest.model_validate_json(job.request), Report.model_validate_json(stored)
    artifacts = {name: digest for name in queries.describe(job).artifacts if (digest := queries.artifact(job, name))}
    if job.kind == "reduce":
        request = _of_the_small_graph(request, artifacts)
    inputs, expected = _numbered("inputs", request.inputs), _numbered("expected", request.expected)
    target = {"target.toml": request.target.digest} if request.target else {}
    manifest = Manifest(
        graph=request.graph and f"{GRAPH}/{request.graph.name}",
        inputs=list(inputs),
        expected=list(expected),
        target=next(iter(target), request.options.target),
        options=request.options.of_check().model_dump(mode="json", exclude_defaults=True),
        pipeline=request.options.pipeline,
        devices=[report.blame.device] if report.blame and report.blame.device else [],
    )
    graph = {f"{GRAPH}/{upload.name}": upload.digest for upload in request.folder}
    evidence = {name: digest for name, digest in artifacts.items() if name.startswith(f"{EVIDENCE}/")}
    digests = graph | inputs | expected | target | evidence
    for digest in set(digests.values()):  # once the reply has begun, a lost file could only break it off
        service.store.ownership.open(digest).close()
    members = {name: partial(service.store.ownership.open, digest) for name, digest in digests.items()}
    headers = {"Content-Disposition": f'attachment; filename="reproducer-{job.id}.zip"'}
    return StreamingResponse(packed(manifest, report, members), 200, headers, "application/zip")


def _of_the_small_graph(request: JobRequest, artifacts: dict[str, str]) -> JobRequest:
    """Turn a reduction's request into the one under which the graph that it left fails."""
    if (files := reduced_files(artifacts)) is None:
        raise HTTPException(409, "The reduction left no graph.")

    def uploads(*names: str) -> list[Upload]:
        return [Upload(name=name.removeprefix(f"{FOLDER}/"), digest=artifacts[name]) for name in names]

    return JobRequest(
        options=request.options.model_copy(update=ONE_INPUT_SET),
        graph=uploads(files.graph)[0],
        weights=uploads(*files.weights),
        inputs=uploads(*files.inputs),
        expected=uploads(*files.expected),
        target=request.target,
    )


def _numbered(stem: str, uploads: list[Upload]) -> dict[str, str]:
    return {f"{stem}-{k}/{upload.name}": upload.digest for k, upload in enumerate(uploads)}
