"""What history keeps of ended jobs, laid out so that each question reads only about as many rows as it returns."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base, sparse_index


class Commit(Base):
    """A commit that some job named."""

    __tablename__ = "commits"
    __table_args__ = (Index("ix_commits_rank", "project", "rank", "commit"),)

    project: Mapped[str] = mapped_column(primary_key=True)
    commit: Mapped[str] = mapped_column(primary_key=True)
    time: Mapped[datetime | None]
    rank: Mapped[int]  # its place in history: microseconds since the epoch, and always above its parents'


class ParentRow(Base):
    """One parent of a commit. No job need have named the parent as its own commit."""

    __tablename__ = "parents"
    __table_args__ = (Index("ix_parents_parent", "project", "parent"),)

    project: Mapped[str] = mapped_column(primary_key=True)
    commit: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    parent: Mapped[str]


class BuildRow(Base):
    """A commit that one branch sent jobs for. It outlives them, so that a pruned baseline is not passed over."""

    __tablename__ = "builds"
    __table_args__ = (
        Index("ix_builds_branch", "project", "branch", "rank", "created"),
        Index("ix_builds_commit", "project", "commit"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)  # a hash of the next three, which can be too long for an index
    project: Mapped[str]
    branch: Mapped[str | None]
    commit: Mapped[str]
    rank: Mapped[int]  # its commit's
    created: Mapped[datetime]  # its first job's
    abandoned: Mapped[bool] = mapped_column(default=False)  # a force-push took it off the branch
    pruned: Mapped[bool] = mapped_column(default=False)  # retention has removed jobs of it


class Replacement(Base):
    """A job that no longer counts, since a later one said `replaces`."""

    __tablename__ = "replacements"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    replaced_by: Mapped[str]


class ResultRow(Base):
    """A check, a trace or an upload that is done."""

    __tablename__ = "results"
    __table_args__ = (
        Index("ix_results_name", "project", "name", "rank"),
        Index("ix_results_branch", "project", "branch", "rank"),
        Index("ix_results_commit", "project", "commit"),
        Index("ix_results_model", "model", "rank", "created"),
        Index("ix_results_model_branch", "model", "branch", "rank", "created"),
        sparse_index("ix_results_cause", "cause", "rank", "created"),
        sparse_index("ix_results_cause_branch", "cause", "branch", "rank", "created"),
        sparse_index("ix_results_trial", "trial", "verdict"),
    )

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    created: Mapped[datetime]
    project: Mapped[str]
    name: Mapped[str]
    target: Mapped[str]
    model: Mapped[str]  # a hash of the three above, which together can be too long for an index
    branch: Mapped[str | None]
    commit: Mapped[str | None]
    rank: Mapped[int]  # its commit's; without one, its own time
    verdict: Mapped[str]
    cause: Mapped[str | None]
    measures: Mapped[str]  # JSON
    trial: Mapped[str | None]  # of an answer: a hash of the project, the request and the compiler, if that is known
    bisects: Mapped[bool] = mapped_column(default=False, server_default=false())  # it ran only the first passes


class CauseRow(Base):
    """A running count of the failures that look like one bug: a row for each branch, and one for all together."""

    __tablename__ = "causes"
    __table_args__ = (Index("ix_causes_branch", "branch", "last_seen"),)

    id: Mapped[str] = mapped_column(primary_key=True)  # a hash of the project and the four fields of blame
    branch: Mapped[str] = mapped_column(primary_key=True)  # empty for all together
    project: Mapped[str]
    blamed_pass: Mapped[str | None]
    rule: Mapped[str | None]
    op_kind: Mapped[str | None]
    device: Mapped[str | None]
    jobs: Mapped[int]
    first_seen: Mapped[datetime]
    last_seen: Mapped[datetime]


class FindingRow(Base):
    """One finding of a job that has a result."""

    __tablename__ = "findings"
    __table_args__ = (
        Index("ix_findings_created", "created", "job_id", "position"),
        *(
            Index(f"ix_findings_{label}", label, "created", "job_id", "position")
            for label in ("project", "pass_name", "rule")
        ),
    )

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    created: Mapped[datetime]  # these two are the job's
    project: Mapped[str]
    pass_name: Mapped[str]
    rule: Mapped[str]
    code: Mapped[str]
    severity: Mapped[str]
    op_kind: Mapped[str | None]
    op: Mapped[str | None]
    function: Mapped[str | None]
    message: Mapped[str]
    origin: Mapped[str]  # JSON


class WaiverRow(Base):
    """A waiver, which stays on record after it expires."""

    __tablename__ = "waivers"
    __table_args__ = (Index("ix_waivers_project", "project", "expires"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[datetime]
    author: Mapped[str]
    project: Mapped[str]
    name: Mapped[str]
    target: Mapped[str | None]
    change: Mapped[str | None]
    reason: Mapped[str]
    expires: Mapped[datetime]
