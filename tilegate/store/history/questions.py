"""The questions that history answers. The caller has made sure that the reader may see the project."""

from collections.abc import Iterable, Iterator
from itertools import islice

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from tilegate.store import refs
from tilegate.store.database import Database
from tilegate.store.filters import among, equal
from tilegate.store.history import changes, comparing, pairing, results, timelines
from tilegate.store.history.builds import Project
from tilegate.store.history.gating import Gatekeeper
from tilegate.store.history.models import (
    BuildDiff,
    Builds,
    Cause,
    Causes,
    Gate,
    JobDiff,
    Onset,
    Thresholds,
    Trend,
    Unknown,
)
from tilegate.store.history.results import DONE, NEWEST_FIRST, OLDEST_FIRST, Entry
from tilegate.store.history.timelines import Point
from tilegate.store.jobs.request import Label, Time
from tilegate.store.tables import CauseRow, Job, ResultRow
from tilegate.store.tokens import Projects

MAX_BEFORE = 20  # jobs to look through for the one before


class ModelFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Label = "default"
    name: Label
    target: Label | None = Field(
        None, description="By default, of the newest commit's: `default`, or the first by name."
    )
    branch: Label | None = Field(None, description="By default, all branches together.")


class CauseFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Label | None = None
    branch: Label | None = None
    pass_: Label | None = Field(None, alias="pass")
    rule: Label | None = None
    op_kind: Label | None = None
    since: Time | None = Field(None, description="Last seen at or after this.")
    new_since: Time | None = Field(None, description="First seen at or after this.")


class History:
    """The reads that answer those questions."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def first_bad_commit(self, wanted: ModelFilter) -> Onset:
        """Find the commit at which a model started to fail, and the pass. It fails where any of its jobs does.

        With no branch named, a pass on another branch does not mend what fails on the trunk.
        """
        with self.database.reading() as session:
            points, other_targets = _points(session, wanted)
            failing, silent, good = timelines.since_last_pass(_held(points))
            if good and not wanted.branch and (trunk := Project(session, wanted.project).trunk):
                points = timelines.points(session, wanted.project, good.entries[0].model, ResultRow.branch == trunk)
                if (on_trunk := timelines.since_last_pass(_held(points)))[0]:
                    failing, silent, good = on_trunk
        latest = next((_speaker(point) for point in (*failing, good, *silent) if point and point.answers), None)
        if latest is None:
            raise _never_answered(wanted)
        alike, _ = timelines.run_of(latest.fault, failing)
        return Onset(
            failing=bool(failing),
            latest=latest.result,
            first_failed=_speaker(failing[-1]).result if failing else None,
            last_passed=good and _speaker(good).result,
            unanswered=[point.commit for point in reversed(silent) if point.commit] if failing and good else [],
            first_of_cause=alike[-1].result if alike else None,
            other_targets=other_targets,
        )

    def trend(self, wanted: ModelFilter, limit: int, like: str | None = None) -> Trend:
        """List a model's measures over its last `limit` commits.

        Where a commit has several jobs of it, the trend follows the one most like the job `like`. With no such job it
        shows one that fails, or else follows the newest commit's first.
        """
        with self.database.reading() as session:
            found, other_targets = _points(session, wanted, limit)
            points = list(islice((point for point in found if point.answers), limit))
            named = results.of_project(session, wanted.project, Job.id == like) if like else []
        if not points:
            raise _never_answered(wanted)
        guide = named[0] if named else _speaker(points[0])
        jobs = [_closest(guide, point.answers if named else point.failures or point.answers) for point in points]
        return Trend(points=[job.result for job in reversed(jobs)], other_targets=other_targets)

    def job_before(self, job: Job) -> str | None:
        """Find the id of the last answer before a job's, for the same model, and if there is one at the same sizes."""
        with self.database.reading() as session:
            if (row := session.get(ResultRow, job.id)) is None:
                return None
            earlier = DONE.where(ResultRow.model == row.model, tuple_(*OLDEST_FIRST) < (row.rank, row.created))
            earlier = earlier.where(ResultRow.verdict != "error").order_by(*NEWEST_FIRST).limit(MAX_BEFORE)
            own, found = results.by_id(session, [job.id])[job.id], results.read(session, earlier)
        before = min(found, key=lambda other: pairing.distance(other, own).other_dims, default=None)
        return before.job_id if before else None

    def causes(self, wanted: CauseFilter, projects: Projects, limit: int) -> Causes:
        """Group the failures that are the same bug. The one seen most recently comes first."""
        row = CauseRow
        visible = (among(row.project, projects), *equal((row.project, wanted.project)))
        query = select(row).where(*visible, *equal((row.blamed_pass, wanted.pass_)))
        query = query.where(*equal((row.rule, wanted.rule), (row.op_kind, wanted.op_kind)))
        if wanted.since:
            query = query.where(row.last_seen >= wanted.since)
        if wanted.new_since:
            query = query.where(row.first_seen >= wanted.new_since)
        with self.database.reading() as session:
            branch = wanted.branch and refs.branch_meant(session, row.branch, wanted.branch, *visible)
            members = select(ResultRow.job_id).where(ResultRow.cause == row.id, *equal((ResultRow.branch, branch)))
            ends = [members.order_by(*order).limit(1).scalar_subquery() for order in (OLDEST_FIRST, NEWEST_FIRST)]
            ended = query.add_columns(*ends).where(row.branch == (branch or ""))
            rows = session.execute(ended.order_by(row.last_seen.desc(), row.id).limit(limit)).all()
            found = results.by_id(session, {job_id for each in rows for job_id in each[1:]})
        kept = [(cause, first, last) for cause, first, last in rows if first in found and last in found]
        return Causes(
            items=[
                Cause(**vars(cause), first=found[first].result, last=found[last].result) for cause, first, last in kept
            ]
        )

    def builds(self, project: str, branch: str, limit: int, against: str | None = None) -> Builds:
        """List a branch's last builds, each as the gate judges it: against the trunk, unless a branch is named."""
        with self.database.reading() as session:
            known = Project(session, project)
            branch = known.branch_meant(branch)
            against = known.branch_meant(against) if against else known.trunk or branch
            rows = known.newest(branch, limit, abandoned=True)
            return Builds(items=Gatekeeper(known, against, Thresholds()).builds(rows))

    def diff_jobs(self, before: Job, after: Job) -> JobDiff:
        """Compare two jobs, which must both be done."""
        with self.database.reading() as session:
            return comparing.jobs(session, before.id, after.id)

    def diff_builds(self, project: str, before: str, after: str) -> BuildDiff:
        """Compare two builds. Each build is named by its commit, or by its batch's id."""
        with self.database.reading() as session:
            old, new = (_commit_or_batch(Project(session, project), name) for name in (before, after))
        found = changes.between(old, new, Thresholds(cycles_percent=0, memory_percent=0))
        return BuildDiff(before=before, after=after, models=len({job.model for job in old + new}), changes=found)

    def gate(
        self, project: str, commit: str, against: str | None, thresholds: Thresholds, branch: str | None = None
    ) -> Gate:
        """Judge a commit's jobs, or only those that `branch` sent. With no `against`, the trunk is the baseline."""
        with self.database.reading() as session:
            known = Project(session, project)
            commit, branch = known.commit_meant(commit), branch and known.branch_meant(branch)
            against = known.branch_meant(against) if against else known.trunk
            if against is None:
                raise Unknown(f"No job of the project {project!r} names a branch, so there is no baseline.")
            return Gatekeeper(known, against, thresholds).judge(commit, branch)


def _commit_or_batch(project: Project, name: str) -> list[Entry]:
    jobs = project.jobs(project.commit_meant(name), None)
    jobs = jobs or results.counted(results.of_project(project.session, project.name, Job.batch_id == name))
    if not jobs:
        raise Unknown(f"The project {project.name!r} has no job of a commit or a batch {name!r}.")
    return jobs


def _points(session: Session, wanted: ModelFilter, expected: int = 8) -> tuple[Iterator[Point], list[str]]:
    """Start on a model's timeline. If its target had to be chosen, also list those that were passed over."""
    in_project = ResultRow.project == wanted.project
    branch = wanted.branch and refs.branch_meant(session, ResultRow.branch, wanted.branch, in_project)
    targets = [wanted.target] if wanted.target else _newest_targets(session, wanted, branch)
    where = equal((ResultRow.branch, branch))
    return timelines.points(session, wanted.project, (wanted.name, targets[0]), *where, expected=expected), targets[1:]


def _newest_targets(session: Session, wanted: ModelFilter, branch: str | None) -> list[str]:
    answers = select(ResultRow.rank).filter_by(project=wanted.project, name=wanted.name)
    # The name's index is the better one.
    answers = answers.where(ResultRow.verdict != "error", *equal((ResultRow.branch + "", branch)))
    if (newest := session.scalar(answers.order_by(ResultRow.rank.desc()).limit(1))) is None:
        raise _never_answered(wanted)
    targets = session.scalars(answers.where(ResultRow.rank == newest).with_only_columns(ResultRow.target).distinct())
    return sorted(targets, key=lambda target: (target != "default", target))


def _held(points: Iterable[Point]) -> Iterator[Point]:
    """Leave out the commits that a force-push abandoned, unless there are no others."""
    abandoned, any_held = [], False
    for point in points:
        if point.abandoned:
            abandoned.append(point)
        else:
            any_held = True
            yield point
    if not any_held:
        yield from abandoned


def _speaker(point: Point) -> Entry:
    """Choose the job that speaks for a model at a commit: one that fails, and a whole one before one that bisects."""
    return min(point.answers, key=lambda job: (job.sound, job.bisects))


def _closest(guide: Entry, jobs: list[Entry]) -> Entry:
    if len(jobs) == 1:
        return jobs[0]
    return min(jobs, key=lambda job: (job.bisects != guide.bisects, pairing.distance(job, guide)))


def _never_answered(wanted: ModelFilter) -> Unknown:
    where = f" on the branch {wanted.branch!r}" if wanted.branch else ""
    where += f" for the target {wanted.target!r}" if wanted.target else ""
    return Unknown(f"No job named {wanted.name!r} in the project {wanted.project!r} has given an answer{where}.")
