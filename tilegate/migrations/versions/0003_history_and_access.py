"""Tokens, workers, blobs, batches, webhooks, and what history keeps."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("branch", sa.Text),
        sa.Column("commit", sa.Text),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("remaining", sa.BigInteger, nullable=False),
        sa.Column("finished", sa.DateTime(timezone=True)),
        sa.Column("verdict", sa.Text),
        sa.CheckConstraint("remaining >= 0", name="remaining"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_batches_created", "batches", ["created", "id"])
    op.create_index("ix_batches_key", "batches", ["project", "idempotency_key"], unique=True)
    op.create_index("ix_batches_project", "batches", ["project", "created", "id"])

    op.create_table(
        "workers",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("slots", sa.BigInteger, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("touched", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "causes",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("branch", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("blamed_pass", sa.Text),
        sa.Column("rule", sa.Text),
        sa.Column("op_kind", sa.Text),
        sa.Column("device", sa.Text),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("first_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("last_seen", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", "branch"),
    )
    op.create_index("ix_causes_branch", "causes", ["branch", "last_seen"])

    op.create_table(
        "commits",
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("commit", sa.Text, nullable=False),
        sa.Column("parent", sa.Text),
        sa.Column("time", sa.DateTime(timezone=True)),
        sa.Column("rank", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("project", "commit"),
    )
    op.create_index("ix_commits_parent", "commits", ["project", "parent"])

    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("scopes", sa.Text, nullable=False),
        sa.Column("projects", sa.Text),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "waivers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("change", sa.Text),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("expires", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_waivers_project", "waivers", ["project", "expires"])

    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("project", sa.Text),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("webhook_id", sa.Text, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("attempts", sa.BigInteger, nullable=False),
        sa.Column("due", sa.Double),
        sa.Column("fault", sa.Text),
        sa.ForeignKeyConstraint(["webhook_id"], ["webhooks.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    _sparse_index("ix_deliveries_due", "deliveries", ["due"])
    op.create_index("ix_deliveries_webhook_id", "deliveries", ["webhook_id"])

    op.create_table(
        "findings",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("pass_name", sa.Text, nullable=False),
        sa.Column("rule", sa.Text, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("op_kind", sa.Text),
        sa.Column("op", sa.Text),
        sa.Column("function", sa.Text),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "position"),
    )
    op.create_index("ix_findings_created", "findings", ["created", "job_id", "position"])
    op.create_index("ix_findings_pass_name", "findings", ["pass_name", "created", "job_id", "position"])
    op.create_index("ix_findings_project", "findings", ["project", "created", "job_id", "position"])
    op.create_index("ix_findings_rule", "findings", ["rule", "created", "job_id", "position"])

    op.create_table(
        "holdings",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["digest"], ["blobs.digest"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest", "project"),
    )
    op.create_table(
        "job_uploads",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "digest"),
    )
    op.create_index("ix_job_uploads_digest", "job_uploads", ["digest"])

    op.create_table(
        "results",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("branch", sa.Text),
        sa.Column("commit", sa.Text),
        sa.Column("rank", sa.BigInteger, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("measures", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id"),
    )
    op.create_index("ix_results_branch", "results", ["project", "branch", "rank"])
    _sparse_index("ix_results_cause", "results", ["cause", "rank", "created"])
    _sparse_index("ix_results_cause_branch", "results", ["cause", "branch", "rank", "created"])
    op.create_index("ix_results_commit", "results", ["project", "commit"])
    op.create_index("ix_results_model", "results", ["model", "rank", "created"])
    op.create_index("ix_results_model_branch", "results", ["model", "branch", "rank", "created"])
    op.create_index("ix_results_name", "results", ["project", "name", "rank"])

    op.add_column("jobs", sa.Column("pinned", sa.Boolean, server_default=sa.false(), nullable=False))
    _sparse_index("ix_jobs_batch_id", "jobs", ["batch_id", "created", "id"])
    _sparse_index("ix_jobs_blamed_pass", "jobs", ["blamed_pass", "created", "id"])
    _sparse_index("ix_jobs_blamed_rule", "jobs", ["blamed_rule", "created", "id"])
    _sparse_index("ix_jobs_branch", "jobs", ["branch", "created", "id"])
    _sparse_index("ix_jobs_finished", "jobs", ["finished"])
    _sparse_index("ix_jobs_commit", "jobs", ["commit", "created", "id"])
    op.create_index("ix_jobs_name", "jobs", ["name", "created", "id"])
    op.create_index("ix_jobs_project", "jobs", ["project", "created", "id"])
    _sparse_index("ix_jobs_source_id", "jobs", ["source_id", "created", "id"])
    _sparse_index("ix_jobs_verdict", "jobs", ["verdict", "created", "id"])


def _sparse_index(name: str, table: str, columns: list[str]) -> None:
    known = sa.text(f'"{columns[0]}" IS NOT NULL')
    op.create_index(name, table, columns, postgresql_where=known, sqlite_where=known)
