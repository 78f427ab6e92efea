"""Fuzzing campaigns. Each is a batch of jobs that check a share of its graphs.

Those jobs stay out of history. Each distinct failure enters it once, as a check of its reduced graph.
"""

from collections.abc import Sequence

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilegate.options import CheckOptions
from tilegate.report import Report
from tilegate.report.encoding import as_json
from tilegate.report.fuzzing import INPUTS, MODEL, TALLY_FILE, Failure, Tally
from tilegate.store import views
from tilegate.store.database import storable
from tilegate.store.filters import Filter, among, newest_first
from tilegate.store.jobs import batches
from tilegate.store.jobs.admission import Admission, new_job
from tilegate.store.jobs.request import (
    MAX_BATCH,
    MAX_PRIORITY,
    Destination,
    Drawing,
    JobOptions,
    JobRequest,
    Label,
    Priority,
    Share,
    Upload,
)
from tilegate.store.jobs.state_machine import Artifacts, Lease, enqueue
from tilegate.store.tables import Artifact, BatchRow, CampaignRow, Job
from tilegate.store.tokens import Projects

SHARE_GRAPHS = 50  # about half a minute, which is as long as a campaign keeps other work waiting
SHARE_SECONDS = 1800


class CampaignSpec(CheckOptions, Drawing):
    """What to fuzz. The options of a check apply to every graph."""

    project: Destination = "default"
    name: Label = "fuzz"
    graphs: int = Field(1000, ge=1, le=SHARE_GRAPHS * MAX_BATCH)
    pipeline: Label | None = Field(None, description="A pipeline that the operator installed.")
    priority: Priority = -100

    def shares(self) -> list[JobRequest]:
        options = JobOptions(**self.model_dump(include=set(JobOptions.model_fields)))
        drawing = self.model_dump(include=set(Drawing.model_fields))
        starts = range(0, self.graphs, SHARE_GRAPHS)
        shares = (Share(**drawing, start=start, stop=min(start + SHARE_GRAPHS, self.graphs)) for start in starts)
        return [JobRequest(kind="fuzz", options=options, share=share, seconds=SHARE_SECONDS) for share in shares]


class Campaign(views.Batch):
    """Its `id` is its batch's, by which it is waited for and cancelled."""

    summary: str
    spec: CampaignSpec
    tally: Tally


class Campaigns:
    """The starting, counting and reading of campaigns."""

    def __init__(self, admission: Admission) -> None:
        self.admission, self.database = admission, admission.database

    def submit(self, spec: CampaignSpec, key: str | None = None) -> str:
        def add(session: Session, batch_id: str) -> None:
            session.add(CampaignRow(id=batch_id, spec=as_json(spec), tally=as_json(Tally())))

        return self.admission.submit_together(spec.shares(), spec.name, key, add).id

    def get(self, campaign_id: str) -> Campaign | None:
        with self.database.reading() as session:
            found = session.scalars(select(BatchRow).join(CampaignRow).where(BatchRow.id == storable(campaign_id)))
            return next(iter(_describe(session, found.all())), None)

    def find(self, wanted: Filter, projects: Projects, limit: int, cursor: str | None = None) -> views.Page[Campaign]:
        """List the campaigns that match, newest first."""
        query = select(BatchRow).join(CampaignRow).where(*wanted.span_of(BatchRow), among(BatchRow.project, projects))
        with self.database.reading() as session:
            query = query.where(*wanted.labels_of(BatchRow, session, projects))
            return newest_first(session, query, BatchRow, _describe, limit, cursor)

    def finish_share(self, lease: Lease, report: Report, artifacts: Artifacts, found: Tally) -> None:
        """End a share's job, add its counts to its campaign's, and queue a check of each failure that is new to it."""

        def count(session: Session) -> None:
            job = session.get_one(Job, lease.job_id)
            row = session.get_one(CampaignRow, job.batch_id, with_for_update=True)
            tally = Tally.total([Tally.model_validate_json(row.tally), found])
            for name, failure in tally.unmuted.items():
                if failure.job is None:
                    request = _check_of(JobRequest.model_validate_json(job.request), name, failure, artifacts)
                    failure.job = enqueue(session, new_job(request, source_id=job.id)).id
            row.tally = as_json(tally)

        self.admission.jobs.finish(lease, report, artifacts, along=count)


def _check_of(share: JobRequest, name: str, failure: Failure, artifacts: Artifacts) -> JobRequest:
    files = {
        file: Upload(name=file, digest=artifacts[path])
        for file in (MODEL, INPUTS)
        if (path := f"{name}/{file}") in artifacts
    }
    changes = {
        "name": f"{share.name}/{name}"[-255:],
        "priority": min(share.options.priority + 1, MAX_PRIORITY),  # or it would wait for all the other shares
        "seed": CheckOptions().seed,  # the campaign's only draws the graphs
        "target": failure.target,
        "tune_for_inputs": failure.tune_for_inputs,
    }
    inputs = [files[INPUTS]] if INPUTS in files else []
    return JobRequest(options=share.options.model_copy(update=changes), graph=files[MODEL], inputs=inputs)


def _describe(session: Session, rows: Sequence[BatchRow]) -> list[Campaign]:
    campaigns = []
    for batch in batches.describe(session, rows):
        row = session.get_one(CampaignRow, batch.id)
        spec, tally = CampaignSpec.model_validate_json(row.spec), Tally.model_validate_json(row.tally)
        summary = tally.summary if tally.graphs else "No graph has been checked."
        if batch.finished and tally.graphs < spec.graphs:
            summary += f" {spec.graphs - tally.graphs:,} of its {spec.graphs:,} graphs were not checked."
            summary += f" {reason}" if (reason := _why_unchecked(session, batch.id)) else ""
        campaigns.append(Campaign(**dict(batch), summary=summary, spec=spec, tally=tally))
    return campaigns


def _why_unchecked(session: Session, campaign_id: str) -> str | None:
    """Give the summary of a share that was refused or lost, and so counted nothing."""
    tallied = select(Artifact.job_id).where(Artifact.job_id == Job.id, Artifact.name == TALLY_FILE).exists()
    summaries = select(Job.summary).where(Job.batch_id == campaign_id, Job.state == "done", ~tallied)
    return session.scalar(summaries.limit(1))
