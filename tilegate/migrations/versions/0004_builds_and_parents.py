"""Builds, the parents of merges, replaced jobs, and what tells that a job is flaky or was slower on one input set."""

import hashlib
import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

from tilegate.store.history.lineage import abandoned

revision = "0004"
down_revision = "0003"

CHUNK = 200  # reports in memory at once

jobs = sa.table(
    "jobs",
    *map(sa.column, ("id", "project", "branch", "commit", "kind", "request", "report", "fingerprint", "reused_from")),
    sa.column("created", sa.DateTime(timezone=True)),
)
commits = sa.table("commits", *map(sa.column, ("project", "commit", "parent", "rank")))
results = sa.table("results", *map(sa.column, ("job_id", "verdict", "measures", "trial", "bisects")))


def upgrade() -> None:
    op.create_table(
        "parents",
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("commit", sa.Text, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("parent", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("project", "commit", "position"),
    )
    op.create_index("ix_parents_parent", "parents", ["project", "parent"])
    builds = op.create_table(
        "builds",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("branch", sa.Text),
        sa.Column("commit", sa.Text, nullable=False),
        sa.Column("rank", sa.BigInteger, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("abandoned", sa.Boolean, nullable=False),
        sa.Column("pruned", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_builds_branch", "builds", ["project", "branch", "rank", "created"])
    op.create_index("ix_builds_commit", "builds", ["project", "commit"])
    op.create_table(
        "replacements",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("replaced_by", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id"),
    )
    op.add_column("jobs", sa.Column("compiler", sa.Text))
    op.add_column("results", sa.Column("trial", sa.Text))
    op.add_column("results", sa.Column("bisects", sa.Boolean, server_default=sa.false(), nullable=False))

    op.bulk_insert(builds, _builds())
    _complete_results()
    op.execute('INSERT INTO parents SELECT project, "commit", 0, parent FROM commits WHERE parent IS NOT NULL')

    known = sa.text('"trial" IS NOT NULL')
    op.create_index("ix_results_trial", "results", ["trial", "verdict"], postgresql_where=known, sqlite_where=known)
    op.drop_index("ix_commits_parent", "commits")
    with op.batch_alter_table("commits") as table:
        table.drop_column("parent")
    op.create_index("ix_commits_rank", "commits", ["project", "rank", "commit"])


def _builds() -> list[dict[str, Any]]:
    """Make a build for each branch and commit that still has jobs."""
    connection = op.get_bind()
    parents: dict[str, dict[str, list[str]]] = defaultdict(dict)
    ranks = {}
    for project, commit, parent, rank in connection.execute(sa.select(commits)):
        parents[project][commit], ranks[project, commit] = [parent] if parent else [], rank
    labels = (jobs.c.project, jobs.c.branch, jobs.c.commit)
    built = sa.select(*labels, sa.func.min(jobs.c.created)).group_by(*labels)
    branches: dict[tuple[str, str | None], dict[str, Any]] = defaultdict(dict)
    for project, branch, commit, created in connection.execute(built.where(jobs.c.kind.in_(["check", "trace"]))):
        if commit:
            branches[project, branch][commit] = created
    rows = []
    for (project, branch), arrivals in branches.items():
        left = abandoned(parents[project], arrivals) if branch else set()
        for commit, created in arrivals.items():
            row = {"id": _key(project, branch, commit), "project": project, "branch": branch, "commit": commit}
            rows.append(
                row | {"rank": ranks[project, commit], "created": created, "abandoned": commit in left, "pruned": False}
            )
    return rows


def _complete_results() -> None:
    """Fill in what results now keep, from their jobs. A fingerprint stands for a request and its compiler."""
    connection, source = op.get_bind(), jobs.alias()
    fingerprint = sa.func.coalesce(jobs.c.fingerprint, source.c.fingerprint).label("fingerprint")
    stored = sa.select(results.c.job_id, results.c.measures, jobs.c.project, jobs.c.request, jobs.c.report, fingerprint)
    stored = stored.join_from(results, jobs, jobs.c.id == results.c.job_id)
    stored = stored.outerjoin(source, source.c.id == jobs.c.reused_from).order_by(results.c.job_id).limit(CHUNK)
    write, last = results.update().where(results.c.job_id == sa.bindparam("job")), ""
    while rows := connection.execute(stored.where(results.c.job_id > last, jobs.c.id > last)).all():
        connection.execute(write, [_completed(row) for row in rows])
        last = rows[-1].job_id


def _completed(row: sa.Row[*tuple[Any, ...]]) -> dict[str, Any]:
    request, runs = json.loads(row.request), json.loads(row.report).get("runs", [])
    files = [each["digest"][:12] for each in request.get("inputs", [])]
    input_sets = [
        {
            "file": files[k] if len(files) == len(runs) else None,
            **{field: run[field] for field in ("dims", "cycles", "peak_bytes")},
            "ddr_bytes": sum(size for path, size in run["moved_bytes"].items() if "DDR" in path.split("->")),
        }
        for k, run in enumerate(runs)
    ]
    return {
        "job": row.job_id,
        "measures": json.dumps(json.loads(row.measures) | {"input_sets": input_sets}),
        "trial": row.fingerprint and _key(row.project, row.fingerprint),
        "bisects": request.get("options", {}).get("pass_limit") is not None,
    }


def _key(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
