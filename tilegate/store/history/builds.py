"""What a build is, and which build is its baseline.

A build is the jobs that count among those that one branch sent for one commit. It exists from its first submission.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, literal, select, tuple_
from sqlalchemy.orm import Session, aliased

from tilegate.errors import Rejected
from tilegate.store import refs
from tilegate.store.history import results
from tilegate.store.history.models import Unknown
from tilegate.store.history.results import Entry, Model
from tilegate.store.tables import BuildRow, Commit, Job, ParentRow

MAX_ANCESTORS = 1000
READ_AHEAD = 32  # commits to a query
TRUNKS = ("main", "master", "trunk", "develop")

NEWEST_BUILD_FIRST = (BuildRow.rank.desc(), BuildRow.created.desc())


class Built(NamedTuple):
    """That a branch built a commit, and what has become of the build."""

    project: str
    branch: str | None
    commit: str
    rank: int
    created: datetime
    abandoned: bool
    pruned: bool


_BUILT = [getattr(BuildRow, name) for name in Built._fields]


@dataclass
class Node:
    """A commit, with its parents in order and its builds by branch."""

    commit: str
    rank: int
    parents: list[str] = field(default_factory=list)
    builds: dict[str | None, Built] = field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    """The commit that another is held to."""

    commit: str
    build: Built | None  # None if retention has removed jobs of it
    is_ancestor: bool
    passed_over: str | None  # a newer ancestor that the branch built, and a force-push then abandoned


def _near() -> Select[*tuple[Any, ...]]:
    """Select a commit and those just before it, with a row for each of their builds and parents."""
    project, commit = (bindparam(name, type_=Commit.commit.type) for name in ("project", "commit"))
    top = aliased(Commit)
    rank = select(top.rank).where(top.project == project, top.commit == commit).scalar_subquery()
    below = select(Commit).where(Commit.project == project, Commit.rank <= rank)
    below = below.where(tuple_(Commit.rank, Commit.commit) <= tuple_(rank, commit))
    near = below.order_by(Commit.rank.desc(), Commit.commit.desc()).limit(READ_AHEAD).subquery()
    labels = (near.c.project, BuildRow.branch, near.c.commit, near.c.rank)
    query = select(*labels, BuildRow.created, BuildRow.abandoned, BuildRow.pruned, ParentRow.parent).select_from(near)
    for table in (BuildRow, ParentRow):
        query = query.outerjoin(table, (table.project == near.c.project) & (table.commit == near.c.commit))
    return query.order_by(ParentRow.position)


_NEAR = _near()  # built once, and run past the ORM: every judgement asks it


class Project:
    """A project's commits and builds. It keeps what it reads, since neighbouring builds are each other's baselines."""

    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name = session, name
        self._nodes: dict[str, Node | None] = {}
        self._jobs: dict[str, list[Entry]] = {}
        self._tips: dict[str, dict[Model, list[Entry]]] = {}

    def commit_meant(self, given: str) -> str:
        meant = refs.commits_meant(self.session, Commit.commit, given, Commit.project == self.name)
        if len(meant) > 1:
            raise Rejected(f"The commit {given!r} may be {meant[0]} or {meant[1]}. Give more of its digits.")
        return meant[0]

    def branch_meant(self, given: str) -> str:
        return refs.branch_meant(self.session, BuildRow.branch, given, BuildRow.project == self.name)

    def has_branch(self, branch: str) -> bool:
        built = select(BuildRow.id).filter_by(project=self.name, branch=branch)
        return self.session.scalar(built.limit(1)) is not None

    @cached_property
    def trunk(self) -> str | None:
        """The baseline branch where nobody names one: a branch of a usual name, or else the first that was built."""
        names = (name for trunk in TRUNKS for name in refs.spellings(trunk))
        first = select(BuildRow.branch).filter_by(project=self.name).where(BuildRow.branch.is_not(None))
        return next(filter(self.has_branch, names), None) or self.session.scalar(
            first.order_by(BuildRow.created).limit(1)
        )

    def newest(self, branch: str, limit: int, abandoned: bool = False) -> list[Built]:
        """List a branch's newest builds that retention has left whole, the newest first."""
        builds = select(*_BUILT).filter_by(project=self.name, branch=branch, pruned=False)
        builds = builds if abandoned else builds.filter_by(abandoned=False)
        return list(map(Built._make, self.session.execute(builds.order_by(*NEWEST_BUILD_FIRST).limit(limit))))

    def jobs(self, commit: str, branch: str | None, answers_stand: bool = False) -> list[Entry]:
        """List a build's jobs that count. With no branch, those of every branch count together."""
        self.read_jobs([commit])
        return results.counted((job for job in self._jobs[commit] if branch in (None, job.branch)), answers_stand)

    def tip_jobs(self, branch: str | None) -> dict[Model, list[Entry]]:
        """Give the jobs of a branch's newest build by model, with the last answer of each."""
        if branch and branch not in self._tips:
            tips = self.newest(branch, 1)
            self._tips[branch] = results.by_model(self.jobs(tips[0].commit, branch, answers_stand=True) if tips else [])
        return self._tips[branch] if branch else {}

    def read_jobs(self, commits: Iterable[str]) -> None:
        """Read the jobs of several commits at once."""
        if unread := {commit: list[Entry]() for commit in commits if commit not in self._jobs}:
            for job in results.of_project(self.session, self.name, Job.commit.in_(unread)):
                unread[str(job.commit)].append(job)
            self._jobs |= unread

    def node(self, commit: str) -> Node:
        if (node := self._known(commit)) is None:
            raise Unknown(f"The project {self.name!r} has no job of the commit {commit!r}.")
        return node

    def is_pruned(self, commit: str, branch: str | None) -> bool:
        return any(build.pruned for build in self.node(commit).builds.values() if branch in (None, build.branch))

    def baseline(self, commit: str, branch: str) -> Baseline | None:
        """Find a commit's baseline on a branch, whether or not its jobs have ended.

        The fairest is the newest ancestor that the branch holds: what the branch has broken or mended since is not this
        commit's doing. Where the ancestors are not known that far, it is the branch's newest build.
        """
        head = self.node(commit)
        ancestor, passed_over = self._ancestor_on(head, branch)
        if (found := ancestor or self._newest_beside(head, branch)) is None:
            return None
        build = found.builds.get(branch)
        whole = None if build is None or build.pruned else build
        return Baseline(found.commit, whole, ancestor is not None, passed_over)

    def _ancestor_on(self, head: Node, branch: str) -> tuple[Node | None, str | None]:
        """Find the newest ancestor that a branch holds, and the newest above it that the branch has abandoned."""
        queue, seen, gap = [(-head.rank, head.commit, head)], {head.commit}, False
        abandoned: str | None = None
        while queue and len(seen) <= MAX_ANCESTORS:
            *_, node = heapq.heappop(queue)
            build = node.builds.get(branch)
            holds = build is not None and (not build.abandoned or branch in head.builds)
            # A commit with no build was pruned before builds were kept, so it may have been this branch's.
            if node is not head and (holds or not node.builds):
                # Another line of parents broke off, and may lead to a newer build than this one.
                return (None if gap and node.commit not in head.parents else node), abandoned
            if build and not holds:
                abandoned = abandoned or node.commit
            parents = [self._known(parent) for parent in node.parents]
            gap |= not (parents and all(parents))
            for parent in parents:
                if parent and parent.commit not in seen:
                    seen.add(parent.commit)
                    heapq.heappush(queue, (-parent.rank, parent.commit, parent))
        return None, abandoned

    def _newest_beside(self, head: Node, branch: str) -> Node | None:
        """Find the branch's newest build that does not come after a commit, whose faults it would share."""
        builds = select(BuildRow.commit).filter_by(project=self.name, branch=branch, abandoned=False)
        if own := head.builds.get(branch):
            builds = builds.where(
                BuildRow.rank <= own.rank, (BuildRow.rank < own.rank) | (BuildRow.created < own.created)
            )
        else:
            above = select(literal(head.commit, Commit.commit.type).label("commit")).cte(recursive=True)
            children = select(ParentRow.commit).filter_by(project=self.name).where(ParentRow.parent == above.c.commit)
            builds = builds.where(BuildRow.commit.not_in(select(above.union(children))))
        newest = self.session.scalar(builds.order_by(*NEWEST_BUILD_FIRST).limit(1))
        return self.node(newest) if newest else None

    def _known(self, commit: str) -> Node | None:
        if commit not in self._nodes:
            self._nodes = {commit: None} | self._read_down_from(commit) | self._nodes
        return self._nodes[commit]

    def _read_down_from(self, commit: str) -> dict[str, Node]:
        """Read a commit, and those just before it, which a walk through its ancestors is likely to want."""
        nodes: dict[str, Node] = {}
        for row in self.session.connection().execute(_NEAR, {"project": self.name, "commit": commit}):
            node = nodes.get(row.commit) or nodes.setdefault(row.commit, Node(row.commit, row.rank))
            if row.parent and row.parent not in node.parents:
                node.parents.append(row.parent)
            if row.created:
                node.builds[row.branch] = Built._make(row[: len(Built._fields)])
        return nodes
