"""Whether a bug is still there. It is mended only when each job that showed it passes again on its own branch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from tilegate.store.filters import among
from tilegate.store.history import pairing, results, timelines
from tilegate.store.history.builds import Project
from tilegate.store.history.models import Cause, Result
from tilegate.store.history.results import DONE, Entry, Model
from tilegate.store.tables import Job, ResultRow
from tilegate.store.tokens import Projects

MAX_RUN = 40  # commits to look back through for a failure's start
MAX_SIGHTINGS = 200  # past this many models and branches, a bug is not followed to its end, and so is never mended
MAX_REJECTED = 200

# `changed`: it shows no more, but a model that showed it fails in another way.
Fate = Literal["new", "known", "changed", "mended"]


@dataclass(frozen=True)
class Breakage:
    """Failures of one cause, or rejections of one kind, and how they stand now."""

    project: str
    cause: Cause | None  # None for rejections
    jobs: int
    fate: Fate
    job: Result  # one that still shows it, or else the last that did
    now: Result | None = None  # if it shows no more, a job that came in its place
    since: Result | None = None  # where the present run of it began, if that is known
    last_good: Result | None = None


class Sighting(NamedTuple):
    """The newest commit at which a model showed a bug on a branch."""

    branch: str | None
    model: Model
    rank: int


class _Bug(NamedTuple):
    """What is known of a cause, or of a kind of rejection, before it is followed."""

    fault: str
    cause: Cause | None
    jobs: int
    last: Result
    first_seen: datetime | None
    members: ColumnElement[bool]  # selects the results that showed it


class Tracker:
    """The follower of bugs that were seen since some time."""

    def __init__(self, session: Session, since: datetime) -> None:
        self.session, self.since = session, since
        self._projects: dict[str, Project] = {}

    def project(self, name: str) -> Project:
        return self._projects.setdefault(name, Project(self.session, name))

    def of_cause(self, cause: Cause) -> Breakage | None:
        """Follow a cause. None if each of its jobs was withdrawn."""
        bug = _Bug(cause.id, cause, cause.jobs, cause.last, cause.first_seen, ResultRow.cause == cause.id)
        return self._follow(self.project(cause.project), bug)

    def rejections(self, projects: Projects, limit: int) -> list[Breakage]:
        """Follow the latest rejections, grouped as the gate groups them."""
        rejected = select(Job.id, Job.project).where(Job.verdict == "rejected", Job.created >= self.since)
        rejected = rejected.where(among(Job.project + "", projects)).order_by(Job.created.desc()).limit(MAX_REJECTED)
        owners = {row.id: row.project for row in self.session.execute(rejected)}
        groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for job in sorted(results.by_id(self.session, owners).values(), key=lambda each: each.created, reverse=True):
            if job.rank is not None and job.fault:  # a job that only makes a file has no rank
                groups[owners[job.job_id], job.fault].append(job)
        found = (self._of_rejections(*key, jobs) for key, jobs in groups.items())
        return list(islice(filter(None, found), limit))

    def _of_rejections(self, project: str, fault: str, jobs: Sequence[Entry]) -> Breakage | None:
        members = ResultRow.job_id.in_([job.job_id for job in jobs])
        return self._follow(self.project(project), _Bug(fault, None, len(jobs), jobs[0].result, None, members))

    def _follow(self, project: Project, bug: _Bug) -> Breakage | None:
        if job := _at_a_tip(project, bug.fault, [project.trunk]):
            return self._still_there(project, bug, job)
        seen = _sightings(project, bug)
        if job := _at_a_tip(project, bug.fault, dict.fromkeys(each.branch for each in seen)):
            return self._still_there(project, bug, job)
        successors = []
        for job in _successors(project, bug.fault, seen):
            if job.fault == bug.fault or job.flaky:
                return self._still_there(project, bug, job)
            successors.append(job)
        if len(seen) > MAX_SIGHTINGS:
            return Breakage(project.name, bug.cause, bug.jobs, "known", bug.last)
        if (now := min(successors, key=lambda job: job.sound, default=None)) is None:
            return None
        return Breakage(project.name, bug.cause, bug.jobs, "mended" if now.sound else "changed", bug.last, now.result)

    def _still_there(self, project: Project, bug: _Bug, job: Entry) -> Breakage:
        up_to = (_on(job.branch), ResultRow.rank <= job.rank)
        points = (
            each for each in timelines.points(self.session, project.name, job.model, *up_to) if not each.abandoned
        )
        run, before = timelines.run_of(job.fault, islice(points, MAX_RUN))
        first = run[-1] if run and len(run) < MAX_RUN else None
        is_new = any(time and time >= self.since for time in (bug.first_seen, first and first.created))
        good = before.entries[0].result if before and before.sound else None
        fate: Fate = "new" if is_new else "known"
        since = first.result if first else None
        return Breakage(project.name, bug.cause, bug.jobs, fate, job.result, since=since, last_good=good)


def _at_a_tip(project: Project, fault: str, branches: Iterable[str | None]) -> Entry | None:
    tips = (jobs for branch in branches for jobs in project.tip_jobs(branch).values())
    return next((job for jobs in tips for job in jobs if job.fault == fault), None)


def _sightings(project: Project, bug: _Bug) -> dict[Sighting, list[Entry]]:
    """Find where a bug was last seen, each with all the model's jobs there: the trunk first, and then the newest."""
    labels, rank = (ResultRow.model, ResultRow.branch), func.max(ResultRow.rank).label("rank")
    last = select(*labels, rank).where(bug.members).group_by(*labels).order_by(rank.desc())
    at = last.limit(MAX_SIGHTINGS + 1).subquery()
    # The function keeps both databases on the index of models, which also serves the jobs of no branch.
    same_branch = func.coalesce(ResultRow.branch, "") == func.coalesce(at.c.branch, "")
    query = DONE.join(at, (ResultRow.model == at.c.model) & (ResultRow.rank == at.c.rank) & same_branch)
    jobs = defaultdict(list)
    for entry in results.read(project.session, query):
        jobs[Sighting(entry.branch, entry.model, entry.rank or 0)].append(entry)
    return {each: jobs[each] for each in sorted(jobs, key=lambda each: (each.branch != project.trunk, -each.rank))}


def _successors(project: Project, fault: str, seen: Mapping[Sighting, Sequence[Entry]]) -> Iterator[Entry]:
    """Yield the newest answer for each job that showed a fault, which is the job itself if it has not run since."""
    for sighting, entries in seen.items():
        jobs = results.counted(entries, answers_stand=True)
        # If none has the fault, a later job at that commit took the place of the one that did.
        suspects = [job for job in jobs if job.fault == fault] or [job for job in jobs if job.answered]
        for later in _later(project, sighting, in_build=all(job.commit for job in jobs)) if suspects else ():
            found = pairing.counterparts(jobs, later)
            answered = {job.job_id: found[job.job_id] for job in suspects if _answers_for(found.get(job.job_id), job)}
            yield from answered.values()
            if not (suspects := [job for job in suspects if job.job_id not in answered]):
                break
        yield from suspects


def _later(project: Project, sighting: Sighting, in_build: bool) -> Iterator[Iterable[Entry]]:
    """Yield a model's jobs at each commit since a sighting, newest first. Only a build can mend what a build broke."""
    if in_build:
        yield project.tip_jobs(sighting.branch).get(sighting.model, [])
    since = (_on(sighting.branch), ResultRow.rank > sighting.rank)
    for point in timelines.points(project.session, project.name, sighting.model, *since):
        if not point.abandoned and (point.commit or not in_build):
            yield point.entries


def _answers_for(later: Entry | None, job: Entry) -> bool:
    """Tell whether a later job speaks for an earlier. Outside builds, one of other sizes is just another job."""
    return bool(later and later.answered and (job.commit or not pairing.distance(later, job).other_dims))


def _on(branch: str | None) -> ColumnElement[bool]:
    return ResultRow.branch == branch  # IS NULL for the jobs of no branch
