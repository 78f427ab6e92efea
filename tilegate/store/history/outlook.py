"""What the overview says of a span of time: the bugs that were seen, and how the latest builds stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, get_args

from sqlalchemy.orm import Session

from tilegate.store.history.breakage import Breakage, Fate, Tracker
from tilegate.store.history.gating import Gatekeeper
from tilegate.store.history.models import Build, Cause, JudgedChange, Thresholds
from tilegate.store.tokens import Projects

MAX_BREAKAGES = 8  # of causes, and as many of rejections
MAX_STRIPS = 3
MAX_BRANCHES = 12
COMMITS = 8
COMMITS_OFF_TRUNK = 4  # each of these has a baseline of its own to read


class Branch(NamedTuple):
    project: str
    name: str


class Setback(NamedTuple):
    """A build that the gate blocks for more than failures, which are listed by cause."""

    branch: Branch
    build: Build
    changes: list[JudgedChange]


@dataclass(frozen=True)
class Outlook:
    breakages: list[Breakage]  # the gravest first
    more_breakages: bool
    setbacks: list[Setback]
    strips: dict[Branch, list[Build]]  # the newest branches' builds, oldest first
    more_builds: bool  # whether the span may have builds that were not looked at


def survey(
    session: Session, since: datetime, projects: Projects, causes: Sequence[Cause], branches: Sequence[Branch]
) -> Outlook:
    """Follow some causes and the span's rejections, and judge some branches' builds. Both come newest first."""
    tracker, setbacks, strips, more_builds = Tracker(session, since), [], {}, False
    for position, branch in enumerate(branches):
        project = tracker.project(branch.project)
        against = project.trunk or branch.name
        rows = project.newest(branch.name, COMMITS + 1 if against == branch.name else COMMITS_OFF_TRUNK)
        # Each build of the trunk is held to the one before. Another branch's newest repeats all that is still wrong.
        recent = [row for row in (rows if against == branch.name else rows[:1]) if row.created >= since]
        more_builds |= bool(recent[COMMITS:] or (recent and position >= MAX_BRANCHES))
        if position >= MAX_BRANCHES or not (judged := (rows if position < MAX_STRIPS else recent)[:COMMITS]):
            continue
        builds = Gatekeeper(project, against, Thresholds()).builds(judged, with_results=False)
        if position < MAX_STRIPS:
            strips[branch] = builds[::-1]
        for row, build in zip(judged, builds, strict=True):
            worse = [each for each in build.blocking if each.kind not in ("new_failure", "no_answer")]
            if worse and row in recent:
                setbacks.append(Setback(branch, build, worse))

    rejections = tracker.rejections(projects, MAX_BREAKAGES + 1)
    breakages = [*filter(None, map(tracker.of_cause, causes[:MAX_BREAKAGES])), *rejections[:MAX_BREAKAGES]]
    breakages.sort(key=lambda each: get_args(Fate).index(each.fate))
    return Outlook(breakages, bool(causes[MAX_BREAKAGES:] or rejections[MAX_BREAKAGES:]), setbacks, strips, more_builds)
